"""The release gate: a new part must be sound, and not clearly worse than what it would replace.

Only events that neither model has seen compare two models fairly. With few of those, the gate turns to the
serving model's figure from its own training, and to events that both have seen.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from matchtree_core.models.arrays import Floats, Mask
from matchtree_core.models.tags import TagBundle
from matchtree_core.models.tree_model import TreeModel
from matchtree_core.models.version import Version, all_finite
from matchtree_core.pipeline.pipeline import Pipeline
from matchtree_core.pipeline.queries import Query
from matchtree_core.registry.model_files import Manifest, Verdict
from matchtree_core.registry.versions import Registry
from matchtree_core.schema.settings import Settings
from matchtree_trainer.evaluation.validation import MIN_COMPARED
from matchtree_trainer.fitting.tree import TreeFit
from matchtree_trainer.tags.fitting import TagFit
from matchtree_trainer.training import Trained

TOLERANCE = 0.02
STANDARD_ERRORS = 2.0
"""Clearly worse is: over TOLERANCE below a baseline, even with this many standard errors in its favour."""
KNOWN_TOLERANCE = 0.15
SIMILAR_TOLERANCE = 0.25
"""On events that both models were trained on, since equally good ones remember them unequally well."""
MIN_USERS = 30
"""For any comparison."""

_SERVING = "the serving model"
_MOST_GROWTH = 1.1
"""A recorded figure holds until the log has grown so much."""
_TASK_SETTINGS = ("type_weights", "period_days")

_TAG_PROBES = 100
_PROBE_K = 10
_MIN_PROBES = 20
_MIN_COVERAGE = 1.5
"""In list lengths: the probes' lists together must hold this many distinct items."""


@dataclass(frozen=True)
class Recorded:
    """A serving part's figure on the users who judged it, from its own training."""

    mean: float
    users: int


@dataclass(frozen=True)
class Finding:
    """The outcome of one comparison."""

    rival: str
    sentence: str
    is_lower: bool
    clearly_worse: bool


def judge(trained: Trained, serving: Version, settings: Settings, *, force: bool = False) -> list[Verdict]:
    verdicts = []
    if trained.tree:
        recorded = _recorded("tree", trained.tree.metrics, serving, settings)
        verdicts.append(judge_tree(trained.tree, serving.tree, recorded, force=force))
    if trained.tags:
        recorded = _recorded("tags", trained.tags.metrics, serving, settings)
        verdicts.append(judge_tags(trained.tags, serving.tags, settings.beam, recorded, force=force))
    return verdicts


def judge_tree(
    fit: TreeFit, serving: TreeModel | None, recorded: Recorded | None = None, *, force: bool = False
) -> Verdict:
    if fault := _tree_fault(fit):
        return Verdict("tree", False, fault)
    fresh = np.array([case.fresh for case in fit.validation.cases], bool)

    def scores() -> Iterator[Floats]:
        yield fit.judged.per_case
        yield fit.popular.per_case
        if serving:
            yield fit.validation.outcome(serving).per_case

    findings = _on_judges("NDCG@200", scores(), fresh)
    if serving and fresh.sum() < MIN_COMPARED:
        if recorded and findings and not fit.facts["warm_start"]:
            findings.append(_against_record("NDCG@200", fit.judged.per_case, recorded))
        findings += _on_known_events(fit, serving)
    return _verdict("tree", findings, force)


def judge_tags(
    fit: TagFit,
    serving: TagBundle | None,
    beam: int | None,
    recorded: Recorded | None = None,
    *,
    force: bool = False,
) -> Verdict:
    if fault := _tag_fault(fit.bundle):
        return Verdict("tags", False, fault)
    fresh = fit.validation.is_fresh
    bundles = [fit.before_refit, None, *([serving] if serving else [])]
    findings = _on_judges("The served lists' MRR", fit.validation.served(bundles, beam), fresh)
    if recorded and findings and fresh.sum() < MIN_COMPARED:
        findings.append(_against_record("MRR", fit.validation.score(fit.before_refit.model), recorded))
    return _verdict("tags", findings, force)


def clearly_worse(ours: Floats, theirs: Floats, tolerance: float = TOLERANCE) -> bool:
    """Compares two models by one score for each of the same users.

    Every user counts equally, so one busy account cannot sway the gate, but a hundred fake ones could.
    """
    differences = ours - theirs
    noise = differences.std(ddof=1) / np.sqrt(len(differences))
    return bool(differences.mean() + STANDARD_ERRORS * noise < -tolerance * theirs.mean())


def _on_judges(metric: str, scores: Iterator[Floats], fresh: Mask) -> list[Finding]:
    """Compares the judges' `scores`: those of the new model, of "most popular", and of any serving model."""
    if len(fresh) < MIN_USERS:
        return []
    ours = next(scores)
    findings = [_paired(metric, "held-out users", ours, "most popular", next(scores))]
    theirs = next(scores, None) if fresh.sum() >= MIN_USERS else None
    if theirs is not None:
        findings.append(_paired(metric, "users with new events", ours[fresh], _SERVING, theirs[fresh]))
    return findings


