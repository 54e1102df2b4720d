#!lua flags=allow-oom
-- Stores summed activity and the position that it includes, unless another writer came first (returns 0).
-- KEYS: position, records, feed, its longer cap if any.
-- ARGV: the position read, the new one, the feed's cap, its new entries as JSON, then ids and records in turn.
if (redis.call('GET', KEYS[1]) or '{}') ~= ARGV[1] then return 0 end
local announcements = cjson.decode(ARGV[4])
local longer = redis.call('GET', KEYS[4])

-- Steady traffic would fill the feed with entries that nobody needs. It keeps its newest few whatever their
-- age, since after a quiet spell followers stand there, and the minute before the newest.
local newest = redis.call('XREVRANGE', KEYS[3], '+', '-', 'COUNT', 50)
if #newest > 0 and not longer then
  local function time_of(entry) return tonumber(string.match(entry[1], '^%d+')) end
  redis.call('XTRIM', KEYS[3], 'MINID', math.min(time_of(newest[#newest]), time_of(newest[1]) - 60000))
end

for n = 5, #ARGV, 2 do redis.call('HSET', KEYS[2], ARGV[n], ARGV[n + 1]) end
for _, ids in ipairs(announcements) do redis.call('XADD', KEYS[3], 'MAXLEN', longer or ARGV[3], '*', 'ids', ids) end
redis.call('SET', KEYS[1], ARGV[2])
return 1
