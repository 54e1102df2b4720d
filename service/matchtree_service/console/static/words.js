// Numbers and times as people read them.

const SPANS = [["day", 86_400_000], ["hour", 3_600_000], ["minute", 60_000]];

export const count = (value) => value.toLocaleString("en");
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (value, digits = 0) => `${(value * 100).toFixed(digits)}%`;
export const moment = (ms) => new Date(ms).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
export const clock = (ms) => new Date(ms).toLocaleTimeString();

/** A part that is there at all never reads as 0%. */
export const share = (part, whole) => (!whole ? "–" : part && part < whole / 1000 ? "< 0.1%" : percent(Math.min(part / whole, 1), 1));

export function span(ms) {
  const [unit, length] = SPANS.find(([, each]) => ms >= each) ?? SPANS.at(-1);
  return plural(Math.floor(ms / length), unit);
}

export const ago = (ms) => (ms < 60_000 ? "just now" : `${span(ms)} ago`);
