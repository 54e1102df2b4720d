// Choosing an item by its title or id.

import { call } from "./api.js";
import { openDialog } from "./dialog.js";
import { button, h, muted, notice } from "./dom.js";
import { itemLine } from "./items.js";
import { show } from "./show.js";
import { count } from "./words.js";

const TYPING_MS = 250;
const RETRY_MS = 2000;

/** Resolves to an id, which may be one that the shop does not have; or to nothing. */
export function pickItem(title) {
  return openDialog(title, (close) => {
    const results = h("div", { class: "stack", "aria-live": "polite" });
    const input = h("input", { type: "search", required: true, maxlength: 256, autocomplete: "off", oninput: () => findAfter(TYPING_MS) });
    let timer;

    function findAfter(delay) {
      clearTimeout(timer);
      timer = setTimeout(find, delay);
    }

    /** Resolves to the first match's id, or with none to the text itself. */
    async function find() {
      const text = input.value;
      if (!input.isConnected || !text.trim()) return show(results);
      try {
        const found = await call(`console/items?${new URLSearchParams({ text })}`);
        if (text === input.value) show(results, matches(found, text, close));
        return found.items[0]?.item_id ?? text;
      } catch (problem) {
        show(results, notice(`${problem.message} The console keeps trying.`, true));
        findAfter(RETRY_MS);
      }
    }

    async function onsubmit(event) {
      event.preventDefault();
      const id = await find();
      if (id) close(id);
    }

    return [h("form", { onsubmit }, h("label", {}, "Title or id", input)), results, h("div", { class: "row end" }, button("Cancel", () => close()))];
  });
}

function matches({ items, limit }, text, choose) {
  if (!items.length) {
    const where = limit ? ` among the ${count(limit)} most popular items` : "";
    return [muted(`No match${where}. Try fewer words.`), button("Take it as an id all the same", () => choose(text))];
  }
  return h("ul", { class: "lines", "data-arrows": true }, items.map((item) =>
    h("li", { "data-key": item.item_id }, button(itemLine(item, item.item_id), () => choose(item.item_id), { class: "line" }))));
}
