"""`LabelPredictor`: a `Predictor` whose response has classes, and whose sets hold labels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core import limits
from pdconformal.core.bands import without_dips
from pdconformal.core.rows import Array, Rows, chunks_of
from pdconformal.data.batch import Batch
from pdconformal.errors import ConformalError, listing, warn
from pdconformal.fitting.guarantee import Guarantee
from pdconformal.fitting.infinite_bounds import warn_of_too_few, why_infinite
from pdconformal.fitting.predictor import Chunk, Intervals, Predictor
from pdconformal.formula.classes import LabelSide
from pdconformal.methods import Full
from pdconformal.methods.base import Method
from pdconformal.methods.engines.calibration import Calibration
from pdconformal.methods.full_labels import FullOverLabels
from pdconformal.scores import Ordinal
from pdconformal.sets import labels
from pdconformal.sets.base import TooFewRows
from pdconformal.sets.ranks import exact


@dataclass(frozen=True, eq=False)
class LabelSets:
    """The matrices have a row for each row of a batch (NaN if unusable), and a column per label."""

    probabilities: Array
    p_values: Array
    p_other: Array  # for each row, the p-value of any label that training lacked
    guarantees: dict[float, Guarantee]  # by alpha
    n_fits: int

    def members(self, alpha: float) -> Array:
        return self.p_values > float(exact(alpha))

    def holds_any_other(self, alpha: float) -> Array:
        return self.p_other > float(exact(alpha))

    def members_in_order(self, alpha: float) -> Array:
        return np.take_along_axis(self.members(alpha), self.order, axis=1)

    @cached_property
    def order(self) -> Array:
        """Each row's labels, likeliest first."""
        return np.argsort(-self.probabilities.round(12), axis=1, kind="stable")

    def covered(self, alpha: float, observed: Array) -> Array:
        """1 or 0, or NaN for a row that lacks a set or a response."""
        p = self.of_observed(observed)
        return np.where(np.isnan(p), np.nan, p > float(exact(alpha)))

    def of_observed(self, observed: Array) -> Array:
        """The p-value of each row's own label, which is never below that of any other label."""
        known = observed < self.p_values.shape[1]
        p = self.p_values[np.arange(len(observed)), np.where(known, observed, 0).astype(np.intp)]
        return np.where(np.isnan(observed), np.nan, np.maximum(p * known, self.p_other))