def _on_known_events(fit: TreeFit, serving: TreeModel) -> Iterator[Finding]:
    if len(fit.known.cases) < MIN_USERS:
        return
    if not fit.model.rescorer:  # A re-scorer remembers far more than a scorer.
        serving = replace(serving, rescorer=None)
    for metric, similar, tolerance in (
        ("NDCG@200", False, KNOWN_TOLERANCE),
        ("Similar items' NDCG@200", True, SIMILAR_TOLERANCE),
    ):
        ours = fit.known.outcome(fit.model, similar=similar).per_case
        theirs = fit.known.outcome(serving, similar=similar).per_case
        yield _paired(metric, "users' earlier events", ours, _SERVING, theirs, tolerance)


def _paired(
    metric: str, users: str, ours: Floats, rival: str, theirs: Floats, tolerance: float = TOLERANCE
) -> Finding:
    figures = f"{ours.mean():.4f}, against {theirs.mean():.4f} for {rival}"
    sentence = f"{metric} on {len(ours):,} {users} is {figures}."
    return Finding(rival, sentence, ours.mean() < theirs.mean(), clearly_worse(ours, theirs, tolerance))


def _against_record(metric: str, ours: Floats, recorded: Recorded) -> Finding:
    """Compares with a mean over other users, whose spread is taken to be that of ours."""
    noise = ours.std(ddof=1) * np.sqrt(1 / len(ours) + 1 / recorded.users)
    worse = bool(ours.mean() + STANDARD_ERRORS * noise < (1 - TOLERANCE) * recorded.mean)
    figures = f"{ours.mean():.4f}, against {recorded.mean:.4f} when {_SERVING} was trained"
    return Finding(_SERVING, f"Held-out {metric} is {figures}.", ours.mean() < recorded.mean, worse)


def _verdict(part: str, findings: list[Finding], force: bool) -> Verdict:
    if not findings:
        return Verdict(part, True, f"Checked for soundness only: comparing takes {MIN_USERS} users.")
    figures = " ".join(each.sentence for each in findings)
    better = " and ".join(dict.fromkeys(each.rival for each in findings if each.clearly_worse))
    if not better:
        if any(each.is_lower for each in findings):
            figures += " Where it is lower, it is not clearly worse."
        return Verdict(part, True, figures)
    return Verdict(part, force, f"Clearly worse than {better}{', but forced' if force else ''}. {figures}")


def _recorded(part: str, metrics: dict[str, Any], serving: Version, settings: Settings) -> Recorded | None:
    """Reads the figure of the last run from nothing that served, if its log and its task were alike."""
    if not serving.watermarks.get(part):  # There is none, or it was trained on other data.
        return None
    served = Registry(settings).served_manifests()
    origins = [each for each in served if _trained_afresh(each, part)]
    if not origins:
        return None
    origin = origins[-1]
    then = origin.metrics[part]
    grown = served[-1].metrics.get("log_events", 0) > _MOST_GROWTH * origin.metrics.get("log_events", 0)
    same_objective = then.get("objective") == metrics.get("objective")
    same_weights = all(origin.settings.get(name) == getattr(settings, name) for name in _TASK_SETTINGS)
    if grown or not (same_objective and same_weights) or then["validation_users"] < MIN_USERS:
        return None
    return Recorded(then["mrr"] if part == "tags" else then["model"]["ndcg@200"], then["validation_users"])


def _trained_afresh(manifest: Manifest, part: str) -> bool:
    passed = any(each.part == part and each.passed for each in manifest.verdicts)
    return passed and part in manifest.metrics and not manifest.metrics[part].get("warm_start")


def _tree_fault(fit: TreeFit) -> str | None:
    if not all_finite(fit.model.arrays()):
        return "Some weights are not finite."
    # As it will be loaded. The signals are left out, since they could hide a scorer that has collapsed.
    restored = TreeModel.restore(fit.model.config(), fit.model.arrays(), fit.model.scorer.device)
    catalogue = fit.validation.catalogue
    pipeline = Pipeline.of(catalogue, Version(replace(restored, signals=None)), fit.validation.beam)
    users = {tuple(user.item_ids): user for user in fit.probes}
    answers = [pipeline.run(Query(k=_PROBE_K, exclude_seen=False), user) for user in users.values()]
    lists = [answer for answer in answers if answer.source == "tree"]
    if not all(np.isfinite(found.scores).all() for found in lists):
        return "Some scores are not finite."
    return _variety_fault([found.items.tolist() for found in lists], int(catalogue.available.sum()))


def _tag_fault(bundle: TagBundle) -> str | None:
    if not all_finite(bundle.arrays()):
        return "Some weights are not finite."
    model = TagBundle.restore(bundle.config(), bundle.arrays()).model
    profiles = [{key: 1} for key in list(model.inputs.tag_columns)[:_TAG_PROBES]]
    items = model.item_vectors(profiles, np.zeros(len(profiles)))
    lists = [
        np.argsort(-(items @ model.user_vector(profile)), kind="stable")[:_PROBE_K].tolist()
        for profile in profiles
    ]
    return _variety_fault(lists, len(profiles))


def _variety_fault(lists: list[list[int]], item_count: int) -> str | None:
    """Says nothing of a few users or a tiny catalogue, where equal lists may be right."""
    if len(lists) < _MIN_PROBES or item_count < 5 * _PROBE_K:
        return None
    if len(set(map(tuple, lists))) == 1:
        return f"{len(lists)} different users all get the same list."
    covered = len({item for items in lists for item in items})
    if covered < _MIN_COVERAGE * _PROBE_K:
        return f"The top {_PROBE_K} of {len(lists)} different users hold only {covered} distinct items."
    return None
