"""Starting real ranks, over gloo on 127.0.0.1."""

import os
import socket
import subprocess
import sys

from helpers import ROOT


def torchrun(ranks, script, *arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1"]
    command += [f"--master-port={port}", "--local-addr=127.0.0.1", script, *arguments]
    paths = os.pathsep.join(str(ROOT / folder) for folder in ("src", "examples"))
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": paths}
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)
