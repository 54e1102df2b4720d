"""Why uvicorn is held below its next minor version.

It has no public way to limit a request's head with its fast parser, to give its workers a socket that
is already bound, or to fork them. So `http/protocol.py` and `http/server.py` use parts that any minor release
may change. To move the pin, make these tests and `test_limits.py` pass on the new version.
"""

import inspect
import tomllib
from pathlib import Path

import uvicorn
from packaging.requirements import Requirement
from packaging.version import Version
from uvicorn._subprocess import get_subprocess
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.supervisors import Multiprocess

from matchtree_core.http.protocol import BoundedHttp


def test_only_the_tested_minor_version_may_be_installed():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    (allowed,) = (
        each.specifier for each in map(Requirement, project["dependencies"]) if each.name == "uvicorn"
    )
    tested = Version(uvicorn.__version__)
    assert tested in allowed
    assert f"{tested.major}.{tested.minor + 1}" not in allowed
    assert f"{tested.major}.{tested.minor - 1}.99" not in allowed


def test_the_methods_that_we_override_are_still_uvicorns():
    overridden = [name for name, each in vars(BoundedHttp).items() if callable(each) and name[0] != "_"]
    assert "data_received" in overridden
    for name in overridden:
        ours, theirs = (inspect.signature(getattr(kind, name)) for kind in (BoundedHttp, HttpToolsProtocol))
        assert list(ours.parameters) == list(theirs.parameters), name


def test_the_supervisor_still_takes_our_sockets():
    assert list(inspect.signature(Multiprocess).parameters) == ["config", "sockets"]


def test_workers_still_start_from_the_context_that_we_replace():
    assert "spawn.Process(" in inspect.getsource(get_subprocess)
