"""CV+: [Q-{mu_-i(x) - R_i}, Q+{mu_-i(x) + R_i}], with mu_-i the fit without i's fold."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from pdconformal.core.rows import Array
from pdconformal.data.user_splits import Parts, Placement
from pdconformal.errors import ConformalError
from pdconformal.methods.base import Method, check_count, is_count
from pdconformal.methods.engines.held_out import Fitted, Folds, HeldOut, fit_folds, fit_samples
from pdconformal.methods.jackknife_plus import JackknifePlus
from pdconformal.methods.problem import Calibration, OwnRows, Problem
from pdconformal.sets.bands import FoldEnds


@dataclass(frozen=True, repr=False)
class CVPlus(Method):
    """Leave each fold out in turn (Barber et al. 2021). Covers 1 - 2 alpha, less a small term.

    Parameters
    ----------
    folds : int, labels, column name or scikit-learn splitter, default 10
        A count deals the rows at random. Folds of your own come with no guarantee, unless
        they are a shuffled ``KFold`` or ``LeaveOneOut``.

    Examples
    --------
    >>> import pdconformal as pc
    >>> engel = pc.datasets.load("engel").head(100)
    >>> fit = engel.conformal.fit("foodexp ~ income", method=pc.CVPlus(folds=10))
    >>> round(fit.predict({"income": 1000}).summary()["guarantee"].item(), 3)
    0.718
    """

    folds: Any = 10
    name = "cv_plus"
    title = "CV+"
    ends: ClassVar[type[FoldEnds]] = FoldEnds

    def __post_init__(self) -> None:
        check_count("folds", self.folds, 2)

    def miscoverage(self, alpha: float, calibration: Calibration) -> float:
        sizes, n = calibration.fold_sizes, calibration.pool.smallest_group(alpha)
        if sizes is None or sizes.max() == 1:  # it is jackknife+
            return 2 * alpha
        K = len(sizes)
        c = 2 * (1 - alpha) * (K - 1) / (n + K)
        if n == K * sizes.max():  # equal folds, in one group: Barber et al., Theorem 4
            c = min(c, (1 - K / n) / (K + 1))
        return 2 * alpha + c

    def placed(self, placement: Placement) -> Self:
        if not is_count(self.folds):
            return replace(self, folds=placement.folds(self.folds))
        if self.folds > len(placement.trained):
            raise ConformalError(
                f"folds={self.folds} is more than the {len(placement.trained)} complete rows. "
                "Use fewer folds, or jackknife_plus, which leaves out one row at a time."
            )
        return self

    def calibrate(self, problem: Problem) -> Calibration:
        if self._is_jackknife(problem):
            return JackknifePlus().calibrate(problem)
        fold, order = self._deal(problem)
        count = fold.max() + 1
        fits, full = fit_folds(
            problem, fold, lambda k: f"The fit without fold {k + 1} of {count}", order
        )
        return HeldOut(problem, fits, full, ends=self.ends)

    def own(self, problem: Problem, calibration: Calibration) -> OwnRows:
        """A fold's rows get CV+ on the other folds, which needs a fit without each pair."""
        if not isinstance(calibration, HeldOut):
            return JackknifePlus().own(problem, calibration)
        if not self._by_pairs(problem):
            return super().own(problem, calibration)
        (fold, order), count = self._deal(problem), len(calibration.fits)
        pairs = list(itertools.combinations(range(count), 2))
        fits = fit_samples(
            problem,
            Folds(fold, pairs, order),
            lambda k: f"The fit without folds {pairs[k][0] + 1} and {pairs[k][1] + 1}",
            only_held=True,
        )
        others: list[list[Fitted]] = [[] for _ in range(count)]
        for pair, fit in zip(pairs, fits, strict=True):
            for k in pair:
                rest = fold[fit.held] != k
                others[k].append(Fitted(fit.model, fit.held[rest], fit.band.take(rest)))
        parts = zip(others, calibration.fits, strict=True)
        return OwnRows(fold, [HeldOut(problem, o, fit.model, ends=self.ends) for o, fit in parts])

    def refits(self, problem: Problem) -> int:
        if self._is_jackknife(problem):
            return JackknifePlus().refits(problem)
        return self._count(problem) + 1

    def own_refits(self, problem: Problem) -> int:
        count = self._count(problem)
        return count * (count - 1) // 2 if self._by_pairs(problem) else super().own_refits(problem)

    def _count(self, problem: Problem) -> int:
        if isinstance(self.folds, Parts):
            return len(np.unique(self.folds.values[problem.rows.id]))
        return min(self.folds, len(problem))

    def _is_jackknife(self, problem: Problem) -> bool:
        closed = self.ends is FoldEnds and problem.least_squares is not None
        return closed and self._count(problem) == len(problem)

    def _by_pairs(self, problem: Problem) -> bool:
        # With a fold for each row, pairs would cost n^2 / 2 fits and blocks only 4n.
        count = self._count(problem)
        return count >= 3 and (count < len(problem) or count <= 10)

    def _deal(self, problem: Problem) -> tuple[Array, Array | None]:
        """Each row's fold, and the order in which the fits see the rows."""
        if isinstance(self.folds, Parts):
            fold = np.unique(self.folds.values[problem.rows.id], return_inverse=True)[1]
        else:
            fold = problem.deal(self._count(problem), "folds")
        return fold, None if self.chosen else problem.order
