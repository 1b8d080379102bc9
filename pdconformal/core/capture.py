"""Collecting the warnings of one thread's fits, and dropping what they print.

`warnings.catch_warnings` and `redirect_stdout` act on the whole process, and threads that overlap
leave them in place for good. The hooks here act only on a thread that asks, pass everything else
through, and are removed when the last such thread is done.
"""

from __future__ import annotations

import re
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from pdconformal.errors import ConformalWarning

_thread = threading.local()


class Caught(NamedTuple):
    category: type[Warning]
    message: str

    @property
    def text(self) -> str:
        """The message, with its category unless it is the package's own."""
        own = self.category is ConformalWarning
        return self.message if own else f"{self.category.__name__}: {self.message}"

    @property
    def kind(self) -> str:
        """The text without its numbers, which differ from fit to fit."""
        return re.sub(r"[-+.,\de]*\d( fits?)?", "#", self.text)


@contextmanager
def captured() -> Iterator[list[Caught]]:
    """Within this, the current thread's warnings go to the list and its printing nowhere."""
    outer, _thread.caught = _collector(), []
    _HOOKS.acquire()
    try:
        yield _thread.caught
    finally:
        _thread.caught = outer
        _HOOKS.release()


def _collector() -> list[Caught] | None:
    return getattr(_thread, "caught", None)


class _MatchesWhileCapturing(type):
    def __subclasscheck__(cls, subclass: type) -> bool:
        return _collector() is not None


class _AnyCapturedWarning(Warning, metaclass=_MatchesWhileCapturing):
    """A category for a filter that applies only in a capturing thread."""


class _Output:
    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        return len(text) if _collector() is not None else self.stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


class _Hooks:
    def __init__(self) -> None:
        self.lock, self.users = threading.Lock(), 0
        self.show = warnings.showwarning
        # Kept between uses: `print` holds no reference to the stream that it is writing to, so
        # freeing this while another thread prints would crash Python.
        self.output = _Output(sys.stdout)

    def acquire(self) -> None:
        with self.lock:
            self.users += 1
            warnings.simplefilter("always", _AnyCapturedWarning)
            if warnings.showwarning is not self:
                self.show, warnings.showwarning = warnings.showwarning, self
            if sys.stdout is not None and not isinstance(sys.stdout, _Output):
                if self.output.stream is not sys.stdout:
                    self.output = _Output(sys.stdout)
                sys.stdout = self.output

    def release(self) -> None:
        with self.lock:
            self.users -= 1
            if self.users:
                return
            filters: Any = warnings.filters
            with suppress(ValueError):  # a library may have reset the filters
                filters.remove(("always", None, _AnyCapturedWarning, None, 0))
            if warnings.showwarning is self:
                warnings.showwarning = self.show
            if isinstance(sys.stdout, _Output):
                sys.stdout = sys.stdout.stream

    def __call__(self, message: Any, category: type[Warning], *where: Any, **more: Any) -> None:
        caught = _collector()
        if caught is None:
            self.show(message, category, *where, **more)
        elif not issubclass(category, DeprecationWarning):  # those are for libraries' authors
            caught.append(Caught(category, " ".join(str(message).split())))


_HOOKS = _Hooks()
