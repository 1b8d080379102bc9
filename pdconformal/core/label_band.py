"""The scores for classes, from a classifier's probability for each label.

    probability score = 1 - p(y | x)
    cumulative score  = the sum of the probabilities above p(y | x), plus u p(y | x)

A response is the position of its label. A label that a fit never saw has probability 0, and so the
largest score, 1. The position after the last label stands for any label that training lacked.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from pdconformal.core.bands import Band, Tail
from pdconformal.core.rows import Array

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


def _sum_up_to(p: Array) -> Array:
    """For each label, the sum of the probabilities that are no greater than its own."""
    order = np.argsort(p, axis=-1)
    rising = np.take_along_axis(p, order, axis=-1)
    sums = np.cumsum(rising, axis=-1)
    sums[..., :-1][rising[..., :-1] == rising[..., 1:]] = np.inf  # ties take the last one's sum
    np.put_along_axis(rising, order, np.minimum.accumulate(sums[..., ::-1], -1)[..., ::-1], -1)
    return rising
