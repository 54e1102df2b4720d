"""Checks the manual's commands that are not run here, against the parser or the file that they depend on.

They install, or need Docker, a GPU, a cluster, a broker, outside data or many minutes. A program with no
check fails. test_examples.py runs all the other commands.
"""

import json
import re
import shlex
import subprocess
import sys
import tomllib
from argparse import ArgumentParser
from importlib.util import find_spec

import pytest
import yaml
from torch.distributed.run import get_args_parser as torchrun_parser
from typer.main import get_command

from matchtree.cli.main import app
from matchtree_core.schema.events import Event
from matchtree_core.schema.settings import Settings
from tests.support.manual import PAGES, ROOT, Command, commands, commands_of

OUTSIDE_VARIABLES = {"OMP_NUM_THREADS", "AWS_ENDPOINT_URL"}
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]

PARSE_BENCHMARKS = """
import argparse, json, runpy, sys
from unittest.mock import MagicMock

class Parsed(Exception): ...

def parse_and_stop(parser, parse=argparse.ArgumentParser.parse_args):
    parse(parser)
    raise Parsed

argparse.ArgumentParser.parse_args = parse_and_stop
# The `bench` extra need not be installed.
for name in "faiss implicit.als implicit.nearest_neighbours matplotlib.figure matplotlib.ticker".split():
    sys.modules[name] = MagicMock()
for line in sys.stdin:
    sys.argv = json.loads(line)
    try:
        runpy.run_module(sys.argv[0], run_name="__main__")
    except Parsed:
        print(json.dumps(None), flush=True)
    except BaseException as error:
        print(json.dumps(repr(error)), flush=True)
"""


@pytest.fixture(scope="module")
def parse_benchmark():
    """Gives what a benchmark's own parser holds against some words. One process imports for all."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", PARSE_BENCHMARKS], cwd=ROOT, **pipes) as process:

        def parse(words):
            print(json.dumps(words), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield parse


def parsed(words, *flags, lists=(), switches=()):
    """Only the flags that are named here may be used."""
    parser = ArgumentParser(allow_abbrev=False)
    parser.add_argument("words", nargs="*")
    for names, action in ((flags, "store"), (lists, "append"), (switches, "store_true")):
        for name in names:
            parser.add_argument(name, action=action)
    return parser.parse_intermixed_args(words)


class Checks:
    """A method for each program, which takes its arguments."""

    def __init__(self, parse_benchmark):
        self._parse_benchmark = parse_benchmark

    def matchtree(self, words):
        command = get_command(app)
        while words and hasattr(command, "commands"):
            command, words = command.commands[words[0]], words[1:]
        command.make_context("matchtree", list(words))

    def torchrun(self, words):
        given = torchrun_parser().parse_args(words)
        assert given.module and given.training_script == "matchtree"
        self.matchtree(given.training_script_args)

    def python(self, words):
        flag, module, *arguments = (word.strip("[]") for word in words if word != "...]")
        spec = find_spec(module)
        assert flag == "-m" and spec
        spec = find_spec(f"{module}.__main__") if spec.submodule_search_locations else spec
        source = spec.loader.get_source(spec.name)
        assert '__name__ == "__main__"' in source
        if "parse_args()" in source:
            assert self._parse_benchmark([module, *arguments]) is None
        else:
            assert not arguments

    def pytest(self, words):
        assert all((ROOT / path).exists() for path in parsed(words, "-k").words)

    def make(self, words):
        subprocess.run(["make", "--dry-run", *words], cwd=ROOT, check=True, stdout=subprocess.DEVNULL)

    def pip(self, words):
        given = parsed(words, "--constraint", switches=["--editable"])
        verb, wanted = given.words
        name, extras = re.fullmatch(r"([\w.-]+)(?:\[(.*)\])?", wanted).groups("")
        assert verb == "install" and (ROOT / (given.constraint or ".")).exists()
        if name == ".":
            assert set(extras.split(",")) <= {"", *PROJECT["optional-dependencies"]}
        else:
            assert any(each.startswith(f"{name}>") for each in PROJECT["dependencies"])

    def docker(self, words):
        given = parsed(
            words, "--tag", "--profile", lists=["-f"], switches=["--no-deps", "--volumes", "--build"]
        )
        match given.words:
            case ["compose", "up" | "down", *names]:
                assert set(names) <= SERVICES.keys() and all((ROOT / each).exists() for each in given.f or ())
                profiles = [name for each in SERVICES.values() for name in each.get("profiles", ())]
                assert given.profile in (None, *profiles)
            case ["build", folder]:
                assert (ROOT / folder / "Dockerfile").exists() and given.tag.endswith(
                    f":{PROJECT['version']}"
                )
            case _:
                assert given.words[0] == "push" and given.words[1].endswith(f":{PROJECT['version']}")

    def helm(self, words):
        """The same values are rendered, which needs no cluster."""
        assert words[0] == "install"
        return subprocess.check_output(["helm", "template", *words[1:]], cwd=ROOT, text=True)

    def kubectl(self, words):
        """What it makes or names must be what the page's release of the chart has."""
        [install] = [each.words for each in commands_of("docs/kubernetes.md") if each.words[0] == "helm"]
        rendered, given = self.helm(install[1:]), parsed(words, "--from", "--from-env-file")
        if given.words[:3] == ["create", "secret", "generic"]:
            assert re.search(rf"secretRef:\W+name: \W?{given.words[3]}\b", rendered)
        else:
            made = [each for each in yaml.safe_load_all(rendered) if each]
            assert given.words[:2] == ["create", "job"]
            assert vars(given)["from"] in [f"{e['kind'].lower()}/{e['metadata']['name']}" for e in made]

    def kcat(self, words):
        given = parsed(words, "-b", "-t", switches=["-P"])
        assert any(port.startswith(f"{given.b}:") for port in SERVICES["kafka"]["ports"])
        assert any(re.search(rf"(?i)kafka.topics\W+{given.t}\b", str(each)) for each in SERVICES.values())

    def echo(self, words):
        Event(**json.loads(*words))

    def cp(self, words):
        assert (ROOT / parsed(words, switches=["-r"]).words[0]).exists()


