"""Keeping signals from ending a process in the middle of work that would then lose data or leave files behind.

Only the main thread can handle signals, so on any other these do nothing.
"""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any


def _numbers(*names: str) -> list[int]:
    return [getattr(signal, name) for name in names if hasattr(signal, name)]


_ENDING = _numbers("SIGTERM", "SIGHUP", "SIGQUIT")
_RAISING = _numbers("SIGINT", "SIGALRM", "SIGUSR1", "SIGUSR2")  # A handler that Python runs for one of these may raise.


@contextlib.contextmanager
def _intercepted(numbers: list[int], react: Callable[[int], None]) -> Iterator[None]:
    """Call `react` in place of each signal's handler, and afterwards send again the signals that came."""
    received: dict[int, None] = {}

    def handle(number: int, frame: Any) -> None:
        received[number] = None
        react(number)

    def resend() -> None:
        for number in sorted(received, key=signal.SIGINT.__eq__):  # Ctrl-C raises, which would keep the others back.
            signal.raise_signal(number)

    on_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handle) for number in numbers if on_main}
    try:
        yield
    finally:
        with contextlib.ExitStack() as steps:  # Each step is taken, last first, even if a handler raises.
            steps.callback(resend)
            for number, handler in previous.items():
                steps.callback(signal.signal, number, handler)


def signals_deferred() -> contextlib.AbstractContextManager[None]:
    """Hold back Ctrl-C, and requests to end, until the block is over."""
    handlers = {number: signal.getsignal(number) for number in _ENDING + _RAISING}
    numbers = [n for n, own in handlers.items() if callable(own) or (own is signal.SIG_DFL and n in _ENDING)]
    return _intercepted(numbers, lambda number: None)


class _Ended(SystemExit):
    """A signal has asked the process to end."""


@contextlib.contextmanager
def clean_exit_on_signals() -> Iterator[None]:
    """Let a signal that would end the process first unwind the block, so that its clean-up runs."""
    numbers, report = [n for n in _ENDING if signal.getsignal(n) is signal.SIG_DFL], sys.unraisablehook

    def unwind(number: int) -> None:
        sys.unraisablehook = send_again
        raise _Ended(128 + number)

    def send_again(lost: Any) -> None:
        """Python drops an exception that is raised inside a finalizer, and the block would then go on."""
        if lost.exc_type is _Ended:
            threading.Timer(0.05, os.kill, (os.getpid(), lost.exc_value.code - 128)).start()
        else:
            report(lost)

    with _intercepted(numbers, unwind):
        yield
