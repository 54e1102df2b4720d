"""The release that the `make_*` scripts record. docs/contributing.md says how to run them."""

import subprocess
import sys
from pathlib import Path

import matchtree

VERSION = "0.2.0"
COMMIT = "3422ea7"
FOLDER = Path(__file__).parent / VERSION


def require_released_code():
    """A record that later code wrote would prove nothing."""
    changed = ["git", "diff", "--quiet", COMMIT, "--", ":/*.py", ":/*.lua", ":(top,exclude)tests"]
    if subprocess.run(changed, cwd=Path(matchtree.__file__).parent, check=False).returncode:
        sys.exit(f"Run this in a checkout of commit {COMMIT}, with tests/released copied into it.")
