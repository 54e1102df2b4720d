// All that is known of one item, and all that can be tried with it.

import { openDialog } from "./dialog.js";
import { button, h } from "./dom.js";
import { itemOf, titleOf } from "./items.js";
import { pin } from "./rules.js";
import { add, go, listOf, view } from "./view.js";

export const pretendView = (id) => go({ history: [...listOf(view().history), id] });

/** `candidate` is its row of the list, if it has one. */
export async function showItem(id, candidate) {
  const item = itemOf(id);
  const facts = [
    ["Id", id],
    ["Categories", item.categories.join(", ")],
    ["Labels", item.labels.join(", ")],
    ...item.numbers,
    ["Score", candidate && `${candidate.score.toFixed(2)}, from ${candidate.source}`],
    ["Its parts", Object.entries(candidate?.explain ?? {}).map(([name, value]) => `${name} ${value.toFixed(2)}`).join(", ")],
  ];
  const about = (placement) => () => go({ placement, item_id: [id] });
  const actions = {
    "View it": () => pretendView(id),
    "Pin it first": () => pin(1, id),
    "Exclude it": () => add("exclude", id),
    ...(candidate ? {} : { "Why not this item?": () => go({ why_not: [id], cursor: view().cursor }) }),
    "Similar items": about("similar"),
    "Bought together": about("together"),
    "Its audience": about("audience"),
  };
  const chosen = await openDialog(titleOf(item), (close) => [
    h("dl", { class: "facts" }, facts.filter(([, value]) => value || value === 0).map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)])),
    h("div", { class: "row wrap" }, Object.entries(actions).map(([text, act]) => button(text, () => close(act)))),
    h("div", { class: "row end" }, button("Close", () => close())),
  ]);
  chosen?.();
}
