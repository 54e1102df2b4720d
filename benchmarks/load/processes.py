"""What a server's processes use."""

import re
import time
from pathlib import Path

import psutil


def of(http):
    server = psutil.Process(http.process.pid)
    return [server, *server.children(recursive=True)]


def cpu_seconds(http):
    return sum(sum(each.cpu_times()[:2]) for each in of(http))


def has_settled(http):
    before = cpu_seconds(http)
    time.sleep(3)
    return cpu_seconds(http) - before < 0.3


def own_megabytes(pid):
    """Its share of the memory that is no file's, and its page tables. A machine holds a file's pages once."""
    text = "".join(Path(f"/proc/{pid}/{name}").read_text() for name in ("smaps_rollup", "status"))
    return sum(map(int, re.findall(r"(?:Pss_Anon|VmPTE):\s+(\d+)", text))) * 1024 / 1e6


def megabytes(http):
    return sum(own_megabytes(each.pid) for each in of(http))
