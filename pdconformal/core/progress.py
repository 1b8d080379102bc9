"""The progress bar of one call: on stderr in a terminal, and as a passing line in a notebook."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

QUIET_SECONDS = 2.0

_viewer: ContextVar[Callable[[str], None] | None] = ContextVar("viewer", default=None)


@dataclass
class _Part:
    """A stretch of the bar."""

    start: float  # of the current step
    end: float
    left: int = 0  # steps, the current one included
    planned: int = 0  # those of them that nothing has expected yet

    def after(self, steps: int) -> float:
        if steps >= self.left:
            return self.end
        return self.start + (self.end - self.start) * steps / self.left


class Progress:
    """How far a call has got. `show` is True, False, or None for a bar after two seconds.

    Each step takes an equal share of what is left of the current `part`. So the bar's total never
    changes, and it never goes back, even where steps turn out to have steps of their own.
    """

    def __init__(self, show: bool | None) -> None:
        self.show, self.started = show, time.monotonic()
        self.total = 0  # the number that the bar counts to
        self.done = 0  # steps, of any part
        self.position = 0.0  # from 0 to 1
        self.bar: Any = None
        self._part = _Part(0.0, 1.0)

    def count_to(self, total: int) -> None:
        """Set the number that the bar counts to, unless it has one."""
        self.total = self.total or (100 if total == 1 else total)

    def plan(self, steps: int) -> None:
        """Make room for this many steps, which will be expected a few at a time."""
        more = max(0, steps - self._part.planned)
        self._add(more)
        self._part.planned += more

    def expect(self, steps: int) -> None:
        self.plan(steps)
        self._part.planned -= steps

    def _add(self, steps: int) -> None:
        self.count_to(steps)
        if not self._part.left:
            self._part.start = self.position
        self._part.left += steps

    @contextmanager
    def part(self, share: float = 1, steps: int = 0) -> Iterator[None]:
        """The steps within get this share of what is left of the current step, or of the call."""
        outer, room = self._part, self._part.after(1) - self.position
        self.count_to(1)
        self._part = _Part(self.position, self.position + share * room)
        self.plan(steps)
        try:
            yield
        finally:
            self._part = outer

    def advance(self, steps: int = 1) -> None:
        """Count steps that were expected, and show the bar once it is due."""
        if not steps:
            return
        part = self._part
        self.position = part.start = max(self.position, part.after(steps))
        part.left, self.done = max(0, part.left - steps), self.done + steps
        count = min(int(self.position * self.total + 1e-6), self.total - 1)
        if self.bar is not None:
            self.bar.update(count - self.bar.n)
        elif self.show or (self.show is None and self.position < 1 and self._is_slow()):
            self.bar = _bar(count, self.total)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.n = self.total
            self.bar.close()

    def _is_slow(self) -> bool:
        return time.monotonic() - self.started > QUIET_SECONDS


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
