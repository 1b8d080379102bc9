"""The least-squares fit at every origin, by updating one factorisation.

A factorisation gives coordinates z in which its own rows have Z'Z = I. Rows that arrive add z z'
to that matrix, and rows that leave the window subtract it, so each later fit is a small, well
conditioned system. Many origins are solved at once. The rows are factorised afresh only when
the system would lose digits, or when a row brings a new direction, such as a new level.
"""

from __future__ import annotations

import numpy as np

from pdconformal.core.rows import Array, Rows
from pdconformal.core.terms import Encoder
from pdconformal.forecasting.schedule import Schedule
from pdconformal.models.least_squares.regression import Regression

MOST_CONDITION = 1e4
MOST_CELLS = 2**20  # in the systems that are solved at once


class LeastSquaresPath:
    """One linear model for each fit of a schedule. Call it as a `recursion.Predict`."""

    def __init__(self, rows: Rows, encoder: Encoder, schedule: Schedule) -> None:
        self.schedule, self.encoder = schedule, encoder
        rows = encoder(rows)
        self.coefficients = np.full((len(schedule), rows.X.shape[1]), np.nan)
        self.levels = np.full(len(schedule), np.nan)
        fit = 0
        while fit < len(schedule):
            training = rows[schedule.rows(fit)]
            if len(training):
                fit = self._follow(Regression(training, penalty=0), rows, fit)
            else:  # the window lies in a gap
                fit += 1

    def __call__(self, rows: Rows, origins: Array) -> Array:
        fit, rows = self.schedule.fit_at(origins), self.encoder(rows)
        values = self.levels[fit] + np.einsum("ij,ij->i", rows.X, self.coefficients[fit])
        return rows.plus_offset(values)

    def _follow(self, solution: Regression, rows: Rows, start: int) -> int:
        """Update fit `start` for as long as that is accurate. Gives the first fit not made."""
        schedule, factors, model = self.schedule, solution.factors, solution.model
        self.coefficients[start] = model.coefficients
        rank = factors.rank
        system = np.eye(rank, rank + 1)  # Z'Z, beside Z' times the residuals from `model`
        largest = 1.0  # bounds the eigenvalues of all that was ever added
        fit, count = start + 1, 16
        while fit < len(schedule):
            fits = slice(fit - 1, fit + count)
            change, outside = _sums(solution, rows, schedule.end_rows[fits])
            sizes = largest + np.cumsum(np.trace(change, axis1=1, axis2=2))
            is_sliding = schedule.first_rows[fits][-1] > schedule.first_rows[start]
            if is_sliding:
                change -= _sums(solution, rows, schedule.first_rows[fits])[0]
            systems = system + np.cumsum(change, axis=0)
            least = np.linalg.eigvalsh(systems[..., :-1]).min(1, initial=1) if is_sliding else 1
            accurate = ~outside & (sizes <= MOST_CONDITION * least)
            made = int(np.append(accurate, False).argmin())
            steps = np.linalg.solve(systems[:made, :, :-1], systems[:made, :, -1:])[..., 0]
            self.coefficients[fit : fit + made] = model.coefficients + steps @ factors.T.T
            fit += made
            if made < len(systems):
                break
            system, largest = systems[-1], sizes[-1]
            count = min(2 * count, max(1, MOST_CELLS // (rank + 1) ** 2))
        self.levels[start:fit] = model.level - self.coefficients[start:fit] @ model.centre
        return fit


def _sums(solution: Regression, rows: Rows, edges: Array) -> tuple[Array, Array]:
    """Z'[Z, residuals] for the rows between each two edges, and whether any is a new direction."""
    between, counts = rows[edges[0] : edges[-1]], np.diff(edges)
    run = np.repeat(np.arange(len(counts)), counts)
    place = np.arange(len(between)) - (edges[run] - edges[0])
    padded = np.zeros((len(counts), counts.max(), solution.factors.rank + 1))
    padded[run, place, :-1] = solution.factors.whiten(between.X)
    padded[run, place, -1] = between.y - solution.model(between)
    outside = np.bincount(run, solution.factors.undetermined(between.X), len(counts)) > 0
    return padded[..., :-1].transpose(0, 2, 1) @ padded, outside
