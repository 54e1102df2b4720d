"""The drills at full size: real processes under kills, outages, swaps, bad models and bad input.

NAMES are modules of tests/drills, and all of them by default. Each prints one JSON line of figures, and the
command fails if any drill does. `--short` runs the forms that the tests use.
"""

import json
import sys
import time
import traceback
from typing import Annotated

import typer

from tests.drills import bounds, durability, gate, limits, outages, swaps

DRILLS = {
    "durability": durability,
    "outages": outages,
    "bounds": bounds,
    "swaps": swaps,
    "gate": gate,
    "limits": limits,
}


def passes(name, short):
    began = time.monotonic()
    try:
        outcome = {"passed": True, **DRILLS[name].run(short=short)}
    except AssertionError as error:
        traceback.print_exc()
        outcome = {"passed": False, "reason": str(error)}
    print(json.dumps({"drill": name, **outcome, "drill_s": round(time.monotonic() - began)}), flush=True)
    return outcome["passed"]


def known(names):
    if unknown := set(names or ()) - DRILLS.keys():
        raise typer.BadParameter(f"{', '.join(sorted(unknown))} is not among {', '.join(DRILLS)}.")
    return names


def main(names: Annotated[list[str] | None, typer.Argument(callback=known)] = None, short: bool = False):
    results = [passes(name, short) for name in names or DRILLS]
    sys.exit(0 if all(results) else 1)
