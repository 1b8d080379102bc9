"""A method's fits, and the routing of each row to the calibration that is honest for it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pdconformal.core import limits
from pdconformal.core.rows import Array, Rows, members
from pdconformal.methods.base import Method
from pdconformal.methods.problem import Calibration, OwnRows, Problem, check_cost
from pdconformal.sets.base import Sets


class Chunk(NamedTuple):
    positions: Array
    sets: Sets
    calibration: Calibration


class Engine:
    def __init__(self, method: Method, problem: Problem, own_rows_next: bool) -> None:
        self.method, self.problem = method, problem
        limits.check_refits(method.refits(problem), len(problem), method.name)
        if own_rows_next:
            self._check_own(len(problem))
        self.calibration = method.calibrate(problem)
        self.fits_for_new = problem.work.n_fits
        self.fits_for_own = 0
        self._own: OwnRows | None = None

    def own(self, asked: int) -> OwnRows:
        """The calibrations of the training rows, made on first use."""
        if self._own is None:
            self._check_own(asked)
            before = self.problem.work.n_fits
            self._own = self.method.own(self.problem, self.calibration)
            self.fits_for_own = self.problem.work.n_fits - before
        return self._own

    def _check_own(self, asked: int) -> None:
        method, problem, name = self.method, self.problem, f"{self.method.name} on its own rows"
        limits.check_refits(method.own_refits(problem), len(problem), name)
        limits.check_pairs(method.own_pairs(problem) * asked, name)

    def chunks(self, rows: Rows) -> Iterator[Chunk]:
        """The sets of the rows, a bounded number at a time."""
        known = rows.id >= 0
        part, calibrations = np.zeros(len(rows), int), [self.calibration]
        if known.any():
            own = self.own(int(known.sum()))
            part[known] = 1 + own.part[rows.id[known]]
            calibrations += own.calibrations
        routes = [(calibrations[k], at, self._source(rows, at, k > 0)) for k, at in members(part)]
        check_cost([(calibration, these) for calibration, _, these in routes], self.method.name)
        return self._chunks(routes)

    def _source(self, rows: Rows, positions: Array, own: bool) -> Rows:
        return _take(self.problem.rows, rows.id[positions]) if own else _take(rows, positions)

    def _chunks(self, routes: list[tuple[Calibration, Array, Rows]]) -> Iterator[Chunk]:
        runs = [(c, at[run], rows, run) for c, at, rows in routes for run in c.runs(rows)]
        self.problem.work.expect(len(runs))
        for calibration, positions, rows, run in runs:
            yield Chunk(positions, calibration.at(_take(rows, run)), calibration)
            self.problem.work.advance()


def _take(rows: Rows, which: Array) -> Rows:
    consecutive = (np.diff(which) == 1).all()  # a slice saves a copy
    return rows[slice(which[0], which[-1] + 1) if consecutive else which]
