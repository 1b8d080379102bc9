"""The arrays that the numeric core works on: rows going in, bands coming out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from fractions import Fraction
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

Array = np.ndarray
Out = TypeVar("Out", covariant=True)

#: Cells in one temporary matrix. Small enough to stay in the processor's cache.
BLOCK = 2**16


def blocks(count: int, width: int, cells: int = BLOCK) -> Iterator[slice]:
    """Cut `count` rows of `width` cells into runs of about `cells` cells."""
    step = max(1, cells // max(1, width))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def members(labels: Array) -> Iterator[tuple[int, Array]]:
    """Yield each distinct integer label, in rising order, with the positions that have it."""
    if len(labels) and labels.min() >= -(2**15) and labels.max() < 2**15:
        labels = labels.astype(np.int16)  # NumPy sorts these in linear time
    order = np.argsort(labels, kind="stable")
    for positions in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        if len(positions):
            yield int(labels[positions[0]]), positions


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows of data, as arrays of equal length."""

    X: Array
    y: Array  # NaN where unknown
    id: Array  # position among the fit's training rows, or -1 for a new row
    offset: Array | None = None
    weight: Array | None = None  # for fitting
    group: Array | None = None  # `by`, as codes
    ratio: Array | None = None  # `shift`
    raw: dict[str, Any] = field(default_factory=dict)  # columns for terms that learn from data
    spread: Rows | None = None  # the same rows under the scale model's formula

    def __len__(self) -> int:
        return len(self.id)

    def __getitem__(self, which: Array | slice) -> Rows:
        return _combine([self], lambda arrays: arrays[0][which])

    def __add__(self, other: Rows) -> Rows:
        return _combine([self, other], np.concatenate)

    @property
    def target(self) -> Array:
        """The response less its offset."""
        return self.y if self.offset is None else self.y - self.offset

    def plus_offset(self, values: Array) -> Array:
        return values if self.offset is None else values + self.offset


def _combine(items: list[Any], function: Callable[[list[Array]], Array]) -> Any:
    first = items[0]
    if any(item is None for item in items):
        return None
    if isinstance(first, dict):
        return {key: _combine([item[key] for item in items], function) for key in first}
    if isinstance(first, Rows):
        return Rows(*(_combine([getattr(r, name) for r in items], function) for name in _FIELDS))
    return function(items)


_FIELDS = [f.name for f in fields(Rows)]


class Learner(Protocol[Out]):
    """An algorithm. Fitting gives a model: a function from rows to predictions, or to a band."""

    def fit(self, rows: Rows) -> Callable[[Rows], Out]: ...


class Tail(NamedTuple):
    """One end of an interval. A lower end is computed as the upper end for -y."""

    sign: int  # +1 for the upper end, -1 for the lower
    both: bool  # whether the score counts misses on both sides
    share: Fraction = Fraction(1)  # of alpha

    def score(self, residual: Array) -> Array:
        return np.abs(residual) if self.both else self.sign * residual


class Band(NamedTuple):
    """A model's output. Every score is the distance from y to [low, high], over the scale."""

    pred: Array
    low: Array
    high: Array
    scale: Array | None = None

    @classmethod
    def around(cls, pred: Array, scale: Array | None = None) -> Band:
        return cls(pred, pred, pred, scale)

    @classmethod
    def combine(cls, function: Callable[[list[Array]], Array], bands: Sequence[Band]) -> Band:
        """Apply a function to the bands' predictions, to their lows, and so on."""

        def part(name: str) -> Array:
            return function([getattr(band, name) for band in bands])

        scale = None if bands[0].scale is None else part("scale")
        if bands[0].low is bands[0].pred:
            return cls.around(part("pred"), scale)
        return cls(part("pred"), part("low"), part("high"), scale)

    def map(self, function: Callable[[Array], Array]) -> Band:
        return Band.combine(lambda arrays: function(arrays[0]), [self])

    def take(self, which: Any) -> Band:
        return self.map(lambda values: values[which])

    def edge(self, tail: Tail) -> Array:
        return self.high if tail.sign > 0 else -self.low

    def score(self, y: Array, tail: Tail) -> Array:
        if tail.both:
            distance = np.maximum(self.low - y, y - self.high)
        else:
            distance = tail.sign * y - self.edge(tail)
        return distance if self.scale is None else distance / self.scale

    def end(self, score: Array, tail: Tail) -> Array:
        """The response, times the tail's sign, at which the score is reached."""
        return self.edge(tail) + (score if self.scale is None else score * self.scale)


Model = Callable[[Rows], Band]
