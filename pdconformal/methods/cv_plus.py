"""CV+: jackknife+, with mu_-i the fit without row i's fold.

    interval = [Q-{mu_-i(x) - R_i}, Q+{mu_-i(x) + R_i}]

Theorem: with K folds it covers at least 1 - 2 alpha - c, where c = 2 (1 - alpha)(K - 1)/(n + K)
(see the manual). For equal folds c is also at most (1 - K/n)/(K + 1) (Barber et al. 2021,
Theorem 4). With clusters, n counts them, and only the first bound is used.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from pdconformal.core.rows import Array
from pdconformal.core.settings import check_count
from pdconformal.core.splitter import Folds, GivenSplits, SplitResolver, not_random
from pdconformal.core.theorem import Theorem
from pdconformal.errors import counted
from pdconformal.methods.base import Cost, Description, Method, Needs, own_rows_in_blocks
from pdconformal.methods.engines.calibration import Calibration, OwnRows, Problem
from pdconformal.methods.engines.held_out import (
    HeldOut,
    HeldOutFit,
    HeldOutScores,
    fit_folds,
    fit_samples,
)
from pdconformal.methods.jackknife_plus import JackknifePlus
from pdconformal.sets.candidates import PlusSets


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
    sets: ClassVar[type[PlusSets]] = PlusSets

    def __post_init__(self) -> None:
        check_count("folds", self.folds, 2)

    def calibrate(self, problem: Problem) -> Calibration:
        if self._is_solved_jackknife(problem):
            return JackknifePlus().calibrate(problem)
        fold, order = self._deal(problem)

        def name(k: int) -> str:
            return f"The fit without fold {k + 1} of {fold.max() + 1}"

        fits, full = fit_folds(problem, fold, name, order)  # mu without each fold, and mu
        scores = HeldOutScores.of(problem, fits)  # R_i = |y_i - mu_-i(x_i)|
        return HeldOut(problem, fits, full, scores, sets=self.sets)  # Q-, Q+ of mu_-i(x) -+ R_i

    def theorem(self, alpha: float, calibration: Calibration) -> Theorem:
        sizes, n, c = _fold_sizes(calibration), calibration.pool.smallest_group(alpha), 0.0
        units = calibration.problem.units
        if sizes.max() > 1:  # otherwise it is jackknife+
            K = len(sizes)
            c = fold_penalty(alpha, K, n)
            if n == K * sizes.max() and not units.are_clusters:
                c = min(c, (1 - K / n) / (K + 1))  # equal folds of rows, in one group
        weakness = None
        if c > 2 * alpha and alpha < 0.5:
            weakness = (
                f"a new row is ranked among as few as {counted(n, units.noun)}, in {len(sizes)} "
                f"folds. Use {instead_of_weak_folds(len(calibration.problem))}"
            )
        user_splits = not_random(self.folds)
        return Theorem(
            2 * alpha + c,
            user_splits=user_splits,
            for_clusters=True,
            with_learned_limits=True,
            weakness=weakness,
        )

    def own_rows(self, problem: Problem, calibration: Calibration) -> OwnRows:
        """A fold's rows get CV+ on the other folds, which needs a fit without each pair."""
        if self._is_solved_jackknife(problem):
            return JackknifePlus().own_rows(problem, calibration)
        if not self._by_pairs(problem):
            return own_rows_in_blocks(self, problem)
        assert isinstance(calibration, HeldOut)
        (fold, order), count = self._deal(problem), len(calibration.fits)
        pairs = list(itertools.combinations(range(count), 2))
        fits = fit_samples(
            problem,
            Folds(fold, pairs, order),
            lambda k: f"The fit without folds {pairs[k][0] + 1} and {pairs[k][1] + 1}",
            only_held=True,
        )
        others: list[list[HeldOutFit]] = [[] for _ in range(count)]
        for pair, fit in zip(pairs, fits, strict=True):
            for k in pair:
                rest = fold[fit.held] != k
                others[k].append(HeldOutFit(fit.model, fit.held[rest], fit.band.take(rest)))
        parts = zip(others, calibration.fits, strict=True)
        return OwnRows(fold, [HeldOut(problem, o, fit.model, sets=self.sets) for o, fit in parts])

    @property
    def needs(self) -> Needs:
        return Needs(columns=(self.folds,) if isinstance(self.folds, str) else ())

    def resolved(self, resolver: SplitResolver) -> Self:
        return replace(self, folds=resolver.folds(self.folds))

    def cost(self, problem: Problem) -> Cost:
        if self._is_solved_jackknife(problem):
            return JackknifePlus().cost(problem)
        count = self._count(problem)
        if self._by_pairs(problem):
            return Cost(count + 1, count * (count - 1) // 2)
        return Cost.by_blocks(count + 1, problem)

    def describe(self, calibration: Calibration) -> Description:
        return Description(
            (counted(len(_fold_sizes(calibration)), "fold"),),
            "Each of {rows} is scored by the model fitted without its fold",
            unions=self.sets is not PlusSets,
        )

    def _count(self, problem: Problem) -> int:
        if isinstance(self.folds, GivenSplits):
            return len(np.unique(self.folds.of(problem.rows)))
        return min(self.folds, problem.units.count)

    def _is_solved_jackknife(self, problem: Problem) -> bool:
        solved = self.sets is PlusSets and problem.solver.jackknife_is_solved
        return solved and self._count(problem) == problem.units.count

    def _by_pairs(self, problem: Problem) -> bool:
        # With a fold for each row, pairs would cost n^2 / 2 fits and blocks only 4n.
        count = self._count(problem)
        return count >= 3 and (count < problem.units.count or count <= 10)

    def _deal(self, problem: Problem) -> tuple[Array, Array | None]:
        """Each row's fold, and the order in which the fits see the rows."""
        if isinstance(self.folds, GivenSplits):
            fold = np.unique(self.folds.of(problem.rows), return_inverse=True)[1]
        else:
            fold = problem.splitter.folds(self._count(problem))
        return fold, None if not_random(self.folds) else problem.order


def fold_penalty(alpha: float, K: int, n: int) -> float:
    """The term c for any fold sizes."""
    return 2 * (1 - alpha) * (K - 1) / (n + K)


def instead_of_weak_folds(n: int) -> str:
    """The method to use on n rows, where few in a group would make the term c large."""
    return "jackknife_plus" if n <= 1000 else "split"


def _fold_sizes(calibration: Calibration) -> Array:
    """The rows, or the clusters, in each fold."""
    units = calibration.problem.units
    if not isinstance(calibration, HeldOut):
        return np.ones(units.count, int)
    return np.array([units.count_among(fit.held) for fit in calibration.fits])
