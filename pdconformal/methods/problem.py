"""What a method is given, and what it gives back."""

from __future__ import annotations

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pdconformal.core import limits
from pdconformal.core.rows import Array, Band, Learner, Model, Rows, Tail, blocks
from pdconformal.core.runner import Work
from pdconformal.errors import ConformalError
from pdconformal.models.base import Basis, Regressor
from pdconformal.models.least_squares import LeastSquares
from pdconformal.sets.base import Sets
from pdconformal.sets.ends import Pool

Raw = dict[str, Array]

#: Numbers held at once for the rows being predicted.
CHUNK = 3 * 2**22


class Terms(NamedTuple):
    """Terms that learn from data, and which rows teach them the same thing (None if unknown)."""

    learn: Callable[[Raw], Basis]
    same_without: Callable[[Raw], Array | None]
    same_with: Callable[[Raw, Raw], Array | None]


@dataclass(frozen=True, eq=False)
class Problem:
    """The training rows, and the algorithm to conformalize."""

    rows: Rows
    learner: Learner[Band]  # everything that learns: terms, model and score
    point: Regressor | None  # the model, if the score needs no other
    terms: Terms | None
    tails: tuple[Tail, ...]
    alpha: float
    seed: tuple[int, ...]
    work: Work
    label: Callable[[int], str]  # of a training row, for messages
    targets: Rows | None = None  # the only rows that will be predicted, if they are known

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def least_squares(self) -> LeastSquares | None:
        """The model, if it has closed forms."""
        return self.point if isinstance(self.point, LeastSquares) else None

    def rng(self, purpose: str, number: int = 0) -> np.random.Generator:
        return np.random.default_rng([*self.seed, zlib.crc32(purpose.encode()), number])

    @cached_property
    def order(self) -> Array | None:
        """The rows in random order, which makes any algorithm treat them alike."""
        return None if self.least_squares else self.rng("order").permutation(len(self))

    def deal(self, count: int, purpose: str) -> Array:
        """Deal the rows at random into parts whose sizes differ by at most one."""
        return self.rng(purpose).permutation(len(self)) % count

    def part(self, keep: Array, number: int, targets: Rows | None = None) -> Problem:
        return replace(self, rows=self.rows[keep], seed=(*self.seed, number + 1), targets=targets)

    def predict(self, models: Sequence[Model], rows: Rows) -> Band:
        """Every model's band, with a row for each model and a column for each of `rows`."""
        count = len(models)
        bands = self.work.each(
            lambda k: models[k](rows),
            count,
            lambda k: f"Predicting with fit {k + 1:,} of {count:,}",
            parallel=False,
        )
        if not count:
            return Band.around(np.empty((0, len(rows))))
        return Band.combine(np.array, list(bands))

    def band(self, model: Model, rows: Rows) -> Band:
        return self.predict([model], rows).take(0)


class Calibration(ABC):
    """A method's fits and scores: all that it needs to predict rows, at any alpha."""

    problem: Problem
    pool: Pool
    width = 1  # numbers held for each row while it is predicted
    pairs = 0  # candidates formed for each row, where no shortcut avoids it
    fold_sizes: Array | None = None
    assumes: str | None = None  # what its guarantee needs, beyond the usual
    unbounded: str | None = None  # why bounds can be infinite though there are enough rows

    @abstractmethod
    def at(self, new: Rows) -> Sets: ...

    def runs(self, new: Rows) -> list[Array]:
        """The positions of the rows, in runs that `at` can take together in bounded memory."""
        return [np.arange(run.start, run.stop) for run in blocks(len(new), self.width, CHUNK)]

    def refits(self, new: Rows) -> int:
        """The fits that predicting these rows needs."""
        return 0

    def scores(self, tail: Tail) -> Array:
        """The score behind each candidate in the pool."""
        raise ConformalError(
            "This method scores the training rows anew for each candidate response, so it has "
            "no one list of scores. Use jackknife_plus, cv_plus or split."
        )

    def strays(self, new: Rows) -> Array:
        """Held-out fits' predictions less the full fit's, with a row for each of `new`."""
        raise ConformalError(
            "Stability compares held-out fits with the fit to all rows, and this method does "
            "not make both. Use jackknife_plus, cv_plus or jab."
        )


def check_cost(tasks: Sequence[tuple[Calibration, Rows]], name: str) -> None:
    """Refuse to predict rows that would take too much work."""
    training = max((len(calibration.problem) for calibration, _ in tasks), default=0)
    limits.check_refits(sum(c.refits(rows) for c, rows in tasks), training, name)
    limits.check_pairs(sum(c.pairs * len(rows) for c, rows in tasks), name)


class OwnRows(NamedTuple):
    """Training row i is predicted by `calibrations[part[i]]`, which does not use its response."""

    part: Array
    calibrations: Sequence[Calibration]

    @classmethod
    def by(
        cls,
        calibration: Calibration,
        apart: Sequence[int] = (),
        calibrate: Callable[[Problem], Calibration] | None = None,
    ) -> OwnRows:
        """One calibration for all rows but those `apart`, for which the method is really rerun."""
        problem = replace(calibration.problem, terms=None)  # they keep the knots of all rows
        part, calibrations = np.zeros(len(problem), int), [calibration]
        for i in apart:
            assert calibrate is not None
            part[i] = len(calibrations)
            calibrations.append(calibrate(problem.part(np.arange(len(part)) != i, 0)))
        return cls(part, calibrations)