class LabelPredictor(Predictor):
    has_classes = True
    answer_name, size_name = "set", "size"

    def _training_rows(self) -> Rows:
        rows = self.reader.training.rows
        if not self.reader.within_classes:
            return rows
        return replace(rows, group=labels.class_groups(rows.group, rows.y, len(self.classes)))

    def _method_to_run(self) -> Method:
        if type(self.settings) is Full:
            return FullOverLabels(len(self.classes))
        return super()._method_to_run()

    def read_labels(self, frame: pd.DataFrame) -> pd.Categorical:
        assert isinstance(self.design.left, LabelSide)
        with np.errstate(all="ignore"):
            return self.design.left.labels(frame)

    def runs(self, calibration: Calibration, rows: Rows) -> list[Array]:
        # Each number becomes a probability, a score and their working, for every label.
        return chunks_of(np.arange(len(rows)), 3 * len(self.classes) * calibration.width)

    def ranked_labels(self, chunk: Chunk, rows: Rows) -> Iterator[labels.RankedLabel]:
        """`rows` are those that `chunks` was given."""
        rank = labels.within_classes if self.reader.within_classes else labels.among_all_rows
        if self.options.by_class:
            enough = labels.rows_for_a_class(min(self.options.alphas.values))
            rank = partial(labels.within_large_classes, enough=enough)
        if chunk.sets.pred.ndim < 2:
            raise ConformalError("No resample was drawn, so nothing is predicted. Ask for more.")
        return rank(chunk.sets, chunk.calibration.pool, rows[chunk.positions], len(self.classes))

    def label_sets(self, batch: Batch, alphas: Sequence[float]) -> LabelSets:
        """Each row's probabilities and p-values, and what is proven at these alphas."""
        rows, size = batch.rows, len(self.classes)
        limits.check_label_table(len(batch.usable), size)
        probabilities, p = np.empty((len(rows), size)), np.zeros((len(rows), size + 1))
        too_few, forced = set[TooFewRows](), np.zeros(len(rows), bool)
        by_class = self.reader.within_classes or self.options.by_class
        with self.runner.call() as call:
            chunks, before = self.chunks(rows), call.n_fits
            for chunk in chunks:
                for ranked in self.ranked_labels(chunk, rows):
                    at = chunk.positions[ranked.rows]
                    p[at, ranked.label] = np.maximum(p[at, ranked.label], ranked.p_values())
                    # Unless each class has its own ranking, the first label speaks for all.
                    if alphas and (ranked.label == 0 or by_class):
                        short = ranked.sets.too_few_rows(exact(min(alphas)))
                        if short or why_infinite(self.calibration):
                            forced[at] |= ranked.is_forced(exact(min(alphas)))
                        too_few |= short
                probabilities[chunk.positions] = chunk.sets.pred
        # A set that holds any other label holds all the known ones.
        p_other = p[:, size]
        p = np.maximum(p[:, :size], p_other[:, None])
        if not self.options.empty:
            p[np.arange(len(p)), probabilities.round(12).argmax(axis=1)] = 1
        if isinstance(self.options.score, Ordinal):  # the fits' votes can leave holes
            p = without_dips(p)
        p = self.without_lone_labels(p, rows)
        if forced.any():
            self._warn_of_forced_labels(batch, min(alphas), too_few, forced)
        proven = self.guarantees(alphas, rows)
        n_fits = self.fits_behind(rows) + call.n_fits - before
        return LabelSets(
            batch.spread(probabilities), batch.spread(p), batch.spread(p_other), proven, n_fits
        )

    def _warn_of_forced_labels(
        self, batch: Batch, alpha: float, too_few: set[TooFewRows], forced: Array
    ) -> None:
        groups, which = batch.group_names, "every label"
        if self.reader.within_classes:
            classes = [f"{self.response_name} = {listing([c])}" for c in self.classes]
            groups = [f"{group} and {c}" for group in groups for c in classes] or classes
            which = "such a label" if too_few else "some labels"
        elif self.options.by_class:
            groups, which = ["", "the smallest class"], "such a label"
        outcome = (
            f"{forced.sum():,} of {len(forced):,} sets hold {which} whatever the model predicts"
        )
        if too_few:
            warn_of_too_few(alpha, too_few, groups, self.pool, batch.rows, outcome)
        else:
            warn(f"{outcome}: {why_infinite(self.calibration)}.")

    def without_lone_labels(self, p_values: Array, rows: Rows) -> Array:
        """Were a row with a lone label new, its set could not name that. So its own does not."""
        lone = np.flatnonzero(rows.is_own & self.has_lone_label[rows.id])
        p_values[lone, self.rows.y[rows.id[lone]].astype(np.intp)] = 0
        return p_values

    @cached_property
    def has_lone_label(self) -> Array:
        """The training rows whose label is known only from them, or from their cluster."""
        rows = self.rows
        units = pd.Series(rows.unit).groupby(rows.y).transform("nunique").to_numpy()
        return (units == 1) & ~np.isin(rows.y, self.design.response.fitted_classes)

    def p_values(self, batch: Batch) -> Array:
        assert batch.observed is not None
        return self.label_sets(batch, ()).of_observed(batch.observed)

    def intervals(self, *arguments: Any, **keywords: Any) -> Intervals:
        raise self.needs_numbers("This gives intervals, and")

    def prediction_shifts(self, rows: Rows) -> Array:
        raise self.needs_numbers("Stability compares numeric predictions, and")

    def needs_numbers(self, lead: str) -> ConformalError:
        return ConformalError(
            f"{lead} {self.response_name!r} has classes ({listing(self.classes, 3)}). "
            "Use a numeric response, or get label sets from a call such as cv_plus."
        )
