"""The package's one error and one warning, and the helpers that word them."""

from __future__ import annotations

import contextlib
import difflib
import inspect
import os
import warnings
from collections.abc import Iterable


class ConformalError(ValueError):
    """A call that cannot give a right answer. The message names the cause and the fix.

    Examples
    --------
    >>> import pdconformal as pc
    >>> try:
    ...     pc.datasets.load("engel").conformal.split("foodexp ~ income", alpha=90)
    ... except pc.ConformalError as error:
    ...     print(error)
    alpha=90 is not between 0 and 1. For 90% coverage, use alpha=0.1.
    """


class ConformalWarning(UserWarning):
    """The answer is right, but may not be what was meant.

    Examples
    --------
    >>> import warnings
    >>> import pdconformal as pc
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("ignore", pc.ConformalWarning)
    ...     few = pc.datasets.load("engel").head(5).conformal.full("foodexp ~ income")
    >>> float(few["upper"].min())
    inf
    """


def warn(message: str) -> None:
    """Issue a `ConformalWarning` that points at the user's line."""
    ours = (os.path.dirname(__file__) + os.sep, contextlib.__file__)
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(ours):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ConformalWarning, stacklevel=level)


def listing(values: Iterable[object], most: int = 6) -> str:
    """Show the first few values, and count the rest."""
    items = list(values)
    shown = ", ".join(repr(str(v)) if isinstance(v, str) else str(v) for v in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def suggestion(name: object, known: Iterable[object]) -> str:
    """Offer the nearest known name or, if none is near, list them."""
    names = list(known)
    folded = {str(k).casefold(): k for k in names}
    nearest = difflib.get_close_matches(str(name).casefold(), folded, n=1)
    if nearest:
        return f"Did you mean {listing([folded[nearest[0]]])}?"
    return f"Choose from {listing(names, most=15)}."


def in_words(error: Exception) -> str:
    """An error's message, after its type unless it is the package's own."""
    kind = "" if isinstance(error, ConformalError) else f"{type(error).__name__}: "
    return f"{kind}{error}".strip()


def counted(n: int, noun: str) -> str:
    """A count with its noun: "1 row", "2,000 rows"."""
    return f"1 {noun}" if n == 1 else f"{n:,} {noun}s"
