// The Try page: it sends the request that the address describes, and draws the reply.

import { call } from "./api.js";
import { calls } from "./calls.js";
import { audienceList, candidateList } from "./candidates.js";
import { drawChips, fillControls, wireControls } from "./controls.js";
import { byId, empty, h, notice, onSubmit } from "./dom.js";
import { drawSearch } from "./drawing.js";
import { historyList } from "./history.js";
import { pretendView } from "./item-actions.js";
import { colourCategories, describeItems } from "./items.js";
import { pickItem } from "./picker.js";
import { placementName, requestOf } from "./placements.js";
import { scenarioPanel } from "./scenarios.js";
import { show } from "./show.js";
import { address, go, knowScenarios, listOf, pageName, view } from "./view.js";
import { whyNot } from "./why-not.js";

const SHOP_KEPT_MS = 10_000;
const MISSING = { item_id: "Add an item.", tag: "Add a tag, or pick a user.", q: "Type what a customer would, and press Search." };

export function tryPage(refresh) {
  let shop = { users: [] };
  let shopReadAt = -Infinity;
  let listed = [];

  async function readShop() {
    [shop, shopReadAt] = [await call("console/shop"), performance.now()];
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
  const drawScenarios = scenarioPanel(readShop, () => {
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
    const { trial, audience, mistake } = await send(request, now);
    return () => {
      describeItems(trial?.items ?? []);
      const list = !mistake && !request.missing && !audience && trial.list;
      if (list) listed = list.items.map((each) => each.item_id);
      const version = (audience || list)?.model_version;
      const [k, beam] = [now.k ?? request.defaultK, now.beam ?? trial?.served_beam];
      fillControls({ placement: placementName(now), user: now.user, q: now.q, k, beam }, request.placement);
      show(byId("summary"), (audience || list) && [audience ? "" : now.user ? `For “${now.user}” · ` : "For a new visitor · ", version ? `model ${version}` : "no model yet"]);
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
