import multiprocessing
import signal
import sys
import warnings
import zlib

import numpy as np
import optional
import pytest

import croupier

# A shell has background jobs ignore these, and the processes that tests interrupt would inherit that.
for name, handler in (("SIGINT", signal.default_int_handler), ("SIGQUIT", signal.SIG_DFL)):
    if hasattr(signal, name):
        signal.signal(getattr(signal, name), handler)


@pytest.fixture(autouse=True)
def seeded(request):
    """Give each test the same random inputs, whichever tests its worker ran before it."""
    seed = zlib.crc32(request.node.name.encode())
    for module in (request.module, sys.modules.get("gpu_checks")):
        if hasattr(module, "rng"):
            module.rng.bit_generator.state = np.random.PCG64(seed).state
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)


@pytest.fixture(params=[1, 3])
def threads(request):
    """Run a test on one thread and on several."""
    croupier.set_num_threads(request.param)
    yield request.param
    croupier.set_num_threads(None)


@pytest.fixture
def forking():
    """Fork workers, which is quick and lets them run closures."""
    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("fork", force=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*multi-threaded, use of fork", DeprecationWarning)
        yield
    multiprocessing.set_start_method(before, force=True)


def pytest_runtest_setup(item):
    if lacked := optional.lacked_by(item.function):
        pytest.skip(f"needs {lacked[0]}")
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA card")
