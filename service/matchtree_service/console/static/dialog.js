// Questions and details, in a dialog above the page.

import { button, h } from "./dom.js";

/** `content` gets the function that closes the dialog. Resolves to what that was given; on Escape, to nothing. */
export function openDialog(title, content) {
  return new Promise((resolve) => {
    const close = (answer) => {
      dialog.close();
      dialog.remove();
      resolve(answer);
    };
    const dialog = h("dialog", { "aria-label": title, onclose: () => close() }, h("section", {}, h("h2", { tabindex: -1 }, title), content(close)));
    document.body.append(dialog);
    dialog.showModal();
    dialog.querySelector("input, button").focus({ preventScroll: true });
  });
}

/** Resolves to whether the person agreed. */
export const ask = (title, sentences, action, field) =>
  openDialog(title, (close) =>
    h("form", { onsubmit: (event) => { event.preventDefault(); close(true); } },
      sentences.filter(Boolean).map((sentence) => h("p", {}, sentence)),
      field,
      h("div", { class: "row end" }, button("Cancel", () => close(false)), h("button", { class: "primary" }, action))));

export const tell = (title, text) =>
  openDialog(title, (close) => [h("p", {}, text), h("div", { class: "row end" }, button("Close", () => close()))]);
