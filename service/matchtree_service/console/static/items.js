// How an item looks: its own picture, or a pattern in its category's colour.

import { h, svg } from "./dom.js";

const SHAPES = [
  "M0 0h10A10 10 0 0 1 0 10z",
  "M0 0h10L0 10z",
  "M5 1a4 4 0 0 0 0 8a4 4 0 0 0 0-8",
  "M0 0a5 5 0 0 0 10 0z",
  "M0 0a10 10 0 0 1 10 10A10 10 0 0 1 0 0",
  "M0 0h10A10 10 0 0 1 0 10V5a5 5 0 0 0 5-5z",
];
const hues = new Map();
const brokenPictures = new Set();
let described = new Map();

/** Takes the items of the latest reply. */
export const describeItems = (items) => (described = new Map(items.map((item) => [item.item_id, item])));

export const itemOf = (id) => described.get(String(id)) ?? { item_id: String(id), categories: [], labels: [], numbers: [] };

export const titleOf = (item) => item.title || item.item_id;

/** `garden/hose` says `garden` too. */
export const categoriesOf = ({ categories }) =>
  categories.filter((name) => !categories.some((other) => other.startsWith(`${name}/`))).join(", ");

/** Neighbours in the list lie a golden angle apart, so that a shop's main categories differ well. */
export function colourCategories(names) {
  for (const name of names) if (!hues.has(familyOf(name))) hues.set(familyOf(name), (hues.size * 137.5 + 255) % 360);
}

const familyOf = (category) => category.split("/")[0];

function hash(text) {
  let value = 2166136261;
  for (const letter of text) value = Math.imul(value ^ letter.codePointAt(0), 16777619);
  return Math.imul(value ^ (value >>> 15), 2246822507) >>> 0;
}

export const hueOf = (name) => hues.get(familyOf(name)) ?? hash(familyOf(name)) % 360;

function pattern(item) {
  const tiles = Array.from({ length: 8 }, (_, place) => {
    const dice = hash(`${place} ${item.item_id}`) >>> 8;
    return svg("path", {
      d: SHAPES[dice % SHAPES.length],
      class: `tone-${(dice >> 4) % 3}`,
      transform: `translate(${(place % 4) * 10} ${(place >> 2) * 10}) rotate(${((dice >> 8) % 4) * 90} 5 5)`,
    });
  });
  return svg("svg", { viewBox: "0 0 40 20", preserveAspectRatio: "xMidYMid slice" }, tiles);
}

export function picture(item) {
  // The first category picks the colour, and the others shade it.
  const hue = hueOf(item.categories[0] ?? item.item_id) + (hash(item.categories.slice(1).join()) % 41) - 20;
  const frame = h("span", { class: "picture", "aria-hidden": "true", "--hue": hue }, pattern(item));
  if (/^(https?:\/\/|data:image\/)/i.test(item.image_url ?? "") && !brokenPictures.has(item.image_url)) {
    const onerror = ({ target }) => {
      brokenPictures.add(target.getAttribute("src"));
      target.remove();
    };
    frame.append(h("img", { alt: "", referrerpolicy: "no-referrer", loading: "lazy", onerror, src: item.image_url }));
  }
  return frame;
}

export const itemLine = (item, detail) => [
  picture(item),
  h("span", { class: "words" }, h("span", { class: "title" }, titleOf(item)), h("small", {}, detail)),
];
