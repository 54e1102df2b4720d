// Tab passes through one row of a list that has `data-arrows`, however long it is. The arrow keys go from row to row.

export const ROW = "[data-arrows] li:has(button)";
const STEPS = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1, End: Infinity, Home: -Infinity };

const buttonsOf = (row) => [...row.querySelectorAll("button")];

function stopAt(list, current) {
  for (const row of list.querySelectorAll(ROW)) for (const each of buttonsOf(row)) each.tabIndex = row === current ? 0 : -1;
}

export function leaveOneTabStop(container) {
  for (const list of container.querySelectorAll("[data-arrows]")) {
    stopAt(list, list.querySelector("button[tabindex='0']")?.closest(ROW) ?? list.querySelector(ROW));
  }
}

addEventListener("focusin", ({ target }) => {
  if (target.closest?.(ROW)) stopAt(target.closest("[data-arrows]"), target.closest(ROW));
});

addEventListener("keydown", (event) => {
  const row = event.target.closest(ROW);
  if (!row || !(event.key in STEPS) || event.altKey || event.metaKey) return;
  event.preventDefault();
  const rows = [...row.closest("[data-arrows]").querySelectorAll(ROW)];
  const place = Math.max(0, Math.min(rows.indexOf(row) + STEPS[event.key], rows.length - 1));
  const buttons = buttonsOf(rows[place]);
  (buttons[buttonsOf(row).indexOf(event.target)] ?? buttons[0]).focus();
});
