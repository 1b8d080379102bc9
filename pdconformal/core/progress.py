"""The progress bar of one call: on stderr in a terminal, and as a passing line in a notebook."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

QUIET_SECONDS = 2.0

_viewer: ContextVar[Callable[[str], None] | None] = ContextVar("viewer", default=None)


class Progress:
    """How far a call has got. `show` is True, False, or None for a bar after two seconds."""

    def __init__(self, show: bool | None) -> None:
        self.show, self.started = show, time.monotonic()
        self.done = self.total = 0
        self.bar: Any = None

    def expect(self, steps: int) -> None:
        """Make room for this many more steps, unless there is room already."""
        self.total = max(self.total, self.done + steps)

    def advance(self, steps: int = 1) -> None:
        self.expect(steps)
        self.done += steps
        if self.bar is not None:
            self.bar.total = self.total
            self.bar.update(steps)
        elif self.show or (self.show is None and self._is_slow()):
            self.bar = _bar(self.done, self.total)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()

    def _is_slow(self) -> bool:
        return self.done < self.total and time.monotonic() - self.started > QUIET_SECONDS


@contextmanager
def progress_shown_by(viewer: Callable[[str], None]) -> Iterator[None]:
    """Give each state of this thread's bars to `viewer`, as text. A finished bar is ""."""
    token = _viewer.set(viewer)
    try:
        yield
    finally:
        _viewer.reset(token)


def _bar(done: int, total: int) -> Any:
    from tqdm import tqdm

    viewer = _viewer.get() or _notebook_line()
    place = {"file": _Line(viewer), "ncols": 80, "position": 0, "ascii": False} if viewer else {}
    return tqdm(desc="pdconformal", total=total, initial=done, unit="step", leave=False, **place)


class _Line:
    """The file that tqdm writes to. It redraws the whole line each time, and blanks it at last."""

    def __init__(self, viewer: Callable[[str], None]) -> None:
        self.viewer = viewer

    def write(self, text: str) -> None:
        if text.strip("\r"):
            self.viewer(text.strip())

    def flush(self) -> None:
        pass


def _notebook_line() -> Callable[[str], None] | None:
    """An output that is rewritten in place. tqdm's widget would be saved as a broken one."""
    ipython = sys.modules.get("IPython")
    if ipython is None or not hasattr(ipython.get_ipython(), "kernel"):
        return None
    handle = ipython.display.display({"text/plain": ""}, raw=True, display_id=True)
    return lambda text: handle.update({"text/plain": text}, raw=True)
