"""The one form that every score takes: a distance from a band.

A fit gives each row a band (low, high, scale). The score of y is

    max(low - y, y - high) / scale,

and a score S maps back to the interval [low - S * scale, high + S * scale]. For the absolute
residual, low and high are both the prediction and the scale is 1.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pdconformal.core.rows import Array, Rows


class Tail(NamedTuple):
    """One end of an interval. A lower end is computed as the upper end for -y."""

    sign: int  # +1 for the upper end, -1 for the lower
    both: bool  # whether the score counts misses on both sides
    share: Fraction = Fraction(1)  # of alpha

    def score(self, residual: Array) -> Array:
        return np.abs(residual) if self.both else self.sign * residual


#: The tails of the two one-sided bounds.
LOWER, UPPER = Tail(-1, both=False), Tail(1, both=False)


class Band(NamedTuple):
    """A fit's prediction for some rows, with the edges and the scale of their scores."""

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
        return bands[0]._combine(function, bands)

    @classmethod
    def _combine(cls, function: Callable[[list[Array]], Array], bands: Sequence[Band]) -> Band:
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

    def of_label(self, label: int) -> Band:
        """The band from which 0 has this label's score. See `LabelBand`."""
        raise NotImplementedError

    @property
    def centre(self) -> Array:
        return self.pred if self.low is self.high else (self.low + self.high) / 2

    @property
    def spread(self) -> Array:
        return np.ones_like(self.pred) if self.scale is None else self.scale

    def edge(self, tail: Tail) -> Array:
        """The band's edge on this side, times the tail's sign."""
        return self.high if tail.sign > 0 else -self.low

    def score(self, y: Array, tail: Tail) -> Array:
        if tail.both:
            distance = np.maximum(self.low - y, y - self.high)
            return distance if self.scale is None else distance / self.scale
        return self.score_of_end(tail.sign * y, tail)

    def end(self, score: Array, tail: Tail) -> Array:
        """The response, times the tail's sign, at which the score is reached."""
        return self.edge(tail) + (score if self.scale is None else score * self.scale)

    def score_of_end(self, end: Array, tail: Tail) -> Array:
        """The inverse of `end`."""
        distance = end - self.edge(tail)
        return distance if self.scale is None else distance / self.scale


BandModel = Callable[[Rows], Band]


# The scores for classes, from a classifier's probability for each label.
#
#     probability score = 1 - p(y | x)
#     cumulative score  = the sum of the probabilities above p(y | x), plus u p(y | x)
#
# A response is the position of its label. A label that a fit never saw has probability 0, and so
# the largest score, 1. The position after the last label stands for any label that training lacked.


#: Probabilities and scores are rounded, so that the order of a sum cannot break a tie.
DECIMALS = 12


class LabelBand(Band):
    """`pred` has one more axis, for the labels. `scale` is the cumulative score's u, or None.

    Fits are combined label by label, so JaB scores the mean of the probabilities.
    """

    @classmethod
    def _combine(cls, function: Callable[[list[Array]], Array], bands: Sequence[Band]) -> Band:
        labels = range(bands[0].pred.shape[-1])
        parts = [function([np.ascontiguousarray(b.pred[..., k]) for b in bands]) for k in labels]
        uniforms = [band.scale for band in bands if band.scale is not None]
        return cls.around(np.stack(parts, axis=-1), function(uniforms) if uniforms else None)

    def take(self, which: Any) -> Band:
        return self.around(self.pred[which], None if self.scale is None else self.scale[which])

    @cached_property
    def scores(self) -> Array:
        """Of every label."""
        p = self.pred.round(DECIMALS)
        if self.scale is None:
            return 1 - p
        return (1 - _sum_up_to(p) + self.scale[..., None] * p).round(DECIMALS)

    def score(self, y: Array, tail: Tail) -> Array:
        labels = np.broadcast_to(y.astype(np.intp), self.pred.shape[:-1])
        return np.take_along_axis(self.scores, labels[..., None], axis=-1)[..., 0]

    def of_label(self, label: int) -> Band:
        if label == self.pred.shape[-1]:  # any other label, whose probability is 0
            return Band.around(np.full(self.pred.shape[:-1], -1.0))
        return Band.around(-self.scores[..., label])


class OrdinalBand(LabelBand):
    """For ordered labels. Those with a score up to any limit are then neighbours."""

    @cached_property
    def scores(self) -> Array:
        p = self.pred.round(DECIMALS)
        return 1 - np.where(p > 0, without_dips(p), 0)  # a label that the fit lacks stays last


def without_dips(values: Array) -> Array:
    """The least values that are no lower, and that rise and then fall along the last axis."""
    rising = np.maximum.accumulate(values, axis=-1)
    return np.minimum(rising, np.maximum.accumulate(values[..., ::-1], axis=-1)[..., ::-1])


def _sum_up_to(p: Array) -> Array:
    """For each label, the sum of the probabilities that are no greater than its own."""
    order = np.argsort(p, axis=-1)
    rising = np.take_along_axis(p, order, axis=-1)
    sums = np.cumsum(rising, axis=-1)
    sums[..., :-1][rising[..., :-1] == rising[..., 1:]] = np.inf  # ties take the last one's sum
    np.put_along_axis(rising, order, np.minimum.accumulate(sums[..., ::-1], -1)[..., ::-1], -1)
    return rising
