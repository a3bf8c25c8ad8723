"""Running a shuffle's tasks on an executor, so that none outlives the folder in which it works."""

import concurrent.futures
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any


def _stop_if_asked(flag: Path) -> None:
    if flag.exists() or not flag.parent.exists():
        raise RuntimeError(f"The shuffle has stopped, or this worker cannot see its folder {str(flag.parent)!r}.")


def _run(task: Callable[[Callable[[int], None], Any], Any], flag: Path, job: Any) -> Any:
    _stop_if_asked(flag)
    return task(lambda done: _stop_if_asked(flag), job)


class Tasks:
    """`Tasks` tracks the tasks given to an executor. Each takes a function to report its progress to, and a job."""

    def __init__(self, executor: concurrent.futures.Executor, folder: Path) -> None:
        self._executor, self._flag = executor, folder / "stop"
        self._futures: list[concurrent.futures.Future[Any]] = []

    def map(self, task: Callable[[Callable[[int], None], Any], Any], jobs: list[Any]) -> Iterator[Any]:
        first = len(self._futures)
        self._futures.extend(self._executor.submit(_run, task, self._flag, job) for job in jobs)
        return (future.result() for future in self._futures[first:])

    def close(self) -> None:
        """Ask the tasks that remain to stop, and wait for them. Dask would call one cancelled while it still ran."""
        if running := [future for future in self._futures if not future.done()]:
            try:
                self._flag.touch()
            finally:
                concurrent.futures.wait(running)
