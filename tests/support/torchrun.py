"""`torchrun` on loopback, as one machine or as several."""

import sys
from contextlib import ExitStack

from tests.support.redis_server import free_port
from tests.support.servers import environment, forked

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


def torchrun(machines, *words, processes=1, seconds=600):
    """Runs `words` with each machine's settings. Gives each one's exit status, and all that it printed."""
    flags = [f"--nproc-per-node={processes}", f"--nnodes={len(machines)}"]
    flags += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    with ExitStack() as stack:
        nodes = [
            stack.enter_context(
                forked(
                    [*flags, f"--node-rank={rank}", *words],
                    environment(settings) | (LOOPBACK if len(machines) > 1 else {}),
                    "torch.distributed.run",
                )
            )
            for rank, settings in enumerate(machines)
        ]
        return [(node.wait(seconds), node.output()) for node in nodes]
