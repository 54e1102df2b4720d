// The Traffic page: rates and latency, from the differences between readings of the server's counters.

import { call } from "./api.js";
import { chart } from "./chart.js";
import { byId, count, empty, h, percent, show, table } from "./dom.js";

const WINDOW_S = 120;
const RECENT_S = 10;

const sum = (values) => values.reduce((total, value) => total + value, 0);
const isList = (route) => route.startsWith("/v1/candidates");

/** Requests between two readings on the chosen routes, or with no `before` since the server started. */
function between(before, after, chosen) {
  const within = {};
  let failures = 0;
  for (const [route, now] of Object.entries(after.routes).filter(([route]) => chosen(route))) {
    const then = before?.routes[route];
    failures += now.failures - (then?.failures ?? 0);
    for (const [bound, total] of Object.entries(now.within)) within[bound] = (within[bound] ?? 0) + total - (then?.within[bound] ?? 0);
  }
  const requests = within["+Inf"] ?? 0;
  const rate = before ? requests / (after.time - before.time) : null;
  return { requests, failures, rate, median: quantile(within, 0.5), p99: quantile(within, 0.99) };
}

/** In milliseconds, placed evenly within its bucket, as Prometheus does. */
function quantile({ "+Inf": total, ...within }, share) {
  if (!total) return null;
  let [low, below] = [0, 0];
  for (const [high, upTo] of Object.entries(within).map(([bound, n]) => [bound * 1000, n]).sort(([a], [b]) => a - b)) {
    if (upTo >= share * total) return low + ((high - low) * (share * total - below)) / (upTo - below);
    [low, below] = [high, upTo];
  }
  return low;
}

const milliseconds = (value) => (value === null ? "–" : `${count(Number(value.toPrecision(2)))} ms`);
const perSecond = (value) => (value === null ? "–" : value.toLocaleString("en", { maximumFractionDigits: value < 100 ? 1 : 0 }));

export function trafficPage() {
  let readings = [];
  return async () => {
    const latest = await call("traffic");
    readings = [...readings.filter((each) => each.time > latest.time - WINDOW_S), latest];
    const own = readings.filter((each) => each.replica === latest.replica);
    return () => show(byId("traffic"), own, draw);
  };
}

function draw(readings) {
  const latest = readings.at(-1);
  if (!Object.keys(latest.routes).length) {
    const address = new URL("v1/candidates?user_id=ada", location.href);
    return h("section", { class: "panel" },
      empty("No request has come yet", `What you try in the console does not count. Send one with \`curl '${address}'\``));
  }
  const earlier = readings.slice(0, -1);
  const start = earlier.find((each) => each.time >= latest.time - RECENT_S) ?? earlier.at(-1);
  const recent = start ? between(start, latest, isList) : { rate: null, median: null, p99: null };
  const lists = sum(Object.values(latest.sources));
  const steps = earlier.map((before, place) => [readings[place + 1].time - latest.time, between(before, readings[place + 1], isList)]);
  const line = (name, field) => ({ name, points: steps.map(([time, step]) => [time, step[field]]) });
  const options = { xRange: [Math.min(-30, Math.floor((readings[0].time - latest.time) / 30) * 30), 0], xLabel: (s) => (s ? `${-s} s ago` : "now") };
  const tile = (name, value, period) => h("div", { class: "panel tile" }, h("dt", {}, name), h("dd", {}, h("b", {}, value), h("small", {}, period)));
  const rows = Object.keys(latest.routes).sort().map((route) => {
    const all = between(null, latest, (each) => each === route);
    const now = between(start, latest, (each) => each === route);
    return [route, perSecond(now.rate), count(all.requests), count(all.failures), milliseconds(all.median), milliseconds(all.p99)];
  });
  return [
    h("dl", { class: "tiles" },
      tile("Lists a second", perSecond(recent.rate), `last ${RECENT_S} seconds`),
      tile("Median latency", milliseconds(recent.median), `last ${RECENT_S} seconds`),
      tile("99th percentile", milliseconds(recent.p99), `last ${RECENT_S} seconds`),
      tile("Fell back on popular", lists ? percent((latest.sources.popular ?? 0) / lists, 1) : "–", "since the server started")),
    h("section", { class: "panel figures" },
      chart("Lists a second", [line("lists", "rate")], options),
      chart("Latency in ms", [line("median", "median"), line("99th percentile", "p99")], options)),
    h("section", { class: "panel" },
      h("div", { class: "heading" }, h("h2", {}, "Routes"), h("p", { class: "muted" }, "This replica, since it started. Latency is estimated from buckets.")),
      table("Routes", ["Route", "Now, a second", "Requests", "Failed", "Median", "99th percentile"], rows)),
  ];
}
