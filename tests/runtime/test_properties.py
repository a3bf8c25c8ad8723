"""What is built on first use, when many threads want it at once."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import run_python

from croupier.runtime.properties import cached_property


class Holder:
    def __init__(self, make):
        self.make = make

    @cached_property
    def value(self):
        return self.make()


def test_threads_share_one_value():
    made = []

    def make():
        made.append(own := object())
        time.sleep(0.05)
        return own

    holder = Holder(make)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda _: holder.value, range(8))) == made * 8


def test_objects_do_not_wait_for_each_other():
    barrier = threading.Barrier(2, timeout=30)
    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(lambda _: Holder(barrier.wait).value, range(2))) == {0, 1}


def test_a_failure_is_not_kept():
    holder = Holder([].pop)
    with pytest.raises(IndexError):
        holder.value  # noqa: B018
    holder.make = [3].pop
    assert holder.value == holder.value == 3


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_does_not_wait_for_a_thread_of_its_parent():
    run_python("""
        import os, signal, threading
        from croupier.runtime.properties import cached_property

        parent, begun, forked = os.getpid(), threading.Event(), threading.Event()

        class Holder:
            @cached_property
            def pid(self):
                begun.set()
                if os.getpid() == parent:
                    forked.wait()
                return os.getpid()

        holder = Holder()
        threading.Thread(target=lambda: holder.pid).start()
        begun.wait()
        if not (child := os.fork()):
            signal.alarm(30)
            os._exit(holder.pid != os.getpid())
        forked.set()
        assert os.waitpid(child, 0)[1] == 0 and holder.pid == parent
    """)


def test_a_folds_table_outlives_the_threads_that_read_it():
    run_python("""
        import numpy as np, croupier

        croupier.set_num_threads(8)
        y = np.arange(6_000_000) % 10  # The system takes a table this large back when it is freed.
        for train, valid in croupier.kfolds(y, shuffle=True, seed=0, stratify=y):
            assert np.array_equal(np.sort(np.concatenate([train.indices, valid.indices])), np.arange(len(y)))
    """)
