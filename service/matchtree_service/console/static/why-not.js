// Why an item is not in the list: the stage that dropped it.

import { button, h } from "./dom.js";
import { itemLine, itemOf, titleOf } from "./items.js";
import { go } from "./view.js";

const STAGES = { catalogue: "Catalogue", filter: "Filters", beam: "Beam", score: "Score", rescore: "Re-scorer", cap: "Caps", listed: "In the list" };

export function whyNot(reasons, view) {
  if (!reasons?.length) return null;
  return reasons.map(({ item_id: id, stage, reason }) =>
    h("div", { class: `why-not ${stage}`, "data-key": id },
      h("div", { class: "line" }, itemLine(itemOf(id), id),
        button("×", () => go({ why_not: undefined, cursor: view.cursor }), { class: "quiet", "aria-label": `Stop asking about ${titleOf(itemOf(id))}` })),
      h("p", {}, h("span", { class: "badge" }, stage === "listed" ? STAGES.listed : `Dropped at: ${STAGES[stage] ?? stage}`), " ", reason)));
}
