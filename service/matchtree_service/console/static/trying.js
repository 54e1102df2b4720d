// The Try page: a user or a visitor, their filters, and the request that these make.

import { call } from "./api.js";
import { byId, empty, h, show } from "./dom.js";
import { drawSearch } from "./drawing.js";
import { categoriesOf, colourCategories, itemLine } from "./items.js";
import { candidateList, historyList } from "./lists.js";

const SHOP_KEPT_MS = 30_000;
const TYPING_MS = 250;
const FILTERS = {
  category: { word: "in", from: "categories" },
  exclude_category: { word: "not in", from: "categories" },
  label: { word: "label", from: "labels" },
  tags: { word: "tag", from: "tags" },
};

export function tryPage(refresh) {
  const options = byId("options").elements;
  let shop = { users: [] };
  let shopReadAt = -Infinity;
  let user = null;
  let tried = [];
  let filters = [];
  let opening = !location.hash;

  function become(userId) {
    [user, tried] = [userId || null, []];
    byId("user").value = user ?? "";
    history.replaceState(null, "", user ? `#try?${new URLSearchParams({ user })}` : "#try");
  }

  function setTried(items) {
    tried = items;
    refresh();
  }

  function setFilters(all) {
    filters = all;
    show(byId("chips"), filters, () => filters.map(chip));
    refresh();
  }

  function setBeam(width) {
    byId("beam").value = width;
    refresh();
  }

  function chip(filter) {
    const text = `${FILTERS[filter.kind].word} ${filter.value}`;
    const onclick = () => setFilters(filters.filter((each) => each.kind !== filter.kind || each.value !== filter.value));
    return h("li", {}, h("button", { type: "button", class: "chip", "data-key": text, "aria-label": `Remove: ${text}`, onclick }, text));
  }

  function suggest() {
    const values = shop[FILTERS[byId("filter-kind").value].from] ?? [];
    byId("filter-value").placeholder = values.length ? `such as ${values[0]}` : "none is known yet";
    byId("filter-value").pattern = byId("filter-kind").value === "label" ? "[^:]+:.*" : ".*";
    show(byId("suggestions"), values, () => values.map((value) => h("option", { value })));
    show(byId("users"), shop.users, () => shop.users.map((value) => h("option", { value })));
  }

  function request() {
    const of = (kind) => filters.filter((each) => each.kind === kind).map((each) => each.value);
    return {
      user_id: user,
      history: tried.map((item) => item.item_id),
      k: Number(options.k.value),
      exclude_seen: !options.seen.checked,
      available: !options.unavailable.checked,
      max_per_category: options.cap.valueAsNumber || null,
      category: of("category"),
      exclude_category: of("exclude_category"),
      label: of("label"),
      tags: options.by.value === "tags" ? of("tags") : null,
      beam: byId("beam").valueAsNumber || null,
    };
  }

  const onSubmit = (id, act) => byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    act();
  });
  const pick = (userId) => {
    become(userId);
    refresh();
  };
  onSubmit("user-form", () => pick(byId("user").value));
  onSubmit("options", () => refresh());
  onSubmit("filter-form", () => {
    const [kind, value] = [byId("filter-kind").value, byId("filter-value").value];
    if (kind === "tags") options.by.value = "tags";
    byId("filter-value").value = "";
    setFilters([...filters.filter((each) => each.kind !== kind || each.value !== value), { kind, value }]);
  });
  onSubmit("find-form", itemFinder((item) => setTried([...tried, item])));
  byId("any-user").onclick = () => pick(shop.users[(shop.users.indexOf(user) + 1) % shop.users.length]);
  byId("new-visitor").onclick = () => pick(null);
  byId("filter-kind").onchange = suggest;
  byId("beam").onchange = () => refresh();
  byId("options").onchange = () =>
    setFilters(filters.filter((each) => each.kind !== "tags" || options.by.value === "tags"));

  return async () => {
    const linked = new URLSearchParams(location.hash.split("?")[1]).get("user");
    if (linked && linked !== user) become(linked);
    if (!shop.users.length || performance.now() > shopReadAt + SHOP_KEPT_MS) {
      [shop, shopReadAt] = [await call("shop"), performance.now()];
      byId("any-user").disabled = !shop.users.length;
      colourCategories(shop.categories);
      suggest();
    }
    if (opening && shop.users.length) become(shop.users[0]);
    opening = false;
    const asked = request();
    const reply = await call("try", asked);
    return () => {
      const add = (item) => setTried([...tried, item]);
      const remove = (place) => setTried(tried.filter((_, each) => each !== place));
      const { candidates, catalogue_size, drawing, events, history, model_version, notes } = reply;
      const summary = [user === null ? "For a new visitor" : `For “${user}”`, model_version ? `model ${model_version}` : "no model yet"];
      show(byId("summary"), summary, () => summary.join(" · "));
      byId("beam").placeholder = reply.served_beam;
      show(byId("history"), { user, tried, history, events }, (data) => historyList(data, remove));
      show(byId("candidates"), { candidates, notes, stocked: catalogue_size > 0 }, (data) => candidateList(data, add));
      const capped = asked.max_per_category !== null;
      const search = { drawing, capped, byTags: asked.tags !== null, trained: model_version !== null, k: asked.k };
      show(byId("drawing"), search, (data) => drawSearch(data, setBeam));
    };
  };
}

/** Searches while a person types. Returns the function that searches at once. */
function itemFinder(add) {
  const [input, list] = [byId("find"), byId("matches")];
  let timer;

  function choose(item) {
    input.value = "";
    input.focus();
    find();
    add(item);
  }

  function matches({ items, limit }) {
    const where = limit ? `among the ${limit.toLocaleString("en")} most popular items` : "";
    if (!items.length) return empty(`No match ${where}`, "Try fewer words, or the item's exact id.");
    return h("ul", { class: "lines" }, items.map((item) =>
      h("li", {}, h("button", { class: "line", "data-key": item.item_id, onclick: () => choose(item) },
        itemLine(item, categoriesOf(item))))));
  }

  async function find() {
    clearTimeout(timer);
    const text = input.value;
    if (!text.trim()) return show(list, null, () => null);
    if (!list.firstChild) show(list, "searching", () => h("p", { class: "muted" }, "Searching…"));
    try {
      const found = await call(`items?${new URLSearchParams({ text })}`);
      if (text === input.value) show(list, found, matches);
    } catch (problem) {
      show(list, problem.message, (message) => h("p", { class: "notice bad" }, message));
    }
  }

  input.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(find, TYPING_MS);
  };
  return find;
}
