// Redrawing. The elements on the page are changed in place and never replaced, so focus, scrolling and selection stay.

import { present } from "./dom.js";
import { leaveOneTabStop, ROW } from "./tab-stops.js";

/** The person sets these, so a drawing gives only their first values. */
const THEIRS = ["open", "tabindex"];

export function show(container, ...children) {
  const focused = container.contains(document.activeElement) && document.activeElement;
  const successors = focused ? successorsOf(focused) : [];
  patchChildren(container, present(children).map((child) => (child instanceof Node ? child : new Text(child))));
  if (focused && !focused.isConnected) successors.map((find) => find()).find((each) => each?.isConnected)?.focus({ preventScroll: true });
  leaveOneTabStop(container);
}

/** Where `draw` changes the height of what is above the focused control or its list, that stays where it is on the screen. */
export function holdingStill(draw) {
  const held = document.activeElement.closest("[data-arrows]") ?? document.activeElement;
  const before = held.getBoundingClientRect();
  const isInView = held !== document.body && before.bottom > 0 && before.top < innerHeight;
  draw();
  if (!isInView || !held.checkVisibility()) return;
  const after = held.getBoundingClientRect();
  // The top of the page stays in view, for a warning to be seen there, unless that would push the control off the screen.
  const isPushedOff = before.bottom <= innerHeight && after.bottom > innerHeight;
  if (scrollY > 0 || isPushedOff) scrollBy(0, Math.round(after.top - before.top));
}

/** Where the focus may go if its control does: to the row that takes its row's place, or else to what names its panel. */
function successorsOf(control) {
  const row = control.closest(ROW);
  const list = row?.parentElement;
  const [place, column] = row ? [[...list.children].indexOf(row), [...row.querySelectorAll("button")].indexOf(control)] : [];
  const heading = control.closest("section, details")?.querySelector("h2, summary");
  const inNextRow = () => (list?.children[place] ?? list?.lastElementChild)?.querySelectorAll("button")[column];
  return [inNextRow, () => heading, () => document.querySelector("main")];
}

/** Nodes of one identity are matched in their order. */
const identityOf = (node) => `${node.nodeName} ${node.dataset?.key ?? node.classList?.[0]}`;

function patchChildren(parent, wanted) {
  const unused = Map.groupBy(parent.childNodes, identityOf);
  const nodes = wanted.map((node) => patch(unused.get(identityOf(node))?.shift(), node));
  for (const node of [...unused.values()].flat()) node.remove();
  // A node that moves loses the focus, so the others move around that one.
  const fixed = nodes.find((node) => node.contains(document.activeElement));
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node !== fixed && node !== next) parent.insertBefore(node, next);
    next = node.nextSibling;
  }
}

function patch(old, wanted) {
  if (!old) return wanted;
  if (old instanceof Text) {
    if (old.data !== wanted.data) old.data = wanted.data;
    return old;
  }
  for (const name of new Set([...old.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (THEIRS.includes(name) || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else if (name === "style") old.style.cssText = value; // The content security policy forbids setting it as an attribute.
    else old.setAttribute(name, value);
  }
  old.onclick = wanted.onclick;
  old.onfocus = wanted.onfocus;
  patchChildren(old, [...wanted.childNodes]);
  return old;
}
