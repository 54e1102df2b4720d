"""Time against overlap for every series of searches, with all sides timed in turns."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

LOWEST, HIGHEST = 0.8, 0.995
"""The overlaps between which a series is timed."""
TARGETS = (0.95, 0.99)
FIRST_ROUNDS, FINAL_ROUNDS = 2, 11
SECONDS_A_TURN = 0.015
FINALISTS = 3
"""Of each side and target, the series that are timed again for the table."""
SLOWEST_MS = 5
PATIENCE = 4
"""Settings in a row that may gain nothing."""


@dataclass
class Point:
    setting: str
    search: Callable
    overlap: float
    turns: list[float] = field(default_factory=list)

    @property
    def ms(self):
        return float(np.median(self.turns))


def curve(series, users, exact):
    """Ends where it reaches HIGHEST, gains no more, or has become far too slow."""
    points = []
    for setting, search in series.items():
        started = time.thread_time()
        lists = [search(user) for user in users]
        ms = 1000 * (time.thread_time() - started) / len(users)
        overlap = np.mean(
            [len({*found.tolist()} & {*top.tolist()}) for found, top in zip(lists, exact, strict=True)]
        )
        points.append(Point(setting, search, overlap / exact.shape[1]))
        stalled = len(points) > PATIENCE and points[-1].overlap < points[-1 - PATIENCE].overlap + 0.001
        if points[-1].overlap >= HIGHEST or stalled or ms > SLOWEST_MS:
            break
    return [
        point
        for point, after in zip(points, [*points[1:], None], strict=True)
        if not after or after.overlap > LOWEST
    ]


def time_in_turns(curves, users, rounds, rng):
    """In CPU time. A turn asks no user twice, so a large index is met out of the cache."""
    points = [point for each in curves for point in each]
    for point in points:
        point.turns.clear()
    for _ in range(rounds):
        for place in rng.permutation(len(points)):
            point, asked = points[place], 0
            some = np.array_split(users[rng.permutation(len(users))], 30)
            started = time.thread_time()
            while some and time.thread_time() - started < SECONDS_A_TURN:
                for user in some.pop():
                    point.search(user)
                    asked += 1
            point.turns.append(1000 * (time.thread_time() - started) / asked)


def fastest(curves, overlap):
    """The least time for this overlap or more: of a setting, or on the line from the one before it."""
    reached = [(each.ms, each.setting) for points in curves for each in points if each.overlap >= overlap]
    reached += [
        (np.interp(overlap, [low.overlap, high.overlap], [low.ms, high.ms]), high.setting)
        for points in curves
        for low, high in pairwise(points)
        if low.overlap < overlap <= high.overlap
    ]
    return min(reached, default=(np.inf, "never reaches it"))


def finalists(curves):
    """The series that are fastest at some target."""
    places = range(len(curves))
    orders = (sorted(places, key=lambda place: fastest([curves[place]], target)[0]) for target in TARGETS)
    return [curves[place] for place in sorted({place for order in orders for place in order[:FINALISTS]})]
