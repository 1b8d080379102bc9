"""`Predictor`: a fitted conformal method. Fits, studies and the explorer all use it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd

from pdconformal.core import limits
from pdconformal.core.capture import captured
from pdconformal.core.rows import CHUNK, Array, Rows, chunks_of, members
from pdconformal.core.runner import PredictionError
from pdconformal.data.batch import Batch, as_frame, has_labels
from pdconformal.data.reader import Reader
from pdconformal.errors import counted, listing, warn
from pdconformal.fitting.defaults import with_default_score
from pdconformal.fitting.guarantee import Guarantee, guarantee
from pdconformal.fitting.infinite_bounds import warn_of_infinite_bounds
from pdconformal.fitting.learned_limits import LearnedLimits, broken_rules
from pdconformal.fitting.newly_missing import NewlyMissing
from pdconformal.fitting.options import Options
from pdconformal.fitting.response_scale import ResponseScale
from pdconformal.fitting.setup import build_problem
from pdconformal.formula.encoder import those_that_work
from pdconformal.formula.names import CloudPickled
from pdconformal.methods import policy
from pdconformal.methods.base import Cost, Description, Method, own_rows_in_blocks
from pdconformal.methods.engines.calibration import Calibration, OwnRows, Route, check_cost
from pdconformal.models.base import ModelAdapter
from pdconformal.models.least_squares.factorisation import factorise
from pdconformal.models.prefit import Prefit
from pdconformal.sets.base import Pieces, Sets, TooFewRows, join_pieces
from pdconformal.sets.ranks import exact

T = TypeVar("T")
Sided = TypeVar("Sided", Sets, Calibration)

#: Counting the sets that have holes repeats work, so it is done only up to this many pairs of rows.
MOST_PAIRS_FOR_HOLES = 2_000_000


class Chunk(NamedTuple):
    """The sets of some of a batch's usable rows."""

    positions: Array
    sets: Sets
    calibration: Calibration


class Bounds(NamedTuple):
    """One alpha's intervals, for every row of a batch. An empty set is NaN, with width 0."""

    lower: Array
    upper: Array
    width: Array


class Intervals(NamedTuple):
    pred: Array
    bounds: dict[float, Bounds]  # by alpha
    guarantees: dict[float, Guarantee]
    n_fits: int = 0
    n_in_pieces: int | None = None  # sets that have holes, or None if they were not counted

    def columns(self, alpha: float) -> dict[str, Array]:
        return {"pred": self.pred, **self.bounds[alpha]._asdict()}

    def covered(self, alpha: float, observed: Array) -> Array:
        """1 or 0, or NaN for a row that lacks an interval or a response."""
        lower, upper, width = self.bounds[alpha]
        is_inside = (lower <= observed) & (observed <= upper)
        return np.where(np.isnan(observed) | np.isnan(width), np.nan, is_inside)


class KeptSets(NamedTuple):
    """A batch's sets, from which any alpha can be had without asking a model again."""

    chunks: list[Chunk]
    n_fits: int


