// The stored scenarios, and saving the view's filters and rules as one.

import { change } from "./api.js";
import { ask } from "./dialog.js";
import { button, byId, h, muted, onSubmit } from "./dom.js";
import { RULE_NAMES } from "./placements.js";
import { show } from "./show.js";
import { go, view } from "./view.js";

const STORED = ["k", ...RULE_NAMES.filter((name) => name !== "scenario")];
const NO_RULES = Object.fromEntries([...STORED, "scenario"].map((name) => [name, undefined]));

const pathOf = (name) => `v1/scenarios/${encodeURIComponent(name)}`;

/** `stored` gives the scenarios as they are now. Returns the function that draws them. */
export function scenarioPanel(stored, changed) {
  const report = (text) => {
    show(byId("scenario-status"), text);
    changed();
  };

  onSubmit("scenario-form", async ({ name: { value: name } }) => {
    const [now, scenarios] = [view(), await stored()];
    const own = STORED.filter((each) => each in now).map((each) => [each, now[each]]);
    const parameters = { k: Number(byId("k").value), ...scenarios[now.scenario], ...Object.fromEntries(own) };
    const warning = `Every list that names “${name}” follows the new rules within a second.`;
    if (Object.hasOwn(scenarios, name) && !(await ask(`Replace “${name}”?`, [warning], "Replace"))) return;
    if (!(await change(pathOf(name), parameters, "PUT"))) return;
    go({ ...NO_RULES, scenario: name });
    report(`Saved. The call now names “${name}” in place of its rules.`);
  });

  function edit(name, parameters) {
    byId("scenario-form").elements.name.value = name;
    go({ ...NO_RULES, ...parameters });
    report(`The rules of “${name}” were copied to the list above. It stays as it is until you save.`);
  }

  async function erase(name) {
    if (!(await ask(`Delete “${name}”?`, ["Every request that still names it will get an error."], "Delete"))) return;
    if (!(await change(pathOf(name), undefined, "DELETE"))) return;
    if (view().scenario === name) go({ scenario: undefined });
    report(`“${name}” is deleted.`);
  }

  const row = ([name, parameters]) =>
    h("li", { class: "scenario", "data-key": name },
      h("div", {}, h("b", {}, name), h("code", {}, JSON.stringify(parameters))),
      h("div", { class: "row" },
        button("Use", () => go({ ...NO_RULES, scenario: name }), { "aria-label": `Use ${name}` }),
        button("Edit", () => edit(name, parameters), { "aria-label": `Edit ${name}` }),
        button("Delete", () => erase(name), { "aria-label": `Delete ${name}` })));

  return (scenarios) => {
    const rows = Object.entries(scenarios).map(row);
    show(byId("scenarios"), rows.length ? h("ul", { "data-arrows": true }, rows) : muted("None is stored yet."));
  };
}
