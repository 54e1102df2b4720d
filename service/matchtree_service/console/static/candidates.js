// The reply: a list of items, or an item's audience.

import { button, empty, h, muted, notice } from "./dom.js";
import { pretendView, showItem } from "./item-actions.js";
import { categoriesOf, itemOf, picture, titleOf } from "./items.js";
import { add, go } from "./view.js";

/** A trial asks for explanations, which bring these counts. They are no warnings. */
const COUNTS = /^Items (passed over|that pass)/;

export function candidateList({ list, first_position: first, catalogue_size: size }) {
  if (!size) {
    return empty("There is no data yet",
      "Load your own with `matchtree import events FILE`, or post events to `/v1/events`. To look around first, run `matchtree demo`.");
  }
  const cards = list.items.map((candidate, place) => card(candidate, first + place));
  return [
    list.notes.filter((note) => !COUNTS.test(note)).map((note) => notice(note)),
    cards.length ? h("ol", { class: "cards", "data-arrows": true }, cards) : empty("No item is eligible", "Remove a filter, or allow seen items."),
    h("div", { class: "heading" },
      muted(cards.length > 0 && "Click an item to view it, and the list follows."),
      list.next && button("Next page", () => go({ cursor: list.next }))),
  ];
}

function card(candidate, position) {
  const { item_id: id, score, source } = candidate;
  const item = itemOf(id);
  const face = [
    picture(item),
    h("span", { class: "rank" }, position),
    h("span", { class: "words" },
      h("span", { class: "title" }, titleOf(item)),
      h("small", {}, categoriesOf(item) || "no category"),
      h("small", { class: "score" }, h("b", {}, score.toFixed(2)), ` ${source}`)),
  ];
  return h("li", { class: "card", "data-key": id },
    button(face, () => pretendView(id), { class: "face" }),
    h("div", { class: "actions" },
      button("Exclude", () => add("exclude", id), { class: "quiet", "aria-label": `Exclude ${titleOf(item)}` }),
      button("Details", () => showItem(id, candidate), { class: "quiet", "aria-label": `Details of ${titleOf(item)}` })));
}

export const audienceList = ({ users, notes }) => [
  notes.map((note) => notice(note)),
  h("ol", { class: "cards people", "data-arrows": true }, users.map(({ user_id: user, score }, place) =>
    h("li", { "data-key": user }, button([h("span", { class: "title" }, `${place + 1}. ${user}`), h("small", {}, score.toFixed(2))],
      () => go({ user, placement: undefined, history: undefined }), { class: "line" })))),
  users.length > 0 && muted("Click a user to see their list."),
];
