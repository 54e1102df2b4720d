import re
from pathlib import Path


def peak_megabytes():
    """Of this process. `ru_maxrss` would not do, as it starts at the parent's peak."""
    return int(re.search(r"VmHWM:\s+(\d+) kB", Path("/proc/self/status").read_text())[1]) // 1024
