"""Noticing Ctrl-C, and finishing a step that must not be cut short before a signal takes effect."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


class CtrlC:
    """A handler that interrupts as Python's own does, and remembers that it did."""

    pressed = False

    def __call__(self, *_: object) -> None:
        self.pressed = True
        raise KeyboardInterrupt


@contextmanager
def noticing_ctrl_c() -> Iterator[CtrlC]:
    """A search answers Ctrl-C with what it has so far. This tells that from a finished answer."""
    ctrl_c = CtrlC()
    is_main = threading.current_thread() is threading.main_thread()
    takes_over = is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if takes_over:
        signal.signal(signal.SIGINT, ctrl_c)
    try:
        yield ctrl_c
    finally:
        if takes_over:
            signal.signal(signal.SIGINT, signal.default_int_handler)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Ctrl-C or a plain `kill` takes effect when the block ends. A second one does so at once."""
    with ExitStack() as stack:
        # Python runs handlers in the main thread only, so no other thread is ever interrupted.
        if threading.current_thread() is threading.main_thread():
            stack.enter_context(_held(signal.SIGTERM))
            stack.enter_context(_held(signal.SIGINT))
        yield


@contextmanager
def _held(number: signal.Signals) -> Iterator[None]:
    usual, arrived = signal.getsignal(number), False

    def hold(*_: object) -> None:
        nonlocal arrived
        arrived = True
        signal.signal(number, usual)

    # A handler that was not set from Python could not be put back.
    if usual is None:
        yield
        return
    signal.signal(number, hold)
    try:
        yield
    finally:
        if signal.getsignal(number) is hold:
            signal.signal(number, usual)
        if arrived:
            signal.raise_signal(number)
