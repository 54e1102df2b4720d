// Calls to the server, the keys that they need, and what to say when they fail.

import { ask, byId, h } from "./dom.js";

const TIMEOUT_MS = 60_000;
const KEYS = { read: "matchtree read key", admin: "matchtree admin key" };
const ADVICE = {
  422: "Change it, and try again.",
  429: "The console will try again shortly.",
  503: "Check that Redis runs; the console keeps trying.",
};

export class Problem extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
    this.needsKey = status === 401 || status === 403;
  }
}

const keyFor = (scope) => sessionStorage.getItem(KEYS[scope]) ?? sessionStorage.getItem(KEYS.read);
export const hasKey = () => keyFor("admin") !== null;

export function forgetKeys() {
  for (const name of Object.values(KEYS)) sessionStorage.removeItem(name);
}

export async function askForKey(scope, reason = "") {
  const input = h("input", { type: "password", required: true, autocomplete: "off" });
  const text = `${reason} Give one of MATCHTREE_${scope.toUpperCase()}_KEYS. It is kept until this tab closes.`;
  const title = scope === "admin" ? "This needs an admin key" : "This server needs a key";
  if (!(await ask(title, text, "Use this key", h("label", {}, "API key", input)))) return false;
  sessionStorage.setItem(KEYS[scope], input.value.trim());
  byId("forget").hidden = false;
  return true;
}

/** The path is relative, so that the console works under any prefix. */
export async function call(path, body, scope = "read") {
  const headers = body ? { "Content-Type": "application/json" } : {};
  // A header is bytes, and the server knows its keys as UTF-8.
  if (keyFor(scope)) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(keyFor(scope)))}`;
  const options = { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), cache: "no-store" };
  let reply;
  try {
    reply = await fetch(`console/${path}`, { ...options, signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (reply.ok) return await reply.json();
  } catch {
    throw new Problem("The server does not answer. Check that matchtree still runs; the console keeps trying.");
  }
  const cause = (await reply.json().catch(() => ({}))).error?.message ?? `The server answered ${reply.status}.`;
  const advice = scope === "read" ? (ADVICE[reply.status] ?? "") : "";
  throw new Problem(`${cause.replace(/\.?$/, ".")} ${advice}`, reply.status);
}

/** Asks for an admin key until one fits. Resolves to false if the person gives up. */
export async function change(path, body) {
  for (let reason = ""; ; reason = "That key was refused.") {
    try {
      return await call(path, body, "admin");
    } catch (problem) {
      if (!problem.needsKey) throw problem;
      if (!(await askForKey("admin", reason))) return false;
    }
  }
}
