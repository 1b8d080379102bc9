"""Nested conformal: an inner interval [L, U], then split conformal on max(L - y, y - U)."""

from __future__ import annotations

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Self

import numpy as np

from pdconformal.core.rows import Band, Rows
from pdconformal.data.user_splits import Placement
from pdconformal.errors import ConformalError
from pdconformal.methods.base import Method, check_share
from pdconformal.methods.cv_plus import CVPlus
from pdconformal.methods.engines.held_out import Fitted, HeldOut
from pdconformal.methods.full import Full
from pdconformal.methods.problem import Calibration, Problem, check_cost
from pdconformal.methods.split import calibrating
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
        if not isinstance(self.inner, Method) or self.inner.setting("prefit"):
            raise ConformalError(
                f"inner={self.inner!r} must be a method that fits the model, such as pc.CVPlus()."
            )
        check_share("holdout", self.holdout, 0.2)
        if self.delta is not None:
            check_share("delta", self.delta, 0.05)

    def placed(self, placement: Placement) -> Self:
        return replace(self, inner=self.inner.placed(placement))

    def calibrate(self, problem: Problem) -> Calibration:
        held = calibrating(problem, self.holdout)
        inner = self.inner.calibrate(problem.part(~held, 0))
        check_cost([(inner, problem.rows[held])], f"{self.inner.name} inside nested")
        model = _InnerInterval(inner, exact(problem.alpha))
        fit = Fitted(model, np.flatnonzero(held), problem.band(model, problem.rows[held]))
        outer = _Outer(problem, [fit], delta=self.delta)
        outer.inner, outer.pairs = inner, inner.pairs
        outer.unbounded = (
            f"the inner {self.inner.title} interval is unbounded. Use more rows or a larger alpha"
        )
        return outer

    def proven_under_shift(self, calibration: Calibration) -> bool:
        return True  # its outer step is split conformal

    def refits(self, problem: Problem) -> int:
        return int(self.inner.refits(problem))

    def own_refits(self, problem: Problem) -> int:
        inner = self.inner.own_refits(problem) if isinstance(self.inner, Full) else 0
        return max(super().own_refits(problem), inner)

    @property
    def chosen(self) -> str | None:
        return self.inner.chosen

    @property
    def layers(self) -> tuple[Method, ...]:
        return self, *self.inner.layers


class _Outer(HeldOut):
    inner: Calibration

    def refits(self, new: Rows) -> int:
        return self.inner.refits(new)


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
