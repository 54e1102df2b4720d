// One model version: the gate's verdicts, metrics beside the baseline, and training curves.

import { chart } from "./chart.js";
import { h, table } from "./dom.js";
import { moment, plural } from "./words.js";

const PARTS = { tree: "Tree model", tags: "Tag model" };

export function versionPanel({ version, created_at, refused, parts, verdicts, metrics, settings }, routing, actions, isNewest) {
  const role = refused ? "refused" : { [routing.active]: "active", [routing.challenger]: "challenger" }[version];
  const carried = parts.filter((part) => part in PARTS && !verdicts.some((verdict) => verdict.part === part && verdict.passed));
  // The metrics are of the tree that this run trained, which a released version holds only if it passed.
  const recipe = metrics.tree && (refused || !carried.includes("tree")) ? treeRecipe(settings, metrics.tree) : [];
  return h("details", { class: "panel version", "data-key": version, open: isNewest || role === "active" },
    h("summary", {},
      h("code", {}, version),
      role && h("span", { class: `badge ${role}` }, role),
      h("span", { class: "muted" }, [moment(created_at), ...recipe].filter(Boolean).join(" · "))),
    h("div", { class: "row wrap" }, actions),
    verdicts.map((verdict) => partSection(verdict, metrics[verdict.part] ?? {})),
    !refused && carried.map((part) => h("p", { class: "muted" }, `${PARTS[part]}: kept from the version before.`)));
}

/** The settings may only say "auto"; the metrics name the objective that training picked. */
const treeRecipe = (settings, { objective = settings.objective, rescorer }) =>
  [settings.scorer, objective, rescorer ? "with a re-scorer" : "no re-scorer"];

function partSection({ part, passed, reason }, metrics) {
  const facts = { event: metrics.events, item: metrics.items, tag: metrics.tags, "held-out user": metrics.validation_users };
  const known = Object.entries(facts).filter(([, value]) => value != null);
  return h("section", { class: "part" },
    h("div", { class: "row wrap" },
      h("h3", {}, PARTS[part] ?? part),
      h("span", { class: `badge ${passed ? "active" : "refused"}` }, passed ? "passed the gate" : "failed the gate"),
      h("span", { class: "muted" }, known.map(([noun, value]) => plural(value, noun)).join(", "))),
    h("p", {}, reason),
    h("div", { class: "figures" }, part === "tree" ? treeFigures(metrics) : tagFigures(metrics)));
}

function treeFigures({ model, popular, curve }) {
  if (!model || !curve) return tooFew();
  const options = { xLabel: (value) => `epoch ${value.toFixed(1)}` };
  const line = (name) => curve.map((point) => [point.epochs, point[name]]);
  return [
    comparison(Object.keys(model).map((name) => [name, model[name], popular[name]])),
    curve.length > 0 && [
      chart("NDCG@200 in training", [{ name: "model", points: line("ndcg@200") }], options),
      chart("Training loss", [{ name: "loss", points: line("loss") }], { ...options, fromZero: false }),
    ],
  ];
}

function tagFigures({ mrr, popular_mrr: popular, curve }) {
  if (mrr == null) return tooFew();
  const points = curve.map((point) => [point.passes, point.mrr]);
  return [
    comparison([["MRR", mrr, popular]]),
    chart("MRR in training", [{ name: "model", points }], { xLabel: (value) => `pass ${value.toFixed(1)}` }),
  ];
}

const tooFew = () => h("p", { class: "muted" }, "Too few users to hold any out, so there are no metrics. They appear with more events.");

const comparison = (rows) =>
  table("Metrics on held-out users", ["Metric", "Model", "Most popular", "Ratio"], rows.map(([name, ours, theirs]) =>
    [name, h("b", {}, ours.toFixed(4)), theirs.toFixed(4), theirs ? `${(ours / theirs).toFixed(1)}×` : "–"]));
