// Building elements. Text only ever becomes a text node.

export const byId = (id) => document.getElementById(id);

export const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** An attribute that starts with `on` is a handler, and one that starts with `--` a style. */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const button = (text, onclick, attributes = {}) => h("button", { type: "button", onclick, ...attributes }, text);

export const notice = (text, bad = false) => h("p", { class: bad ? "notice bad" : "notice" }, text);

export const muted = (...text) => h("p", { class: "muted" }, text);

/** Backticks in `advice` mark commands, so it is never a user's text. */
export const withCode = (advice) => advice.split("`").map((part, place) => (place % 2 ? h("code", {}, part) : part));

export const empty = (title, advice) => h("div", { class: "empty" }, h("strong", {}, title), h("p", {}, withCode(advice)));

export const panel = (title, ...children) =>
  h("section", { class: "panel", "data-key": title }, h("h2", { tabindex: -1 }, title), children);

export const tile = (name, value, detail, bad = false) =>
  h("div", { class: bad ? "panel tile bad" : "panel tile" }, h("dt", {}, name), h("dd", {}, h("b", {}, value), h("small", {}, detail)));

/** A row's first cell names it, and stays in view while the others scroll. */
export const table = (caption, columns, rows) =>
  h("div", { class: "scrolls", tabindex: 0, role: "group", "aria-label": caption },
    h("table", {},
      h("thead", {}, h("tr", {}, columns.map((name) => h("th", { scope: "col" }, name)))),
      h("tbody", {}, rows.map(([name, ...cells]) =>
        h("tr", {}, h("th", { scope: "row" }, name), cells.map((cell) => h("td", {}, cell)))))));

export function onSubmit(id, act) {
  byId(id).onsubmit = (event) => {
    event.preventDefault();
    act(event.target.elements);
  };
}
