"""Jackknife+ for least squares and ridge from one factorisation.

With r_i = e_i / (1 - h_i), leaving row i out gives mu_-i(x) = mu(x) - (z . z_i) r_i.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pdconformal.core.rows import Array, Band, Rows, Tail, members
from pdconformal.methods.problem import Calibration, Problem
from pdconformal.models.base import Basis, LinearModel, rebuilt
from pdconformal.models.factorisation import Factorisation
from pdconformal.models.least_squares import Apart, Solution
from pdconformal.scores.base import PointModel
from pdconformal.sets.ends import Pool
from pdconformal.sets.pruned import PrunedEnds


def solve(problem: Problem, rows: Rows | None = None) -> Solution:
    """The least-squares solution for these rows, by default the problem's own."""
    learner, data = problem.least_squares, problem.rows if rows is None else rows
    assert learner is not None
    (solution,) = problem.work.each(
        lambda _: Solution(learner, data), 1, lambda _: "The least-squares fit", parallel=False
    )
    problem.work.n_fits += 1
    return solution


@dataclass(frozen=True, eq=False)
class _Shared:
    """The design on which the held-out fits of some rows agree."""

    basis: Basis | None
    factors: Factorisation
    model: LinearModel
    apart: Apart


class LeaveOneOut(Calibration):
    """Rows of one class teach the formula's terms the same knots when they are left out."""

    def __init__(self, problem: Problem, classes: Array) -> None:
        rows, terms = problem.rows, problem.terms
        self.problem, self.pool = problem, Pool.of_all(rows, problem.tails)
        self.solution = solution = solve(problem)
        self.full = PointModel(solution.model)
        self.designs, self.design_of = (
            [_Shared(None, solution.factors, solution.model, solution.apart)],
            classes,
        )
        if terms is None:
            self.r, self.Z, self.norm = solution.r, solution.Z, solution.norm
        else:
            self.designs, self.design_of = [], np.empty(len(rows), int)
            self.r, self.norm = np.empty((2, len(rows)))
            self.Z = np.zeros(rows.X.shape)
            for number, (_, which) in enumerate(members(classes)):
                others = {name: np.delete(values, which[0]) for name, values in rows.raw.items()}
                basis = terms.learn(others)
                fit = solve(problem, rebuilt(rows, basis))
                self.designs.append(_Shared(basis, fit.factors, fit.model, fit.apart))
                self.design_of[which], self.r[which] = number, fit.r[which]
                self.Z[which, : fit.factors.rank], self.norm[which] = fit.Z[which], fit.norm[which]
        self.pull = solution.w * self.r
        self.width = sum(self.Z.shape[1] + 1 + len(d.apart.ids) for d in self.designs)
        self.is_apart = np.zeros(len(rows), bool)
        for number, ids in enumerate(design.apart.ids for design in self.designs):
            self.is_apart[ids[self.design_of[ids] == number]] = True

    def scores(self, tail: Tail) -> Array:
        return tail.score(self.r)

    def at(self, new: Rows) -> _Ends:
        return _Ends(self, new)

    def strays(self, new: Rows) -> Array:
        return self.at(new).strays(np.arange(len(new)), self.pool.source)

    def bands(self, new: Rows) -> Band:
        return Band.around(self.strays(new).T + self.solution.model(new))


class _Ends(PrunedEnds):
    def __init__(self, fits: LeaveOneOut, new: Rows) -> None:
        super().__init__(fits.pool, new, fits.solution.model(new))
        self.fits = fits
        self.Z: list[Array] = []
        self.drift: list[Array] = []  # of each design's fit to all rows, from `pred`
        self.reach = np.zeros(len(new))
        self.drift_unit = 0.0
        if fits.problem.terms is not None:
            self.drift_unit = float(np.abs(fits.pull * fits.norm).mean()) or 1.0
        self.apart_ids = np.flatnonzero(fits.is_apart)
        self.apart = np.empty((len(new), len(self.apart_ids)))  # their strays
        for number, design in enumerate(fits.designs):
            rows = rebuilt(new, design.basis)
            if (ours := fits.design_of[design.apart.ids] == number).any():
                place = np.searchsorted(self.apart_ids, design.apart.ids[ours])
                self.apart[:, place] = design.apart(rows)[:, ours] - self.pred[:, None]
            self.Z.append(Z := design.factors.whiten(rows.X))
            np.maximum(self.reach, np.sqrt(np.einsum("ij,ij->i", Z, Z)), out=self.reach)
            if design.basis is not None:
                self.drift.append(drift := design.model(rows) - self.pred)
                np.maximum(self.reach, np.abs(drift) / self.drift_unit, out=self.reach)

    def strays(self, rows: Array, cols: Array) -> Array:
        """mu_-i(x) - mu(x)."""
        pulls = self.fits.Z[cols] * -self.fits.pull[cols, None]
        if self.drift:
            strays = np.empty((len(rows), len(cols)))
            for design, which in members(self.fits.design_of[cols]):
                Z = self.Z[design][rows]
                strays[:, which] = self.drift[design][rows, None] + Z @ pulls[which, : Z.shape[1]].T
        else:
            strays = self.Z[0].take(rows, axis=0) @ pulls.T
        if (apart := self.fits.is_apart[cols]).any():
            strays[:, apart] = self.apart[rows][:, np.searchsorted(self.apart_ids, cols[apart])]
        return strays

    def candidates(self, tail: Tail, rows: Array, cols: Array) -> Array:
        strays, scores = self.strays(rows, cols), tail.score(self.fits.r[cols])
        return (np.add if tail.sign > 0 else np.subtract)(scores, strays, out=strays)

    def bracket(self, tail: Tail, reach: float, cols: Array) -> tuple[Array, Array]:
        # Cauchy-Schwarz: |z . z_i| <= |z| |z_i|.
        slack = reach * (self.fits.norm[cols] * np.abs(self.fits.pull[cols]) + self.drift_unit)
        slack[self.fits.is_apart[cols]] = np.inf
        scores = tail.score(self.fits.r[cols])
        return scores - slack, scores + slack