class Predictor(CloudPickled):
    """A formula, a model, a score and a method, fitted to a frame. `Fit` is its public face.

    Making one runs the method's fits. `own_rows_next` says that the training rows will be predicted
    next, so that a call whose extra fits would cost too much is refused before the first fit.
    """

    # A subclass for another kind of response has its own words, and its own answers.
    has_classes = False
    answer_name, size_name = "interval", "width"
    #: The saved outcomes of its checks, if it was loaded from a file that lacks some columns.
    saved_verdicts: dict[str, dict[str, Any]] | None = None

    def __init__(
        self,
        formula: str,
        reader: Reader,
        adapter: ModelAdapter,
        options: Options,
        own_rows_next: bool = False,
    ) -> None:
        self.formula, self.reader, self.adapter, self.options = formula, reader, adapter, options
        self.design, response = reader.design, reader.design.response
        self.response_name, self.classes = response.label, response.classes
        self.observed = reader.training.responses  # in the units of the bounds
        self.rows = self._training_rows()
        self.options = options = with_default_score(options, reader, adapter)
        self.problem = problem = build_problem(reader, adapter, options, self.rows)
        self.runner, self.n = problem.runner, len(problem)
        self.n_dropped = len(reader.frame) - self.n
        #: The method as the user gave it or "auto" chose it, and the reason for that choice.
        self.reason: str | None
        self.settings, self.reason = (
            (options.method, None)
            if options.method
            else policy.choose(problem, min(options.alphas.values), bool(options.by_class))
        )
        # Learned limits take the place of the model's, which would bind even an infinite bound.
        support = (-np.inf, np.inf) if options.learns_limits else adapter.support
        self.scale = ResponseScale(response, self.rows.y, self.observed, support, options.clip)
        if options.learns_limits:
            self.scale.learned = LearnedLimits(self.rows)
        self.method = method = self._method_to_run()
        cost = method.cost(problem)
        limits.check_refits(cost.fits, self.n, method.name)
        if own_rows_next:
            self._check_own_cost(self.n)
        with self.runner.call() as call:
            self.runner.expect(cost.fits + (cost.own_fits if own_rows_next else 0) + 1)
            self.calibration = method.calibrate(problem)
        self.n_fits, self.pool = call.n_fits, self.calibration.pool
        self.newly_missing = NewlyMissing(reader, method, self.calibration)
        # In a list, so that the copies that `with_options` makes share them.
        self._own_rows_once_made: list[tuple[OwnRows, int]] = []

    def _training_rows(self) -> Rows:
        broken = broken_rules(self.observed) if self.options.learns_limits else None
        return replace(self.reader.training.rows, broken_rules=broken)

    def _method_to_run(self) -> Method:
        return self.settings.resolved(self.reader.resolver(self.options.seed))

    def with_options(self, **changes: Any) -> Self:
        """The same fits, under options that need no others, such as another side."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), options=replace(self.options, **changes))
        return other

    @property
    def alpha(self) -> float:
        """The first of the fit's own."""
        return self.options.alphas.first

    @cached_property
    def design_rank(self) -> int:
        return factorise(self.rows).rank

    @property
    def knows_levels(self) -> bool:
        """A fitted model that reads the frame's own columns has its own list of their levels."""
        return self.options.needs.fitted_model and bool(self.adapter.columns)

    def read(self, new_data: Any) -> tuple[pd.DataFrame, Batch]:
        """The frame that `new_data` stands for, and its rows. It warns of any odd ones."""
        reader = self.reader
        if new_data is None:
            frame, batch = reader.frame, reader.own_rows
        else:
            frame = as_frame(new_data, reader.design.predictors)
            batch = reader.any_rows(frame) if has_labels(new_data) else reader.new_rows(frame)
        if reader.groups:
            reader.groups.check_some_are_known(batch)
        adapter = self.adapter
        if self.knows_levels and isinstance(adapter, Prefit):
            batch = replace(batch, unseen_levels=adapter.unknown_levels(batch.rows))
        batch.warn_of_undefined_rows(frame.index)
        batch.warn_of_unseen_levels()
        return frame, batch

    def answer(self, new_data: Any, question: Callable[[pd.DataFrame, Batch], T]) -> T:
        """Read the rows and ask about them. One that the model fails on does not stop the rest."""
        frame, batch = self.read(new_data)
        try:
            return question(frame, batch)
        except PredictionError as error:

            def attempt(some: Array) -> None:
                for _ in self.chunks(batch.rows[some]):
                    pass

            with self.runner.call(), captured():
                failed = ~those_that_work(len(batch.rows), attempt, PredictionError)
            if failed.all() or not failed.any():
                raise
            labels = frame.index[batch.usable][failed]
            rows = f"{counted(len(labels), 'row')} (index {listing(labels, 5)})"
            warn(
                f"Some rows get no interval: the model cannot predict {rows}. Look for an extreme "
                f"value there. {error}"
            )
        return question(frame, batch.without({"the model's prediction": failed}))

    @cached_property
    def description(self) -> Description:
        return self.method.describe(self.calibration)

    @property
    def own_rows(self) -> OwnRows:
        """The calibrations of the training rows, made on first use."""
        return self._own_rows_and_fits[0]

    @property
    def _own_rows_and_fits(self) -> tuple[OwnRows, int]:
        if not self._own_rows_once_made:
            with self.runner.call() as call:
                self.runner.expect(self.method.cost(self.problem).own_fits + 1)
                before = call.n_fits
                own_rows = self.method.own_rows(self.problem, self.calibration)
            self._own_rows_once_made.append((own_rows, call.n_fits - before))
        return self._own_rows_once_made[0]

    def _check_own_cost(self, asked: int) -> None:
        cost, name = self.method.cost(self.problem), f"{self.method.name} on its own rows"
        limits.check_refits(cost.own_fits, self.n, name)
        limits.check_pairs(cost.own_pairs * asked, name)

    def chunks(self, rows: Rows) -> Iterator[Chunk]:
        """The sets of the rows, a bounded number at a time. Use it within `runner.call()`.

        A row that lacks a column which training never did is in two chunks, its ordinary one last.
        Its set is the union of the two.
        """
        routes = self._routes(rows)
        check_cost([(calibration, these) for calibration, _, these in routes], self.method.name)
        routes = self.newly_missing.routes(rows) + routes
        runs = [(r, run) for r in routes for run in self.runs(r.calibration, r.rows)]
        return (
            Chunk(
                positions[run], self._on_this_side(calibration.at(_take(these, run))), calibration
            )
            for (calibration, positions, these), run in self.runner.counted(runs)
        )

    def _on_this_side(self, fitted: Sided) -> Sided:
        """Sets or a calibration, for the side in the options, which `with_options` can change."""
        tails = self.options.score.tails(self.options.side)
        return fitted if tails == fitted.pool.tails else fitted.with_tails(tails)

    def calibrations_for(self, rows: Rows) -> list[Calibration]:
        used = [route.calibration for route in self._routes(rows)] or [self.calibration]
        return [self._on_this_side(calibration) for calibration in used]

    def routes_for_chances(self, rows: Rows) -> list[Route]:
        """Where a row is in two routes, the later one counts."""
        own_rows = self._own_rows_by_blocks if rows.is_own.any() else None
        return self._routes(rows, own_rows) + self.newly_missing.routes(rows)

    @cached_property
    def _own_rows_by_blocks(self) -> OwnRows:
        """Chances use all of a calibration's rows, so the row asked about may not be among them."""
        fits = Cost.by_blocks(self.method.cost(self.problem).fits, self.problem).own_fits
        limits.check_refits(fits, self.n, f"{self.method.name} on its own rows")
        return own_rows_in_blocks(self.method, self.problem)

    def _routes(self, rows: Rows, own_rows: OwnRows | None = None) -> list[Route]:
        """Choose the calibration for each row.

        Each training row goes to a calibration that did not use its response.
        """
        is_own = rows.is_own
        if not is_own.any():
            return [Route(self.calibration, np.arange(len(rows)), rows)] if len(rows) else []
        if own_rows is None:
            self._check_own_cost(int(is_own.sum()))
            own_rows = self.own_rows
        calibrations, part = [self.calibration, *own_rows.calibrations], np.zeros(len(rows), int)
        part[is_own] = 1 + own_rows.part[rows.id[is_own]]
        return [
            Route(calibrations[k], at, _take(self.rows, rows.id[at]) if k else _take(rows, at))
            for k, at in members(part)
        ]

    def predictions(self, rows: Rows) -> Array:
        """Only the point predictions, or each label's probability, taking every row to be new."""
        calibration, shape = self.calibration, (len(rows), len(self.classes))
        found = np.empty(shape if self.classes else len(rows))
        if calibration.full is None and len(rows):
            runs = self.runs(calibration, rows)
        else:
            runs = chunks_of(np.arange(len(rows)), rows.X.shape[1] + len(self.classes))
        with self.runner.call():
            for run in runs:
                found[run] = calibration.predictions(rows[run])
        return self.scale.response.undo(found)

    def runs(self, calibration: Calibration, rows: Rows) -> list[Array]:
        """The positions of the rows, in runs whose sets fit in memory."""
        return calibration.runs(rows)

    def fits_behind(self, rows: Rows) -> int:
        """The fits that calibrate these rows, apart from any that predicting them makes."""
        own_fits = self._own_rows_and_fits[1] if rows.is_own.any() else 0
        return self.n_fits + own_fits + self.newly_missing.fits_for(rows)

    def keep_sets(self, batch: Batch, most_numbers: int) -> KeptSets | None:
        """None if the sets would be larger than this, and keeping them would save no refits."""
        kept, size = [], 0
        with self.runner.call() as call:
            chunks, before = self.chunks(batch.rows), call.n_fits
            for chunk in chunks:
                size += len(chunk.positions) * chunk.calibration.width
                if size > most_numbers and call.n_fits == before:
                    return None
                kept.append(chunk)
        return KeptSets(kept, call.n_fits - before)

    def intervals(
        self,
        batch: Batch,
        alphas: Sequence[float],
        kept: KeptSets | None = None,
        outcome: str = "bounds are infinite",
    ) -> Intervals:
        """Each row's prediction and bounds, in the response's own units.

        `outcome` is what the warning says if there are too few rows.
        """
        rows = batch.rows
        limits.check_result_size(len(batch.usable), len(alphas))
        pred, ends = np.empty(len(rows)), np.full((len(alphas), 2, len(rows)), np.nan)
        too_few: set[TooFewRows] = set()
        small = len(rows) * self.n <= MOST_PAIRS_FOR_HOLES
        in_pieces = 0 if small and self.description.unions else None
        with self.runner.call() as call:
            chunks, before = kept.chunks if kept else self.chunks(rows), call.n_fits
            for positions, sets, _ in chunks:
                sets = self._on_this_side(sets)  # they may have been kept for another
                pred[positions] = sets.pred
                for a, alpha in enumerate(alphas):
                    low, high = sets.bounds(exact(alpha))  # a row in two chunks gets their span
                    ends[a, 0, positions] = np.fmin(ends[a, 0, positions], low)
                    ends[a, 1, positions] = np.fmax(ends[a, 1, positions], high)
                    if in_pieces is not None:
                        in_pieces += int((np.bincount(sets.pieces(exact(alpha)).row) > 1).sum())
                too_few |= sets.too_few_rows(exact(min(alphas)))
        main = self._on_this_side(self.calibration)
        warn_of_infinite_bounds(main, batch, min(alphas), ends, too_few, outcome)
        bounds = {}
        for alpha, (low, high) in zip(alphas, ends, strict=True):
            lower, upper = self.scale.interval(low, high, rows.y, batch.responses, rows.id)
            width = np.subtract(upper, lower, out=np.zeros(len(rows)), where=lower < upper)
            bounds[alpha] = Bounds(*map(batch.spread, (lower, upper, width)))
        n_fits = self.fits_behind(rows) + call.n_fits - before + (kept.n_fits if kept else 0)
        pred = batch.spread(self.scale.response.undo(pred))
        return Intervals(pred, bounds, self.guarantees(alphas, rows), n_fits, in_pieces)

    def guarantees(self, alphas: Sequence[float], rows: Rows) -> dict[float, Guarantee]:
        used = self.calibrations_for(rows)
        return {alpha: self.guarantee(alpha, used, rows) for alpha in alphas}

    def guarantee(
        self, alpha: float, used: Sequence[Calibration] = (), rows: Rows | None = None
    ) -> Guarantee:
        """What is proven of intervals from these calibrations, by default that for new rows."""
        used = used or [self.calibration]
        return guarantee(self.method, used, alpha, rows, self.scale, self.reader, self.options)

    def p_values(self, batch: Batch) -> Array:
        """The p-value of each row's response, or NaN where it has none."""
        known = np.flatnonzero(~np.isnan(batch.responses))
        rows, observed = batch.rows[known], batch.responses[known]
        low, high = self.scale.neighbourhood(rows.y, observed, rows.id)
        p = np.full(len(batch.rows), np.nan)
        with self.runner.call():
            for at, sets, _ in self.chunks(rows):
                p[known[at]] = np.fmax(p[known[at]], sets.p_values(low[at], high[at]))
        p[known[self.scale.excludes(observed)]] = 0
        return batch.spread(p)

    def pieces(self, batch: Batch, alphas: Sequence[float]) -> list[Pieces]:
        """For each alpha, the pieces of every set, in the response's own units."""
        parts: list[list[tuple[Array, Pieces]]] = [[] for _ in alphas]
        place, observed = np.flatnonzero(batch.usable), batch.responses
        with self.runner.call():
            for at, sets, _ in self.chunks(batch.rows):
                for alpha, collected in zip(alphas, parts, strict=True):
                    row, low, high = sets.pieces(exact(alpha))
                    y, ids = batch.rows.y[at[row]], batch.rows.id[at[row]]
                    lower, upper = self.scale.interval(low, high, y, observed[at[row]], ids)
                    kept = ~np.isnan(lower)
                    collected.append((place[at], Pieces(row[kept], lower[kept], upper[kept])))
        return [join_pieces(collected) for collected in parts]

    def scores(self) -> Array:
        """The score behind each candidate in the pool of the calibration for new rows."""
        with self.runner.call():
            return np.fmin(self.calibration.scores(self.problem.tails[-1]), np.inf)

    def prediction_shifts(self, rows: Rows) -> Array:
        """The held-out fits' predictions less the full fit's, at a sample of the rows."""
        most = int(np.clip(CHUNK // self.n, 1, 1000))
        chosen = np.sort(self.problem.splitter.rng("stability").permutation(len(rows))[:most])
        with self.runner.call():
            return self.calibration.prediction_shifts(rows[chosen])


def _take(rows: Rows, which: Array) -> Rows:
    consecutive = (np.diff(which) == 1).all()  # a slice saves a copy
    return rows[slice(which[0], which[-1] + 1) if consecutive else which]
