"""The engine behind split, jackknife+, CV+ and JaB.

They are one algorithm over different lists of samples: fit each sample, score the rows that it
held out, and take an order statistic of the candidate ends.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import cloudpickle
import numpy as np

from pdconformal.core import limits
from pdconformal.core.bands import Band, BandModel, Tail
from pdconformal.core.rows import Array, Rows
from pdconformal.core.runner import Namer
from pdconformal.core.splitter import Folds, Samples, omitted_rows
from pdconformal.errors import ConformalError
from pdconformal.methods.engines.calibration import Calibration, HeldOutBands, Problem
from pdconformal.scores.residual import PointBand
from pdconformal.sets.candidates import PlusSets
from pdconformal.sets.pool import Pool

FULL_FIT = "The fit to all rows"


class HeldOutFit(NamedTuple):
    model: BandModel
    held: Array  # positions of the rows that it never saw
    band: Band  # at those rows

    @classmethod
    def of(cls, model: BandModel, rows: Rows, sample: Array) -> HeldOutFit:
        """From a model that was fitted to a sample of the rows."""
        held = omitted_rows(sample, len(rows))
        return cls(model, held, model(rows[held]) if len(held) else Band.around(np.empty(0)))


@dataclass(frozen=True, eq=False)
class StoredBands:
    """Stands in for a model that will only be asked about rows known in advance."""

    id: Array  # in rising order
    band: Band

    def __call__(self, rows: Rows) -> Band:
        return self.band.take(np.searchsorted(self.id, rows.id))


def fit_samples(
    problem: Problem, samples: Samples, name: Namer, only_held: bool = False
) -> list[HeldOutFit]:
    """A fit to each sample. `only_held`: each will be asked only about the rows it held out."""
    algorithm, rows, targets = problem.algorithm, problem.rows, problem.targets  # for the workers

    def to_keep(fit: HeldOutFit) -> HeldOutFit:
        if only_held:
            return fit._replace(model=StoredBands(rows.id[fit.held], fit.band))
        # Keep whichever is smaller, the model or its answers.
        if targets and (len(targets) < 256 or len(cloudpickle.dumps(fit.model)) > 8 * len(targets)):
            return fit._replace(model=StoredBands(targets.id, fit.model(targets)))
        return fit

    def refit(k: int) -> HeldOutFit:
        sample = samples[rest[k]]
        if not len(sample):
            raise ConformalError("No rows are left to fit it to. Use more rows.")
        return to_keep(HeldOutFit.of(algorithm.fit(rows[sample]), rows, sample))

    fits = dict[int, HeldOutFit]()
    with problem.runner.call():
        problem.runner.expect(len(samples))
        for number, fit in _solved_samples(problem, samples):
            fits[number] = to_keep(fit)
            if len(fits) == 1 and len(samples) > 20:
                limits.check_models(len(samples), len(cloudpickle.dumps(fits[number])))
            problem.runner.count_solved_fits(1)
        rest = [number for number in range(len(samples)) if number not in fits]
        refits = problem.runner.fit(refit, len(rest), lambda k: name(rest[k]))
    fits |= zip(rest, refits, strict=True)
    return [fits[number] for number in range(len(samples))]


def _solved_samples(problem: Problem, samples: Samples) -> Iterator[tuple[int, HeldOutFit]]:
    """The fits that the model's solver gives without refitting, each with its sample's number."""
    offer, n = problem.shortcuts.samples, len(problem)
    solve = offer(problem.rows) if offer and len(samples) > 3 and n else None
    if solve is None:
        return
    for number in range(len(samples)):
        counts = np.bincount(samples[number], minlength=n).astype(float)
        found = solve(counts)
        if found:
            (model, fitted), held = found, np.flatnonzero(counts == 0)
            yield number, HeldOutFit(PointBand(model), held, Band.around(fitted[held]))


def fit_folds(
    problem: Problem, fold: Array, name: Namer, order: Array | None
) -> tuple[list[HeldOutFit], BandModel]:
    """A fit without each fold, and the fit to all rows."""
    samples = Folds(fold, [(), *((k,) for k in range(fold.max() + 1))], order)
    full, *fits = fit_samples(problem, samples, lambda k: name(k - 1) if k else FULL_FIT)
    return fits, full.model


def fit_resamples(problem: Problem, samples: Samples) -> list[HeldOutFit]:
    return fit_samples(problem, samples, lambda b: f"The fit to resample {b + 1} of {len(samples)}")


def fit_all(problem: Problem) -> BandModel:
    samples = [np.arange(len(problem))]
    return fit_samples(replace(problem, targets=None), samples, lambda _: FULL_FIT)[0].model


class HeldOutScores:
    """R_i: how far each held-out response lies from the band of a fit that never saw it.

    Call it with a tail, since a fit can be asked for either side.
    """

    def __init__(self, rows: Rows, source: Array, band: Band) -> None:
        self.source, self.y, self.band = source, rows.y[source], band
        self._scores: dict[Tail, Array] = {}

    @classmethod
    def of(cls, problem: Problem, fits: Sequence[HeldOutFit]) -> HeldOutScores:
        """A score for each pair of a fit and a row that it held out."""
        source = np.concatenate([np.zeros(0, int), *(fit.held for fit in fits)])
        bands = [fit.band for fit in fits if len(fit.held)] or [Band.around(np.empty(0))]
        return cls(problem.rows, source, Band.combine(np.concatenate, bands))

    def __call__(self, tail: Tail) -> Array:
        key = tail._replace(sign=1) if tail.both else tail
        if key not in self._scores:
            self._scores[key] = self.band.score(self.y, tail)
        return self._scores[key]


class HeldOut(Calibration):
    """One candidate for each pair of a fit and a row that it held out: mu_-i(x) -+ R_i.

    `full` gives the point prediction. Without it, that is the mean over the fits.
    """

    def __init__(
        self,
        problem: Problem,
        fits: Sequence[HeldOutFit],
        full: BandModel | None = None,
        scores: HeldOutScores | None = None,
        *,
        sets: type[PlusSets] = PlusSets,
        delta: float | None = None,
        own: bool = False,
    ) -> None:
        self.problem, self.fits, self.full, self.sets = problem, fits, full, sets
        self.fit_of = np.repeat(np.arange(len(fits)), [len(fit.held) for fit in fits])
        self.held_out = scores or HeldOutScores.of(problem, fits)
        if delta is not None:  # two one-sided bounds share delta as they share alpha
            delta *= float(problem.tails[0].share)
        source, fold = self.held_out.source, None
        if len(fits) > 1:
            fold = np.full(len(problem), -1)
            fold[source] = self.fit_of
        self.pool = Pool(problem.rows, source, problem.tails, delta, own, fold)
        self.width = len(fits) + 1

    def scores(self, tail: Tail) -> Array:
        return self.held_out(tail)

    def bands(self, new: Rows) -> Band:
        return self.problem.bands([fit.model for fit in self.fits], new)

    def at(self, new: Rows) -> PlusSets:
        bands = self.bands(new)
        if self.full is None:
            pred = bands.pred.sum(axis=0) / (len(self.fits) or np.nan)
        else:
            pred = self.problem.band(self.full, new).pred
        return self.sets(self.pool, new, pred, bands, self.fit_of, self.scores)

    def held_out_bands(self) -> HeldOutBands:
        def model(new: Rows) -> Band:
            if self.full is None or len(self.fits) == 1:
                return self.bands(new).map(lambda values: values.mean(axis=0))
            return self.problem.band(self.full, new)

        return HeldOutBands(self.pool, self.held_out.band, model)

    def prediction_shifts(self, new: Rows) -> Array:
        if len(self.fits) < 2:
            return super().prediction_shifts(new)
        sets = self.at(new)
        return (sets.bands.pred - sets.pred).T
