"""What many tests share."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"


def run_python(code, *, timeout=120, **environment):
    """Run a script in a new process, and return what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


def through_json(state):
    return json.loads(json.dumps(state))


def ids(batch):
    """The row numbers in a batch, as a list."""
    return np.asarray(batch["id"] if isinstance(batch, dict) else batch).tolist()


def deal(loader):
    """One pass, as lists of row numbers."""
    return [ids(batch) for batch in loader]


def flat(batches):
    return [row for batch in batches for row in batch]


def check_resume_from_every_step(make_loader, epochs=2, read=ids):
    """A loader that is stopped after any step goes on just as one that never stopped."""
    loader = make_loader()
    states, batches = [loader.state_dict()], []
    for _ in range(epochs):
        for batch in loader:
            batches.append(read(batch))
            states.append(loader.state_dict())
    assert batches
    for step, state in enumerate(states):
        resumed = make_loader()
        resumed.load_state_dict(through_json(state))
        assert resumed.state_dict() == state
        rest = []
        for _ in range(resumed.epoch, epochs):
            for batch in resumed:
                rest.append(read(batch))
                assert resumed.state_dict() == states[step + len(rest)]
        assert rest == batches[step:], f"after step {step}"