# They depend on nothing of matchtree's but their variables.
PLAIN = (["export"], ["cd"], [".", ".venv/bin/activate"], ["git", "worktree", "add"])


def check(command, checks):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in command.variables.items():
            assert (
                name in OUTSIDE_VARIABLES or name.removeprefix("MATCHTREE_").lower() in Settings.model_fields
            )
            patch.setenv(name, value)
        Settings()
    if not any(command.words[: len(start)] == start for start in PLAIN):
        program = command.words[0].removeprefix(".venv/bin/")
        assert hasattr(checks, program), f"Nothing runs or checks {program}."
        getattr(checks, program)(command.words[1:])


def in_sentences(page):
    """test_docs.py checks those of `matchtree`, which are often only named there."""
    pattern = r"`((?:\.venv/bin/)?(?:python -m|make|pip|pytest|docker) [^`\n]+)`"
    return [Command(shlex.split(text), {}) for text in re.findall(pattern, (ROOT / page).read_text())]


@pytest.mark.parametrize(
    "command",
    [
        pytest.param(command, id=f"{page}: {' '.join([*command.variables, *command.words[:3]])}")
        for page in PAGES
        for command in [*commands_of(page), *in_sentences(page)]
        if not command.runs_in_a_test
    ],
)
def test_a_command_that_is_not_run_is_checked(command, parse_benchmark):
    check(command, Checks(parse_benchmark))


@pytest.mark.parametrize(
    "line",
    [
        "terraform apply",
        "export MATCHTREE_DATA_FOLDER=data",
        "MATCHTREE_DEVICE=abacus matchtree train",
        "torchrun --nproc-per-node 2 -m matchtree train --no-such-flag",
        "python -m benchmarks.served no-such-protocol data",
        "python -m benchmarks.freshness --no-such-flag",
        "make nothing",
        "pip install '.[nothing]'",
        "docker compose up nothing",
        "helm install shop deploy/helm/matchtree --set nothing=1",
        "kubectl create job first --from cronjob/nothing",
    ],
)
def test_a_wrong_command_fails_its_check(line, parse_benchmark):
    [command] = commands("sh", line)
    with pytest.raises((Exception, SystemExit)):
        check(command, Checks(parse_benchmark))
