// The request as a program would make it.

import { hasKey } from "./api.js";
import { button, h } from "./dom.js";

const KEY_VARIABLE = "MATCHTREE_KEY";

const server = () => new URL(".", location.href).href.slice(0, -1);
const forShell = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/** With no body it is a GET. The key itself is never shown, so that a call is safe to pass on. */
export function curl(path, body) {
  const lines = [
    `curl ${forShell(server() + path)}`,
    hasKey() && `-H "Authorization: Bearer $${KEY_VARIABLE}"`,
    body && `--json ${forShell(JSON.stringify(body))}`,
  ];
  return lines.filter(Boolean).join(" \\\n  ");
}

function forPython(value) {
  if (Array.isArray(value)) return `[${value.map(forPython).join(", ")}]`;
  if (value === null) return "None";
  if (typeof value === "object") return `{${Object.entries(value).map((entry) => entry.map(forPython).join(": ")).join(", ")}}`;
  return typeof value === "boolean" ? (value ? "True" : "False") : JSON.stringify(value);
}

function python({ method, givesUsers }, body) {
  const key = hasKey() ? `, api_key=os.environ["${KEY_VARIABLE}"]` : "";
  const given = Object.entries(body).map(([name, value]) => `        ${name === "tag" ? "tags" : name}=${forPython(value)},\n`);
  return `${hasKey() ? "import os\n" : ""}import matchtree

with matchtree.Client(${forPython(server())}${key}) as client:
    found = client.${method}(\n${given.join("")}    )
print(found.${givesUsers ? "user_ids" : "item_ids"})`;
}

/** Only a page from HTTPS or localhost has a clipboard. Anywhere, a click selects the whole text. */
export const snippet = (name, text) =>
  h("figure", { class: "snippet", "data-key": name },
    h("figcaption", { class: "heading" }, h("h3", {}, name),
      navigator.clipboard && button("Copy", () => navigator.clipboard.writeText(text), { "aria-label": `Copy ${name}` })),
    h("pre", {}, text));

export const calls = ({ placement, body }) => [
  snippet("curl", placement.givesUsers ? curl(`${placement.path}?${new URLSearchParams(body)}`) : curl(placement.path, body)),
  snippet("Python", python(placement, body)),
];
