from collections.abc import Iterator
from typing import Any

Table = tuple[str, list[str], list[list[str]]]
"""A title, headings and rows."""

_SEGMENTS = {
    "short_histories": "Histories of one or two events",
    "new_items": "True items with no training event",
}


def tables(result: dict[str, Any]) -> Iterator[Table]:
    metrics = list(next(iter(result["metrics"].values())))
    seen = "left out" if result["exclude_seen"] else "allowed"
    yield (
        f"Split {result['split']}: trained on {result['training_events']:,} events, "
        f"tested on {result['test_users']:,} users, seen items {seen}",
        *_by_recommender(result["metrics"]),
    )
    for name, segment in result["segments"].items():
        if segment["users"]:
            yield f"{_SEGMENTS[name]} (users: {segment['users']:,})", *_by_recommender(segment["metrics"])
    for name, differences in result["differences"].items():
        yield (
            f"{name} less each baseline, as 95% paired bootstrap intervals",
            ["", *differences],
            [
                [metric, *(_interval(metric, each[metric]) for each in differences.values())]
                for metric in metrics
            ],
        )
    beam = result["beam"]
    yield (
        f"Share of the exhaustive top {beam['k']} that a beam of {beam['width']} keeps",
        ["Level", "Nodes", "Recall"],
        [
            [str(level["level"] + 1), f"{level['nodes']:,}", f"{level['recall']:.3f}"]
            for level in beam["levels"]
        ],
    )


def _by_recommender(figures: dict[str, dict[str, float]]) -> tuple[list[str], list[list[str]]]:
    metrics = next(iter(figures.values()))
    rows = [[metric, *(_number(metric, each[metric]) for each in figures.values())] for metric in metrics]
    return ["", *figures], rows


def _number(metric: str, value: float, sign: str = "") -> str:
    return f"{value:{sign}.{1 if metric.startswith('popularity') else 4}f}"


def _interval(metric: str, difference: dict[str, float]) -> str:
    return f"{_number(metric, difference['low'], '+')} to {_number(metric, difference['high'], '+')}"
