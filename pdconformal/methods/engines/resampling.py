"""Fits to bootstrap resamples."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pdconformal.core.rows import Array
from pdconformal.methods.engines.held_out import Fitted, fit_samples
from pdconformal.methods.problem import Problem
from pdconformal.models.ensembles import Ensemble
from pdconformal.scores.base import PointModel


def left_out(drawn: Array, n: int) -> Array:
    return np.flatnonzero(np.bincount(drawn, minlength=n) == 0)


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """Resamples of n rows, each drawn from its own seed when it is needed."""

    n: int
    seeds: Array

    @classmethod
    def of(cls, problem: Problem, count: int) -> Bootstrap:
        return cls(len(problem), problem.rng("resamples").integers(2**62, size=count))

    def __len__(self) -> int:
        return len(self.seeds)

    def __getitem__(self, number: int) -> tuple[Array, Array]:
        drawn = np.random.default_rng(self.seeds[number]).integers(self.n, size=self.n)
        return drawn, left_out(drawn, self.n)


@dataclass(frozen=True, eq=False)
class Listed:
    """The user's resamples."""

    n: int
    drawn: Sequence[Array]

    @classmethod
    def of(cls, problem: Problem, resamples: Sequence[Array]) -> Listed:
        ids = problem.rows.id
        return cls(len(ids), [np.searchsorted(ids, r[np.isin(r, ids)]) for r in resamples])

    def __len__(self) -> int:
        return len(self.drawn)

    def __getitem__(self, number: int) -> tuple[Array, Array]:
        return self.drawn[number], left_out(self.drawn[number], self.n)


def fit_resamples(problem: Problem, samples: Bootstrap | Listed) -> list[Fitted]:
    return fit_samples(problem, samples, lambda b: f"The fit to resample {b + 1} of {len(samples)}")


def fit_members(problem: Problem, ensemble: Ensemble, size: int) -> list[Fitted]:
    """Train one ensemble, and treat each member as the fit to its own resample."""
    rows = problem.rows

    def job(_: int) -> list[Fitted]:
        fits = []
        for member, drawn in ensemble.fit(rows, size):
            model, held = PointModel(member), left_out(drawn, len(rows))
            fits.append(Fitted.of(model, rows, held))
        return fits

    return problem.work.fit(job, 1, lambda _: "The fit of the ensemble")[0] if size else []
