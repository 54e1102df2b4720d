#!lua
-- Applies changes to items field by field, then logs and announces those that differ.
-- A record is a JSON object with one field a line, so that it merges with no decoding.
-- KEYS: log stream, restoring flag, records, feed, its longer cap if any.  ARGV: options and changes, both JSON.
local options = cjson.decode(ARGV[1])

if not options.replay then
  if redis.call('EXISTS', KEYS[2]) == 1 then return redis.error_reply('RESTORING in progress') end
  if redis.call('XLEN', KEYS[1]) >= options.max_backlog then return redis.error_reply('BACKLOG is full') end
end

-- Those that the change leaves. A pattern would be slow over a large value.
local function kept_fields(record, given)
  local fields, start = {}, 1
  while start < #record do
    local name, from = string.match(record, '^[{,]"([%a_]+)":()', start)
    start = string.find(record, '\n', from, true) + 1
    if name == 'posted' or not given[name] then fields[name] = string.sub(record, from, start - 2) end
  end
  return fields
end

local changed = {}
for _, change in ipairs(cjson.decode(ARGV[2])) do
  local id, given = change[1], change[2]
  local old, kept, lines = redis.call('HGET', KEYS[3], id), {}, {}
  if old and not given.deleted then
    kept = kept_fields(old, given)
    -- An item keeps the time at which it was first posted, or its lack of one, until it is deleted.
    if not kept.deleted then given.posted = nil end
    kept.deleted = nil
  end
  if given.deleted then given.posted = nil end
  for _, name in ipairs(options.fields) do
    local value = given[name] or kept[name] or 'null'
    if value ~= 'null' then lines[#lines + 1] = (#lines == 0 and '{"' or ',"') .. name .. '":' .. value end
  end
  lines[#lines + 1] = '}'
  local record = table.concat(lines, '\n')
  if record ~= old then
    redis.call('HSET', KEYS[3], id, record)
    if not options.replay then redis.call('XADD', KEYS[1], '*', 'items', table.concat(lines)) end
    changed[#changed + 1] = given.item_id
  end
end
if #changed > 0 then
  local cap = redis.call('GET', KEYS[5]) or options.feed_entries
  redis.call('XADD', KEYS[4], 'MAXLEN', cap, '*', 'ids', '[' .. table.concat(changed, ',') .. ']')
end
return #changed
