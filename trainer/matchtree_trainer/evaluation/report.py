from collections.abc import Iterator
from typing import Any

Table = tuple[str, list[str], list[list[str]]]
"""A title, headings and rows."""


def tables(result: dict[str, Any]) -> Iterator[Table]:
    figures = result["metrics"]
    metrics = list(next(iter(figures.values())))
    seen = "left out" if result["exclude_seen"] else "allowed"
    yield (
        f"Split {result['split']}: trained on {result['training_events']:,} events, "
        f"tested on {result['test_users']:,} users, seen items {seen}",
        ["", *figures],
        [[metric, *(_number(metric, each[metric]) for each in figures.values())] for metric in metrics],
    )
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


def _number(metric: str, value: float, sign: str = "") -> str:
    return f"{value:{sign}.{1 if metric.startswith('popularity') else 4}f}"


def _interval(metric: str, difference: dict[str, float]) -> str:
    return f"{_number(metric, difference['low'], '+')} to {_number(metric, difference['high'], '+')}"
