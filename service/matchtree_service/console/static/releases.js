// The changes that `matchtree models` makes. Each first says which test it ends, and which version will then serve.

import { call, change } from "./api.js";
import { ask, tell } from "./dialog.js";
import { button, h } from "./dom.js";
import { percent } from "./words.js";

const endOfTest = ({ challenger }) => challenger && `This ends the running A/B test of ${challenger}. Measure its hit rates first, if you need them.`;

function outcome(before, { active, challenger, challenger_share: share, challenged_at: since }) {
  const ended = before.challenger && before.challenged_at !== since ? `The A/B test of ${before.challenger} has ended. ` : "";
  return ended + (challenger ? `${challenger} now serves ${percent(share)} of users, and ${active} the rest.` : `${active} now serves everyone.`);
}

/** `done` gets a sentence on what has changed, or nothing if the change failed. */
export function releaseActions(routing, done) {
  const { active, challenger } = routing;

  /** `fields` is read after the question, so that it can hold the answer. */
  async function act(path, question, fields = () => ({})) {
    if (!(await ask(...question))) return;
    const now = await change(`console/models/${path}`, { active, challenger, ...fields() });
    done(now && outcome(routing, now));
  }

  async function rollBack() {
    const next = await call("console/models/rollback").catch((problem) => tell("That did not work", problem.message));
    const pinned = "The trainer activates nothing until you unpin it.";
    if (next) act("rollback", ["Roll back?", [`${next.active} will serve everyone, in place of ${active}. ${pinned}`, endOfTest(routing)], "Roll back"]);
  }

  const stopTest = () => act("ab/stop", ["Stop the A/B test?", [`${active} will serve everyone.`, endOfTest(routing)], "Stop the A/B test"]);
  const unpin = () => act("unpin", ["Unpin?", [`${active} serves until the trainer next publishes a version, which it then activates.`], "Unpin"]);

  const activate = (version) =>
    act("activate", ["Activate this version?", [`${version} will serve everyone.`, endOfTest(routing)], "Activate"], () => ({ version }));

  function startTest(version) {
    const share = h("input", { type: "number", min: 1, max: 99, value: 10, required: true });
    const effect = `${version} will serve a stable share of users, and ${active} the rest. The trainer activates nothing meanwhile.`;
    act("ab/start", ["Start an A/B test?", [effect, endOfTest(routing)], "Start", h("label", {}, "Percent of users", share)],
      () => ({ version, share: share.valueAsNumber / 100 }));
  }

  const offer = (text, onclick) => button(text, onclick, { "data-key": text });
  return {
    serving: [challenger && offer("Stop the A/B test", stopTest), routing.pinned && offer("Unpin", unpin), routing.earlier.length > 0 && offer("Roll back", rollBack)],
    // The button of the active version stays, and with it the focus of whoever has just pressed it.
    of: ({ version, refused }) => !refused && (version === active
      ? button("Active", null, { "data-key": "Activate", "aria-disabled": "true" })
      : [offer("Activate", () => activate(version)), active && offer("A/B test", () => startTest(version))]),
  };
}
