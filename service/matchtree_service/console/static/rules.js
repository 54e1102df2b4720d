// Every filter and rule of a list: its name for people, the fields that set it, and what it then does to the view.

import { add, go, inForce, listOf } from "./view.js";

const text = (label, suggestions, more = {}) => ({ label, suggestions, required: true, maxlength: 256, ...more });
const number = (label, min, max, more = {}) => ({ label, type: "number", step: "any", required: true, min, max, ...more });
const whole = (label, max) => number(label, 1, max, { step: 1 });
const bound = (label) => number(label, null, null, { required: false });
const label = text("Label, as key:value", "labels", { pattern: "[^:]+:.*" });
const factor = number("Times the rate", 0.000001, 1_000_000, { value: 2 });
const range = [text("Number", "numbers"), bound("From"), bound("To")];
const asRange = (name, low, high) => `${name}:${low}..${high}`;

const listed = (name, title, field) => ({ name, title, fields: [field], apply: (value) => add(name, value) });
const ofItems = (name, title) => ({ name, title, picksItem: true, fields: [], apply: (id) => add(name, id) });
const single = (name, title, field) => ({ name, title, fields: [field], apply: (value) => go({ [name]: field.type ? Number(value) : value }) });
const flag = (name, value, title) => ({ name, value, title, fields: [], apply: () => go({ [name]: value }) });
const boost = (kind, title, fields, make = (value) => value) => ({
  name: "boost", title, fields: [factor, ...fields], picksItem: !fields.length,
  apply: (by, ...values) => add("boost", { [kind]: make(...values), by: Number(by) }),
});

export function pin(position, item_id) {
  const others = listOf(inForce("pin")).filter((each) => each.item_id !== item_id && each.position !== Number(position));
  go({ pin: [...others, { item_id, position: Number(position) }] });
}

/** `apply` gets the fields' values, and then the id of the item that was picked. */
export const RULES = [
  listed("category", "In category", text("Category", "categories")),
  listed("exclude_category", "Not in category", text("Category", "categories")),
  listed("label", "With label", label),
  { name: "range", title: "In range", fields: range, apply: (...values) => add("range", asRange(...values)) },
  ofItems("exclude", "Exclude item"),
  ofItems("allow", "Only item"),
  flag("exclude_seen", false, "Allow seen items"),
  flag("exclude_seen", true, "Leave out seen items"),
  listed("seen_types", "Seen only by type", text("Event type", null, { placeholder: "such as purchase" })),
  flag("available", false, "Allow unavailable items"),
  single("max_per_category", "Most per category", whole("Items", 1000)),
  single("repeat_share", "Share of repeats", number("From 0 to 1", 0, 1)),
  boost("label", "Boost label", [label]),
  boost("category", "Boost category", [text("Category", "categories")]),
  boost("exclude_category", "Boost outside category", [text("Category", "categories")]),
  boost("range", "Boost range", range, asRange),
  boost("item_id", "Boost item", []),
  { name: "pin", title: "Pin item", picksItem: true, fields: [{ ...whole("Position", 10_000), value: 1 }], apply: pin },
  {
    name: "weights", title: "Weigh signal",
    fields: [text("Signal", "signals", { pattern: "trend|category|repeat", placeholder: "such as trend" }), number("Weight", 0, 100)],
    apply: (signal, weight) => go({ weights: { ...inForce("weights"), [signal]: Number(weight) } }),
  },
  {
    name: "context", title: "In context", fields: [text("Key", null, { placeholder: "such as country" }), text("Value")],
    apply: (key, value) => go({ context: { ...inForce("context"), [key]: value } }),
  },
  single("scenario", "Scenario", text("Name", "scenarioNames")),
];

/** The names for people of all that a request holds. */
export const TITLES = {
  ...Object.fromEntries(RULES.map(({ name, title }) => [name, title])),
  exclude_seen: "Leave out seen items", available: "Leave out unavailable items", boost: "Boost",
  item_id: "Item", tag: "Tag", q: "Words", k: "Items", beam: "Beam", cursor: "A later page",
  user_id: "User", history: "Viewed items", why_not: "Why not", share: "Percent of users", text: "Title or id",
};

/** The server names a field as a program would write it, such as `body.beam`. */
export const inPlainWords = (message) =>
  message
    .replace(/\b(?:body|query|scenarios\.[\w-]+)(?:\.(\w+))?[\w.[\]]*: (?:(?:Input|String|Tuple|List) (?=should))?/g,
      (_, name) => (name ? `“${TITLES[name] ?? name}”: ` : ""))
    .replaceAll("less than or equal to", "at most")
    .replaceAll("greater than or equal to", "at least")
    .replaceAll(" after validation", "");
