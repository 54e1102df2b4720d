// A history and its candidates.

import { count, empty, h, moment, plural } from "./dom.js";
import { categoriesOf, inFull, itemLine, picture, titleOf } from "./items.js";

const PARTS_SHOWN = 3;
let ranksBefore = new Map();

export function historyList({ user, tried, history, events }, remove) {
  if (!tried.length && !history.length) {
    return user === null
      ? empty("A new visitor", "Click a candidate to view it, and watch the list follow. Nothing you try here is stored.")
      : empty("No events for this id", "Check its spelling and case, or press Any user. An event posted for it appears here at once.");
  }
  const pretended = tried.map((item, place) =>
    h("li", { class: "line tried" }, itemLine(item, "tried here, not stored"),
      h("button", { class: "quiet", "data-key": place, "aria-label": `Remove ${titleOf(item)}`, onclick: () => remove(place) }, "×")));
  const stored = history.map((event) => h("li", { class: "line" }, itemLine(event.item, `${event.type} · ${moment(event.timestamp)}`)));
  const total = events > history.length ? `The newest ${history.length} of ${count(events)} stored events.` : `${plural(events, "stored event")}, newest first.`;
  return [
    h("ol", { class: "lines events", tabindex: 0, "aria-label": "Events, newest first" }, pretended.reverse(), stored),
    user !== null && h("p", { class: "muted" }, total),
  ];
}

export function candidateList({ candidates, notes, stocked }, add) {
  if (!stocked) {
    return empty("There is no data yet",
      "Load your own with `matchtree import events FILE`, or post events to `/v1/events`. To look around first, run `matchtree demo`.");
  }
  const cards = candidates.map((candidate, place) => card(candidate, place, add));
  ranksBefore = new Map(candidates.map((candidate, place) => [candidate.item_id, place]));
  return [
    notes.map((note) => h("p", { class: "notice" }, note)),
    cards.length ? h("ol", { class: "cards" }, cards) : empty("No item is eligible", "Remove a filter, or allow seen items."),
  ];
}

function card({ item, score, source, explain }, place, add) {
  const parts = Object.entries(explain).filter(([, value]) => Math.abs(value) >= 0.05);
  const reasons = parts.slice(0, PARTS_SHOWN).map(([name, value]) => `${name} ${value.toFixed(1)}`);
  const explained = source === "tags" || Object.keys(explain).length > 1;
  const isNew = ranksBefore.size > 0 && !ranksBefore.has(item.item_id);
  return h("li", { class: isNew && "new" },
    h("button", { class: "card", "data-key": place, title: `View ${inFull(item)}`, onclick: () => add(item) },
      picture(item),
      h("span", { class: "rank" }, place + 1),
      h("span", { class: "words" },
        h("span", { class: "title" }, titleOf(item)),
        h("small", {}, categoriesOf(item) || "no category"),
        h("small", { class: "score" }, h("b", {}, score.toFixed(2)), ` ${source}`),
        explained && h("small", { class: "reasons" }, reasons.join(" · ")))));
}
