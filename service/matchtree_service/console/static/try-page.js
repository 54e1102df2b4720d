// The Try page: it sends the request that the address describes, and shows the list, the history and why an item is missing.

import { call, calls } from "./api.js";
import { drawChips, fillControls, scenarioPanel, wireControls } from "./controls.js";
import { button, byId, empty, h, muted, notice, onSubmit, show, tell } from "./dom.js";
import { drawSearch } from "./drawing.js";
import { count, moment, plural } from "./figures.js";
import { categoriesOf, colourCategories, describeItems, itemLine, itemOf, pickItem, picture, pretendView, showItem, titleOf } from "./items.js";
import { add, address, go, knowScenarios, listOf, pageName, placementName, remove, requestOf, view } from "./request.js";

const SHOP_KEPT_MS = 10_000;
const MISSING = { item_id: "Add an item.", tag: "Add a tag, or pick a user.", q: "Type what a customer would, and press Search." };

export function tryPage(refresh) {
  let shop = { users: [] };
  let shopReadAt = -Infinity;
  let listed = [];

  async function readShop() {
    shop = await call("console/shop");
    shopReadAt = performance.now();
    colourCategories(shop.categories);
    knowScenarios(shop.scenarios);
    byId("any-user").disabled = !shop.users.length;
    const { users, categories, labels, numbers, tags, scenarios } = shop;
    const known = { users, categories, labels, numbers, tags, scenarioNames: Object.keys(scenarios), signals: ["trend", "category", "repeat"] };
    show(byId("suggestions"), Object.entries(known).map(([name, values]) =>
      h("datalist", { id: `known-${name}` }, values.map((value) => h("option", { value })))));
    return scenarios;
  }

  const become = (user) => go({ user, history: undefined });
  onSubmit("user-form", ({ user }) => become(user.value));
  byId("any-user").onclick = () => become(shop.users[(shop.users.indexOf(view().user) + 1) % shop.users.length]);
  byId("new-visitor").onclick = () => become("");
  byId("add-view").onclick = async () => {
    const id = await pickItem("Add a viewed item");
    if (id) pretendView(id);
  };
  wireControls(() => listed);
  const drawScenarios = scenarioPanel(() => readShop().catch((problem) => tell("That did not work", problem.message)), () => {
    shopReadAt = -Infinity;
    refresh();
  });

  return async () => {
    if (!shop.users.length || performance.now() > shopReadAt + SHOP_KEPT_MS) await readShop();
    if (pageName() === "try" && location.hash.length <= "#try?".length && shop.users.length) {
      history.replaceState(null, "", address({ user: shop.users[0] }));
    }
    const now = view();
    const request = requestOf(now, shop.scenarios);
    // Before the reply, by when someone may have typed on.
    const asked = { placement: placementName(now), user: now.user, q: now.q, k: now.k ?? request.defaultK };
    fillControls(now.beam ? { ...asked, beam: now.beam } : asked, request.placement);
    const { trial, audience, mistake } = await send(request, now);
    return () => {
      describeItems(trial?.items ?? []);
      const list = !mistake && !request.missing && !audience && trial.list;
      if (list) listed = list.items.map((each) => each.item_id);
      const version = (audience || list)?.model_version;
      if (!now.beam) fillControls({ beam: trial?.served_beam }, request.placement);
      show(byId("summary"), (audience || list) && [audience ? "" : now.user ? `For “${now.user}” · ` : "For a new visitor · ", list?.arm && `arm “${list.arm}” · `,
        version ? `model ${version}` : list?.arm ? "no model" : "no model yet"]);
      show(byId("history"), trial && historyList(now, trial));
      drawChips(request.body);
      show(byId("why-not"), whyNot(list?.why_not, now));
      show(byId("candidates"),
        mistake && notice(`${mistake.message} Change it, and the list comes back.`, true),
        request.missing && empty("This placement needs more", MISSING[request.missing]),
        audience && audienceList(audience),
        list && candidateList(trial));
      drawSearch(list && trial);
      show(byId("calls"), calls(request));
      drawScenarios(shop.scenarios);
    };
  };
}

/** Where there is no list to show, a bare trial still brings the history and the items' titles. */
async function send({ placement, body, missing }, view) {
  const outcome = {};
  try {
    if (!missing && !placement.givesUsers) return { trial: await call("console/try", { path: placement.path, body, beam: view.beam }) };
    if (!missing) outcome.audience = await call(`console/audience?${new URLSearchParams(body)}`);
  } catch (problem) {
    if (!problem.isMistake) throw problem;
    outcome.mistake = problem;
  }
  const bare = { user_id: view.user || null, k: 1, exclude: [...listOf(view.history), ...listOf(view.item_id), ...listOf(view.exclude)] };
  outcome.trial = await call("console/try", { body: bare }).catch((problem) => {
    if (!problem.isMistake) throw problem;
  });
  return outcome;
}

// The reply: a list of items, or an item's audience.

/** A trial asks for explanations, which bring these counts. They are no warnings. */
const COUNTS = /^Items (passed over|that pass)/;

function candidateList({ list, first_position: first, catalogue_size: size }) {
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

const audienceList = ({ users, notes }) => [
  notes.map((note) => notice(note)),
  h("ol", { class: "cards people", "data-arrows": true }, users.map(({ user_id: user, score }, place) =>
    h("li", { "data-key": user }, button([h("span", { class: "title" }, `${place + 1}. ${user}`), h("small", {}, score.toFixed(2))],
      () => go({ user, placement: undefined, history: undefined }), { class: "line" })))),
  users.length > 0 && muted("Click a user to see their list."),
];

// Whom the list is for: a user's stored events, and the views that were tried on top of them.

const line = (id, detail) => button(itemLine(itemOf(id), detail), () => showItem(id), { class: "line" });

function historyList(view, { history, events }) {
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

// Why an item is not in the list: the stage that dropped it.

const STAGES = { catalogue: "Catalogue", filter: "Filters", beam: "Beam", score: "Score", rescore: "Re-scorer", cap: "Caps", listed: "In the list" };

function whyNot(reasons, view) {
  if (!reasons?.length) return null;
  return reasons.map(({ item_id: id, stage, reason }) =>
    h("div", { class: `why-not ${stage}`, "data-key": id },
      h("div", { class: "line" }, itemLine(itemOf(id), id),
        button("×", () => go({ why_not: undefined, cursor: view.cursor }), { class: "quiet", "aria-label": `Stop asking about ${titleOf(itemOf(id))}` })),
      h("p", {}, h("span", { class: "badge" }, stage === "listed" ? STAGES.listed : `Dropped at: ${STAGES[stage] ?? stage}`), " ", reason)));
}
