// The places of a shop's site that show a list, and the request that the view makes of each.

import { RULES } from "./rules.js";
import { listOf } from "./view.js";

const DEFAULT_K = 12;
export const RULE_NAMES = [...new Set(RULES.map(({ name }) => name))];
const OF_A_LIST = ["history", "k", ...RULE_NAMES, "cursor", "why_not"];

/** `about` is the parameter that says what the list is about, and `method` is the Python client's. */
const list = (title, path, method, about, takes = OF_A_LIST) => ({ title, path, method, about, takes: about ? [about, ...takes] : takes });

export const PLACEMENTS = {
  user: list("For the user", "/v1/candidates", "recommend"),
  similar: list("Similar items", "/v1/candidates/similar", "similar_items", "item_id"),
  together: list("Bought together", "/v1/candidates/together", "bought_together", "item_id"),
  search: list("Search box", "/v1/candidates/search", "search", "q"),
  trending: list("Trending", "/v1/candidates/trending", "trending"),
  new: list("New items", "/v1/candidates/new", "new_items"),
  tags: list("By tags", "/v1/candidates/tags", "recommend_for_tags", "tag"),
  rank: list("Rank given items", "/v1/rank", "rank", "item_id", OF_A_LIST.filter((name) => !["k", "cursor", "exclude_seen", "seen_types"].includes(name))),
  audience: { ...list("An item's audience", "/v1/audience", "audience", "item_id", ["k", "exclude_seen"]), givesUsers: true },
};

export const placementName = (view) => (Object.hasOwn(PLACEMENTS, view.placement) ? view.placement : "user");

/** It has only what the view sets, so that a scenario can give the rest. `missing` says why it cannot be sent yet. */
export function requestOf(view, scenarios) {
  const placement = PLACEMENTS[placementName(view)];
  const { about, takes, givesUsers } = placement;
  const storedK = takes.includes("scenario") && scenarios[view.scenario]?.k;
  const given = { k: storedK ? undefined : DEFAULT_K, ...view };
  const body = Object.fromEntries(takes.filter((name) => given[name] !== undefined).map((name) => [name, given[name]]));
  if (givesUsers && body.item_id) body.item_id = listOf(body.item_id).at(-1);
  const hasTags = about === "tag" && (view.user || view.history);
  return {
    placement,
    defaultK: storedK || DEFAULT_K,
    body: view.user && !givesUsers ? { user_id: view.user, ...body } : body,
    missing: about && !body[about] && !hasTags ? about : null,
  };
}
