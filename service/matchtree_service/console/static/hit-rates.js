// Each version's hit rate. Measuring reads the event log, so it waits to be asked.

import { call } from "./api.js";
import { byId, muted, notice, table } from "./dom.js";
import { holdingStill, show } from "./show.js";
import { clock, count, percent } from "./words.js";

/** Returns the function to tell of the routing. Rates that were measured under another one are measured again. */
export function hitRates() {
  let routing;
  let turn = 0;

  async function measure() {
    const mine = ++turn;
    show(byId("report"), muted("Reading the event log…"));
    const failed = (problem) => notice(`${problem.message} Measure again, or run: matchtree models ab report`, true);
    const content = await call("console/models/report").then(report, failed);
    if (mine === turn) holdingStill(() => show(byId("report"), content));
  }

  byId("measure").onclick = measure;
  return (now) => {
    if (turn && JSON.stringify(now) !== routing) measure();
    routing = JSON.stringify(now);
  };
}

function report({ scenarios, ...all }) {
  const groups = [["all lists", all], ...Object.entries(scenarios)];
  const rows = groups.flatMap(([name, { rates }]) => Object.entries(rates).map(([version, { served, hits, rate }]) => [
    groups.length > 1 ? `${version}, ${name}` : version,
    count(served), count(hits), percent(rate.value, 2), `${percent(rate.low, 2)} to ${percent(rate.high, 2)}`,
  ]));
  return [
    rows.length > 0 && table("Hit rates", ["Version", "Lists", "Hits", "Hit rate", "95% interval"], rows),
    groups.map(([name, group]) => group.finding && notice(group === all ? group.finding : `${name}: ${group.finding}`)),
    muted(`Measured at ${clock(Date.now())}.`),
  ];
}
