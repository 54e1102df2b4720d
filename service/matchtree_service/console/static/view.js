// What the console shows is all in its address, so that reloading, copying it and Back all work.
// In `#try?user=ada&k=24&category=["pets"]`, a value is JSON unless its name is one of TEXTS.

const TEXTS = ["user", "placement", "q", "scenario", "cursor"];

export const pageName = () => location.hash.slice(1).split("?")[0];
const query = () => location.hash.replace(/^[^?]*/, "");
export const linkTo = (page) => `#${page}${query()}`;

function parsed(name, text) {
  try {
    return TEXTS.includes(name) ? text : JSON.parse(text);
  } catch {
    return [text]; // Someone typed `category=pets`.
  }
}

export const view = () => Object.fromEntries([...new URLSearchParams(query())].map(([name, text]) => [name, parsed(name, text)]));

/** The Try page with these changes. `undefined` removes a name, and any change leads back to the list's first page. */
export function address(changes, from = view()) {
  const entries = Object.entries({ ...from, cursor: undefined, ...changes }).filter(([, value]) => value !== undefined);
  const pairs = entries.map(([name, value]) => [name, TEXTS.includes(name) ? value : JSON.stringify(value)]);
  return `#try?${new URLSearchParams(pairs)}`.replace(/%(5B|5D|2C|3A|2F)/g, decodeURIComponent);
}

export function go(changes, from) {
  location.hash = address(changes, from);
}

export const listOf = (value) => (value == null ? [] : [value].flat());

let scenarios = {};
export const knowScenarios = (stored) => (scenarios = stored);

/** A request's value replaces its scenario's whole, so whatever adds to one must start from this. */
export const inForce = (name) => view()[name] ?? scenarios[view().scenario]?.[name];

/** Adds an entry to one of the view's lists, once. */
export function add(name, entry, changes = {}) {
  const others = listOf(inForce(name)).filter((each) => JSON.stringify(each) !== JSON.stringify(entry));
  go({ [name]: [...others, entry], ...changes });
}

export function remove(name, place) {
  const left = listOf(view()[name]).toSpliced(place, 1);
  go({ [name]: left.length ? left : undefined });
}
