"""Nested conformal: an inner method's interval [L(x), U(x)], recalibrated on held-out rows.

    interval = [L(x) - q, U(x) + q],  with q = Q+{max(L(x_i) - y_i, y_i - U(x_i))}

Theorem: it covers at least 1 - alpha, also under covariate shift, since the outer step is split
conformal.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Self

import numpy as np

from pdconformal.core.bands import Band
from pdconformal.core.rows import Array, Rows
from pdconformal.core.settings import check_share
from pdconformal.core.splitter import SplitResolver, not_random
from pdconformal.core.theorem import Theorem
from pdconformal.errors import ConformalError, counted
from pdconformal.methods.base import SCORE_SETS_WIDTH, Cost, Description, Method, Needs
from pdconformal.methods.cv_plus import CVPlus
from pdconformal.methods.engines.calibration import Calibration, HeldOutBands, Problem, check_cost
from pdconformal.methods.engines.held_out import HeldOut, HeldOutFit
from pdconformal.methods.full import Full
from pdconformal.methods.split import refused_by_delta
from pdconformal.sets.ranks import exact


@dataclass(frozen=True, repr=False)
class Nested(Method):
    """Recalibrate another method's interval on held-out rows. Covers 1 - alpha.

    The inner interval is made at the fit's first alpha. Other alphas only recalibrate it.

    Parameters
    ----------
    inner : method, default ``CVPlus()``
        Runs on the rows that are not held out.
    holdout : float, default 0.2
        The share of rows that recalibrate.
    delta : float, optional
        As for `Split`.

    Examples
    --------
    >>> import pdconformal as pc
    >>> method = pc.Nested(inner=pc.JackknifePlus())
    >>> fit = pc.datasets.load("engel").conformal.fit("foodexp ~ income", method=method)
    >>> fit.predict({"income": 1000}).summary()["guarantee"].item()
    0.9
    """

    inner: Any = CVPlus()
    holdout: float = 0.2
    delta: float | None = None
    name = "nested"
    title = "nested conformal"

    def __post_init__(self) -> None:
        if not isinstance(self.inner, Method) or self.inner.needs.fitted_model:
            raise ConformalError(
                f"inner={self.inner!r} must be a method that fits the model, such as pc.CVPlus()."
            )
        check_share("holdout", self.holdout, 0.2)
        if self.delta is not None:
            check_share("delta", self.delta, 0.05)

    def calibrate(self, problem: Problem) -> Calibration:
        held = problem.splitter.hold_out(exact(float(self.holdout)))
        inner = self.inner.calibrate(problem.part(~held, 0))
        check_cost([(inner, problem.rows[held])], f"{self.inner.name} inside nested")
        return _Recalibrated(problem, held, inner, self)

    def theorem(self, alpha: float, calibration: Calibration) -> Theorem:
        assert isinstance(calibration, _Recalibrated)
        # Splits that the user chose for the inner method might depend on the held-out rows.
        given = (not_random(setting) for setting in vars(self.inner).values())
        inner = self.inner.theorem(alpha, calibration.inner)
        user_splits = next(filter(None, given), getattr(inner, "user_splits", None))
        return Theorem(alpha, under_shift=True, user_splits=user_splits, for_clusters=True)

    @property
    def needs(self) -> Needs:
        inner = self.inner.needs
        return inner._replace(refuses={**inner.refuses, **refused_by_delta(self.delta)})

    def resolved(self, resolver: SplitResolver) -> Self:
        return replace(self, inner=self.inner.resolved(resolver))

    def cost(self, problem: Problem) -> Cost:
        inner = self.inner.cost(problem)
        refits_for_each_row = inner.own_fits if isinstance(self.inner, Full) else 0
        return Cost(
            inner.fits, max(Cost.by_blocks(inner.fits, problem).own_fits, refits_for_each_row)
        )

    def describe(self, calibration: Calibration) -> Description:
        held = counted(len(calibration.pool.source), "calibration row")
        return Description(
            (f"around {self.inner.title}", held),
            "The inner method gives an interval [L, U] for each of {rows} that it never saw",
            SCORE_SETS_WIDTH,
            band=("L", "U"),
            widens="the inner interval",
        )


class _Recalibrated(HeldOut):
    def __init__(self, problem: Problem, held: Array, inner: Calibration, method: Nested) -> None:
        model = _InnerInterval(inner, exact(problem.alpha))
        fit = HeldOutFit(model, np.flatnonzero(held), problem.band(model, problem.rows[held]))
        super().__init__(problem, [fit], delta=method.delta)
        self.inner = inner
        self.unbounded = (
            f"the inner {method.inner.title} interval is unbounded. Use more rows or a larger alpha"
        )

    def cost(self, new: Rows) -> tuple[int, int]:
        return self.inner.cost(new)

    def held_out_bands(self) -> HeldOutBands:
        return self.inner.held_out_bands()


@dataclass(frozen=True, eq=False)
class _InnerInterval:
    calibration: Calibration
    alpha: Fraction

    def __call__(self, rows: Rows) -> Band:
        pred, low, high = np.empty((3, len(rows)))
        for run in self.calibration.runs(rows):
            sets = self.calibration.at(rows[run])
            pred[run], (low[run], high[run]) = sets.pred, sets.bounds(self.alpha)
        lost = (low == np.inf) | (high == -np.inf)  # an empty set, which has no ends to move
        return Band(pred, np.where(lost, pred, low), np.where(lost, pred, high))
