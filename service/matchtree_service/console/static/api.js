// Calls to the server, and the keys that they need.

import { ask, tell } from "./dialog.js";
import { byId, h } from "./dom.js";
import { inPlainWords } from "./rules.js";

const TIMEOUT_MS = 60_000;
const KEYS = { read: "matchtree read key", admin: "matchtree admin key" };
const REFUSED = { 401: "The server does not know that key. Check it for a typo.", 403: "That key is valid, but it lacks the SCOPE scope." };

/** With no `status`, the server did not answer. */
export class Problem extends Error {
  constructor(message, status) {
    super(inPlainWords(message));
    this.status = status;
    this.needsKey = status in REFUSED;
    this.isMistake = status === 404 || status === 422;
  }
}

/** An admin key reads too, and a read key may be one. */
const keyFor = (scope) => [KEYS[scope], ...Object.values(KEYS)].map((name) => sessionStorage.getItem(name)).find(Boolean);
export const hasKey = () => Boolean(keyFor("read"));

export function forgetKeys() {
  for (const name of Object.values(KEYS)) sessionStorage.removeItem(name);
}

/** `refusal` is the problem that the last key given for this scope met, if one was. */
export async function askForKey(scope, refusal) {
  const input = h("input", { type: "password", required: true, autocomplete: "off" });
  const sentences = [
    refusal && REFUSED[refusal.status].replace("SCOPE", scope),
    `Give one of MATCHTREE_${scope.toUpperCase()}_KEYS. It is kept until this tab closes.`,
  ];
  const title = scope === "admin" ? "This needs an admin key" : "This server needs a key";
  if (!(await ask(title, sentences, "Use this key", h("label", {}, "API key", input)))) return false;
  sessionStorage.setItem(KEYS[scope], input.value.trim());
  byId("forget").hidden = false;
  return true;
}

/** The path is relative, so that the console works under any prefix. */
export async function call(path, body, method = body ? "POST" : "GET", scope = "read") {
  const headers = body ? { "Content-Type": "application/json" } : {};
  // A header is bytes, and the server knows its keys as UTF-8.
  if (keyFor(scope)) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(keyFor(scope)))}`;
  let reply;
  try {
    reply = await fetch(path, { method, headers, body: JSON.stringify(body), cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (reply.ok) return reply.status === 204 ? {} : await reply.json();
  } catch {
    throw new Problem("The server does not answer. Check that matchtree still runs.");
  }
  const cause = (await reply.json().catch(() => ({}))).error?.message ?? `The server answered ${reply.status}`;
  throw new Problem(cause.replace(/\.?$/, "."), reply.status);
}

/** Asks for an admin key until one fits. Resolves to the reply; or to nothing if the person gave up, or was told why it failed. */
export async function change(path, body, method = "POST") {
  for (let asked = false; ; asked = true) {
    try {
      return await call(path, body, method, "admin");
    } catch (problem) {
      if (!problem.needsKey) return tell("That did not work", problem.message);
      if (!(await askForKey("admin", asked && problem))) return;
    }
  }
}
