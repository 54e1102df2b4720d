"""Every benchmark imports, and takes the arguments that the manual gives it. None is run."""

import json
import shlex
import subprocess
import sys
from importlib import import_module
from unittest.mock import MagicMock

import pytest

from tests.support.manual import PAGES, ROOT, commands_of, in_sentences
from tests.support.servers import run_command

NAMES = sorted(path.stem for path in (ROOT / "benchmarks").glob("[!_]*.py"))
WRONG = ["nothing", "served nothing data", "filters --nothing", "drills nothing"]
OPTIONAL = "faiss implicit.als implicit.nearest_neighbours matplotlib.figure matplotlib.ticker tantivy"
OPTIONAL += " lightfm lenskit.als lenskit.data lenskit.knn lenskit.training"
OPTIONAL += " rabitqlib scann pytorch_lightning rectools.dataset rectools.models"


def in_the_manual():
    """The words after `python -m benchmarks`, where they name one."""
    commands = [each.words for page in PAGES for each in [*commands_of(page), *in_sentences(page)]]
    ours = [words[3:] for words in commands if words[1:3] == ["-m", "benchmarks"]]
    return [words for words in ours if words and words[0] != "NAME"]


@pytest.fixture(scope="module")
def errors():
    """In a process of its own, since the benchmarks import the tests and may lack the `bench` extra."""
    lines = [*map(shlex.join, in_the_manual()), *WRONG]
    done = run_command(None, *lines, module=__name__)
    assert done.returncode == 0, done.stderr
    return dict(zip(lines, json.loads(done.stdout), strict=True))


def test_every_benchmark_is_listed_and_has_a_command_in_the_manual():
    listing = subprocess.check_output([sys.executable, "-m", "benchmarks"], cwd=ROOT, text=True)
    assert [line.split()[0] for line in listing.splitlines()[2:]] == NAMES
    assert sorted({words[0] for words in in_the_manual()}) == NAMES


@pytest.mark.parametrize("words", in_the_manual(), ids=" ".join)
def test_a_command_in_the_manual_starts_its_benchmark(words, errors):
    assert errors[shlex.join(words)] is None


@pytest.mark.parametrize("line", WRONG)
def test_a_wrong_command_does_not(line, errors):
    assert "nothing" in errors[line]


def error_in(line):
    """Gives what stops a benchmark from starting with these words, if anything."""
    name, *arguments = shlex.split(line)
    try:
        import_module("benchmarks.__main__").command_of(name).make_context(name, arguments)
    except Exception as error:
        return repr(error)
    return None


if __name__ == "__main__":
    sys.modules.update({name: MagicMock() for name in OPTIONAL.split()})
    print(json.dumps([error_in(line) for line in sys.argv[1:]]))
