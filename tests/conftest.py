import pytest

import croupier


@pytest.fixture(params=[1, 3])
def threads(request):
    """Run a test on one thread and on several."""
    croupier.set_num_threads(request.param)
    yield request.param
    croupier.set_num_threads(None)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA card")
