// Whom the list is for: a user's stored events, and the views that were tried on top of them.

import { button, empty, h, muted } from "./dom.js";
import { showItem } from "./item-actions.js";
import { itemLine, itemOf, titleOf } from "./items.js";
import { listOf, remove } from "./view.js";
import { count, moment, plural } from "./words.js";

const line = (id, detail) => button(itemLine(itemOf(id), detail), () => showItem(id), { class: "line" });

export function historyList(view, { history, events }) {
  const tried = listOf(view.history).map((id, place) =>
    h("li", { class: "tried" }, line(id, "tried here, not stored"),
      button("×", () => remove("history", place), { class: "quiet", "aria-label": `Remove ${titleOf(itemOf(id))}` })));
  const stored = history.map(({ item_id, type, timestamp }) =>
    h("li", { "data-key": `${timestamp} ${item_id}` }, line(item_id, `${type} · ${moment(timestamp)}`)));
  if (!tried.length && !stored.length) {
    return view.user
      ? empty("No events for this id", "Check its spelling and case, or press Any user. An event posted for it appears here at once.")
      : empty("A new visitor", "Click a candidate to view it, and watch the list follow. Nothing you try here is stored.");
  }
  const total = events > history.length ? `The newest ${history.length} of ${count(events)} stored events.` : `${plural(events, "stored event")}, newest first.`;
  return [h("ol", { class: "lines events", "data-arrows": true, "aria-label": "Events, newest first" }, tried.reverse(), stored), view.user && muted(total)];
}
