"""The process's one pool of threads, and the tasks and queues through which work reaches it."""

import atexit
import ctypes
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from queue import Empty, SimpleQueue
from typing import Any

# A thread that is inside native code when the interpreter shuts down can abort the process, so exit waits for
# running tasks while they compute. It does not wait long for one that is blocked, which may be for ever.
_EXIT_GRACE_SECONDS, _MOST_EXIT_SECONDS = 0.5, 120
# A lock that a thread holds inside a library during a fork is never released in the child, so forks wait too.
_FORK_GRACE_SECONDS = 5.0
# In a free-threaded Python, what a thread has made is freed only when that thread runs or ends. So idle ones end.
_IDLE_SECONDS = 0.002 if "t" in getattr(sys, "abiflags", "") else None


class _Pool:
    """The pool starts a thread whenever all are busy. The task queues bound how many can be."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.queue: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.threads = 0
        self.busy = 0
        self.closing = False

    def start(self, drain: Callable[[], None]) -> None:
        """Run `drain` on a thread. The caller holds the lock, and `drain` lowers `busy` when it ends."""
        if self.busy == self.threads:
            threading.Thread(target=self._serve, name=f"croupier-{self.threads}", daemon=True).start()
            self.threads += 1
        self.busy += 1
        self.queue.put(drain)

    def _serve(self) -> None:
        while True:
            try:
                self.queue.get(timeout=_IDLE_SECONDS)()
            except Empty:
                with self.lock:
                    if self.busy < self.threads:
                        self.threads -= 1
                        return


_pool = _Pool()


class Task[T]:
    """A task is a call that runs once, on whichever thread claims it first."""

    __slots__ = ("_call", "_claim", "_error", "_pool", "_running", "_value", "done")

    def __init__(self, call: Callable[[], T]) -> None:
        self._call: Any = call
        self._error: BaseException | None = None
        self._arm()

    def _arm(self) -> None:
        self._pool = _pool
        self._claim = threading.Lock()
        self._running = threading.Lock()
        self._running.acquire()
        self.done = False

    def run(self, catch: type[BaseException] = Exception) -> bool:
        """Make the call, unless another thread has claimed it. By default Ctrl-C is not held back for `result`."""
        if not self._claim.acquire(False):
            return False
        try:
            self._value: T = self._call()
        except BaseException as error:
            self._error = error
            if not isinstance(error, catch):
                raise
        finally:
            self._finish()
        return True

    def cancel(self) -> None:
        """Make sure that the call does not start, if it has not yet."""
        if self._claim.acquire(False):
            self._error = RuntimeError("This work was cancelled.")
            self._finish()

    def _finish(self) -> None:
        self._call = None
        self.done = True
        self._running.release()

    def wait(self) -> None:
        if self.done:
            return
        if self._pool is not _pool or _pool.closing:  # No thread will get to it: they stayed in the parent, or quit.
            if self._pool is not _pool:
                self._arm()
            self.run()
        with self._running:
            pass

    def result(self) -> T:
        """Wait for the call, then return its value or raise its error."""
        self.wait()
        if self._error is not None:
            raise self._error
        return self._value


class TaskQueue:
    """A task queue has the pool start its tasks in order, at most `width` at a time."""

    def __init__(self, width: int) -> None:
        self.width = width
        self._pool: _Pool | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return TaskQueue, (self.width,)

    def submit[T](self, call: Callable[[], T]) -> Task[T]:
        task = Task(call)
        with _pool.lock:
            if self._pool is not _pool:  # First use, in this process.
                self._pool, self._open = _pool, 0
                self._tasks: deque[Task[Any]] = deque()
            while self._tasks and self._tasks[0].done:
                self._tasks.popleft()
            self._tasks.append(task)
            if self._open < self.width and not _pool.closing:
                _pool.start(self._drain)
                self._open += 1
        return task

    def _drain(self) -> None:
        while True:
            with _pool.lock:
                if not self._tasks or _pool.closing:
                    self._open -= 1
                    _pool.busy -= 1
                    return
                task = self._tasks.popleft()
            task.run(BaseException)
            del task


class SharedIterator[T]:
    """This gives each item to just one of the threads that iterate over it. Built-in ones need the GIL for that."""

    def __init__(self, items: Iterable[T]) -> None:
        self._items = deque(items)

    def __iter__(self) -> SharedIterator[T]:
        return self

    def __next__(self) -> T:
        try:
            return self._items.popleft()
        except IndexError:
            raise StopIteration from None


def await_frees() -> None:
    """In a free-threaded Python, give idle threads the time to free what others have just let go."""
    if _IDLE_SECONDS:
        time.sleep(5 * _IDLE_SECONDS)


def is_closing() -> bool:
    """Return whether the process is exiting. A long task should then end early."""
    return _pool.closing


def _await_idle(seconds: float = _FORK_GRACE_SECONDS, pause: float = 0.002) -> None:
    """Wait, for a while at most, until no other thread of the pool is at work."""
    own, deadline = threading.current_thread().name.startswith("croupier-"), time.monotonic() + seconds
    while _pool.busy > own and time.monotonic() < deadline:
        time.sleep(pause)


def _replace_pool() -> None:
    global _pool
    _pool = _Pool()


@atexit.register
def _close() -> None:
    _pool.closing = True
    _await_idle(_EXIT_GRACE_SECONDS)
    for thread in threading.enumerate() if _pool.busy else ():
        if thread.name.startswith("croupier-"):  # Its task ends as soon as it is back in Python.
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit))
    deadline, computing = time.monotonic() + _MOST_EXIT_SECONDS, True
    while _pool.busy and computing and time.monotonic() < deadline:
        work = time.process_time()
        _await_idle(_EXIT_GRACE_SECONDS, pause=0.05)
        computing = time.process_time() - work > _EXIT_GRACE_SECONDS / 50


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_await_idle, after_in_child=_replace_pool)
