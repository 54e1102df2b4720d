// The Models page: what serves, and how each version trained.

import { call } from "./api.js";
import { byId, empty, h, notice } from "./dom.js";
import { hitRates } from "./hit-rates.js";
import { releaseActions } from "./releases.js";
import { holdingStill, show } from "./show.js";
import { versionPanel } from "./version.js";
import { percent } from "./words.js";

export function modelsPage(refresh) {
  const followRouting = hitRates();

  function done(outcome) {
    holdingStill(() => show(byId("outcome"), outcome));
    refresh();
  }

  return async () => {
    const models = await call("console/models");
    return () => {
      const { routing, versions } = models;
      const actions = releaseActions(routing, done);
      followRouting(routing);
      show(byId("serving"), serving(models), h("div", { class: "row wrap" }, actions.serving));
      show(byId("versions"), versions.toReversed().map((each, place) => versionPanel(each, routing, actions.of(each), place === 0)));
    };
  };
}

function serving({ routing, serving: loaded, load_errors: errors, versions }) {
  if (!versions.length) return empty("No model has been trained", "Once there are events, run `matchtree train`. Until then, lists hold popular items.");
  if (!routing.active) return empty("No version is active", "Activate one below, or run `matchtree train` again. Until then, lists hold popular items.");
  const { active, challenger, challenger_share: share } = routing;
  const side = (version, role, part) =>
    h("p", { class: "side" }, h("span", { class: `badge ${role}` }, role), h("code", {}, version), `${percent(part)} of users`);
  return [
    side(active, "active", 1 - share),
    challenger && side(challenger, "challenger", share),
    routing.pinned && notice("It is pinned: the trainer activates nothing until you unpin it."),
    loaded !== active && !errors[active] && notice("It is being loaded and warmed, while the old one serves."),
    Object.entries(errors).map(([version, error]) => notice(`${version} could not be loaded: ${error} Roll back, or activate another.`, true)),
  ];
}
