"""`Calibration`: a method's fits and held-out scores, from which any new row's set follows."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pdconformal.core import limits
from pdconformal.core.bands import UPPER, Band, BandModel, Tail
from pdconformal.core.rows import Array, Rows, chunks_of
from pdconformal.errors import ConformalError
from pdconformal.methods.engines.problem import Problem
from pdconformal.sets.base import Sets
from pdconformal.sets.pool import Pool


class HeldOutBands(NamedTuple):
    """Each candidate's band from a fit that never saw its row, and the same for new rows."""

    pool: Pool
    band: Band
    model: BandModel


class Calibration(ABC):
    """A method's fits and their held-out scores: all that predicting needs, at any alpha."""

    problem: Problem
    pool: Pool
    full: Any = None  # the fit to all rows, if that is what gives `pred`
    width = 1  # memory: the numbers held for each row while it is predicted
    unbounded: str | None = None  # why bounds can be infinite though there are enough rows

    @abstractmethod
    def at(self, new: Rows) -> Sets:
        """The sets of some new rows, few enough to fit in memory (see `runs`)."""

    def predictions(self, new: Rows) -> Array:
        """`at(new).pred`, without the work for the sets where that can be spared."""
        return self.at(new).pred if self.full is None else self.problem.band(self.full, new).pred

    def runs(self, new: Rows) -> list[Array]:
        """The positions of the rows, in runs that `at` can take together in bounded memory."""
        return chunks_of(np.arange(len(new)), self.width)

    def cost(self, new: Rows) -> tuple[int, int]:
        """How many refits these rows need, and how many candidates must be computed in full."""
        return 0, 0

    def with_tails(self, tails: tuple[Tail, ...]) -> Calibration:
        """The same fits, for working out what is proven of another side."""
        other = copy.copy(self)
        other.pool = self.pool.with_tails(tails)
        return other

    def scores(self, tail: Tail) -> Array:
        """The score behind each candidate in the pool."""
        raise ConformalError(
            "This method scores the training rows anew for each candidate response, so it has "
            "no one list of scores. Use jackknife_plus, cv_plus or split."
        )

    def held_out_bands(self) -> HeldOutBands:
        """What the chances of events are learned from."""
        pred = self.pool.rows.y[self.pool.source] - self.scores(UPPER)
        return HeldOutBands(
            self.pool, Band.around(pred), lambda new: Band.around(self.predictions(new))
        )

    def prediction_shifts(self, new: Rows) -> Array:
        """The held-out fits' predictions less the full fit's, with a row for each of `new`."""
        raise ConformalError(
            "Stability compares held-out fits with the fit to all rows, and this method does "
            "not make both. Use jackknife_plus, cv_plus or jab."
        )


class Route(NamedTuple):
    """Some of the rows to predict, with the calibration that they go to."""

    calibration: Calibration
    positions: Array
    rows: Rows


class OwnRows(NamedTuple):
    """Training row i is predicted by `calibrations[part[i]]`, which does not use its response."""

    part: Array
    calibrations: Sequence[Calibration]
    how: str = "it and the rows dealt into the same part are kept out of every step"


def check_cost(tasks: Sequence[tuple[Calibration, Rows]], name: str) -> None:
    """Refuse to predict rows that would take too much work."""
    costs = [calibration.cost(rows) for calibration, rows in tasks]
    training = max((len(calibration.problem) for calibration, _ in tasks), default=0)
    limits.check_refits(sum(refits for refits, _ in costs), training, name)
    limits.check_pairs(sum(pairs for _, pairs in costs), name)
