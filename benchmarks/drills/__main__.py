"""Run the drills, and print one JSON line of figures for each."""

import argparse
import json
import sys
import time
import traceback
from importlib import import_module

from benchmarks.drills import NAMES


def run_drill(name, short):
    started = time.monotonic()
    try:
        outcome = {"passed": True, **import_module(f"benchmarks.drills.{name}").run(short=short)}
    except AssertionError as error:
        traceback.print_exc()
        outcome = {"passed": False, "reason": str(error)}
    print(json.dumps({"drill": name, **outcome, "drill_s": round(time.monotonic() - started)}), flush=True)
    return outcome["passed"]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.drills", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(NAMES)}; all by default")
    parser.add_argument("--short", action="store_true", help="the small forms that the tests run")
    arguments = parser.parse_args()
    if unknown := sorted(set(arguments.names) - set(NAMES)):
        parser.error(f"no drill is named {', '.join(unknown)}")
    passed = [run_drill(name, arguments.short) for name in arguments.names or NAMES]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
