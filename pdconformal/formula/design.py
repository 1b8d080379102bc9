"""A formula and a training frame, ready to turn any rows into arrays."""

from __future__ import annotations

import contextlib
import warnings
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.errors import ConformalError
from pdconformal.formula import quantiles as order
from pdconformal.formula.capture import Portable
from pdconformal.formula.columns import Clean, Column, is_missing
from pdconformal.formula.expression import States
from pdconformal.formula.factor import Data, Factor, new_states, selection, take, undefined
from pdconformal.formula.limits import MAX_COLUMNS
from pdconformal.formula.matrix import Basis, Encoded, Learner, Raw
from pdconformal.formula.names import Scope, column
from pdconformal.formula.response import LeftSide
from pdconformal.formula.terms import parse

_SAMPLE = 4 * MAX_COLUMNS


@dataclass(frozen=True, eq=False)
class Table:
    """A frame as arrays. `usable` and `observed` cover every row, the rest the usable rows."""

    usable: np.ndarray  # True where every predictor is present
    X: np.ndarray
    offset: np.ndarray | None
    y: np.ndarray | None  # on the model's scale, NaN where missing
    raw: dict[str, np.ndarray]  # for `Design.learn` and `Basis.matrix`
    observed: np.ndarray | None  # the response in the units of the bounds


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """What a library would warn of, such as log(0), is checked afterwards and is an error."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield


class Design(Portable):
    """A formula, with what it has learned from a training frame.

    `namespace` holds the caller's variables. `.` leaves out the columns in `reserved`. Rows where
    `keep` is False are treated as incomplete.
    """

    def __init__(
        self,
        formula: str,
        frame: pd.DataFrame,
        namespace: Mapping[str, Any],
        *,
        reserved: Collection[Hashable] = (),
        keep: np.ndarray | None = None,
    ) -> None:
        scope = Scope(frame, namespace)
        with _quietly():
            parsed = parse(formula, scope, reserved)
            self.formula = formula
            self.captured = scope.captured
            self._left = LeftSide(parsed.response, frame)
            self.response = self._left.response
            self._columns: dict[Hashable, Column] = {}
            self._factors = {k: Factor(e, self._columns) for k, e in parsed.factors.items()}
            if len(frame) > 2 * _SAMPLE:
                self._check_level_counts(frame, keep, parsed.by_dot)
            data = self._learn_columns(frame)

            usable = self._usable(data, len(frame))
            if keep is not None:
                usable &= np.asarray(keep, dtype=bool)
            y, observed = self._left.read(frame, usable, check=True)
            trainable = ~np.isnan(y)
            if not trainable.any():
                raise self._nothing_to_train_on(frame)
            data, index = take(data, selection(usable)), frame.index[selection(usable)]

            self._states: dict[str, States] = {}
            self.untrained = np.zeros(len(index), bool)  # usable rows with an untrained level
            encoded = {key: self._train(key, data, trainable, index) for key in self._factors}
            for factor in self._factors.values():
                factor.check_text(data, parsed.by_dot)
            self.learner = Learner(parsed.terms, self._factors)
            self.layout = self.learner.layout
            self.table = self._table(usable, data, encoded, y, observed)
        for factor in self._factors.values():
            factor.warn_of_levels()

    @property
    def predictors(self) -> dict[Hashable, str]:
        """Each column on the right-hand side: "numeric", "categorical" or "date"."""
        kinds = {"number": "numeric", "duration": "numeric", "date": "date"}
        return {label: kinds.get(c.kind, "categorical") for label, c in self._columns.items()}

    @property
    def untrained_levels(self) -> dict[str, list[Hashable]]:
        """The levels that have a column, but no row with a response."""
        return {
            factor.name: [level for level in factor.levels if level not in factor.trained]
            for factor in self._factors.values()
            if factor.levels and len(factor.trained) < len(factor.levels)
        }

    @property
    def learns(self) -> bool:
        """Whether some term learns more than its levels from the rows."""
        return any(factor.learns for factor in self._factors.values())

    @property
    def affine(self) -> bool:
        """Whether it learns, but relearning cannot change the span of the columns."""
        return self.learns and all(self._is_affine(k) for k, f in self._factors.items() if f.learns)

    def read(self, frame: pd.DataFrame) -> Table:
        """Other rows, read as the training rows were."""
        with _quietly():
            data = {k: c.read(column(frame, k, "The formula")) for k, c in self._columns.items()}
            usable = self._usable(data, len(frame), self._states)
            y = observed = None
            if all(label in frame.columns for label in self.response.columns):
                y, observed = self._left.read(frame, usable)
            data, index = take(data, selection(usable)), frame.index[selection(usable)]
            encoded = {key: factor.no_rows() for key, factor in self._factors.items()}
            for key, factor in self._factors.items() if len(index) else ():
                values = factor.evaluate(data, self._states[key])
                if factor.expression.opaque:  # x.fillna(x.mean()) shows only where x has gaps
                    factor.check_row_wise(data, values, self._states[key])
                factor.check_finite(values, index)
                factor.check_levels(values)
                encoded[key] = factor.encode(values)
            return self._table(usable, data, encoded, y, observed)

    def responses(self, frame: pd.DataFrame, usable: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Only the `y` and the `observed` of other rows, whatever levels they have."""
        with _quietly():
            return self._left.read(frame, usable)

    def learn(self, raw: Raw) -> Basis:
        """Learn everything but the levels again, from these rows."""
        return self.learner(raw)

    def groups_without(self, raw: Raw, *, affine: bool = False) -> np.ndarray | None:
        """Label the rows so that leaving out any one of a group teaches the same state.

        None unless the state is all order statistics. `affine` ignores the affine terms.
        """
        asked = self._quantiles(raw, affine)
        if asked is None:
            return None
        return order.group([key for request in asked for key in request.without()], _length(raw))

    def groups_with(self, raw: Raw, new_raw: Raw, *, affine: bool = False) -> np.ndarray | None:
        """Label the new rows so that adding any one of a group to `raw` teaches the same state."""
        asked = self._quantiles(raw, affine)
        if asked is None or not _length(new_raw):
            return None if asked is None else np.arange(0)
        pairs = zip(asked, self._quantiles(new_raw, affine) or [], strict=True)
        return order.group(
            [key for old, new in pairs for key in old.adding(new.x)], _length(new_raw)
        )

    def _quantiles(self, raw: Raw, skip_affine: bool) -> list[order.Quantiles] | None:
        """Every quantile that the formula learns, or None if it learns anything else."""
        asked = []
        for key, factor in self._factors.items():
            if not factor.learns or (skip_affine and self._is_affine(key)):
                continue
            states: dict[int, Any] = defaultdict(order.Recorder)
            factor.evaluate(self.learner.inputs(key, raw), states)
            for call, state in states.items():
                nested = any(states.get(inner) for inner in factor.expression.inner[call])
                if state and (nested or state.keys() != state.asked.keys()):
                    return None
                asked += state.asked.values()
        return asked if self.learns else None

    def _is_affine(self, key: str) -> bool:
        terms = self.learner.terms
        absorbed = all(term - {key} in terms for term in terms if key in term)
        return absorbed and self._factors[key].is_rescaling(self._states[key])

    def _check_level_counts(
        self, frame: pd.DataFrame, keep: np.ndarray | None, by_dot: Collection[Hashable]
    ) -> None:
        """Sorting a million levels takes seconds, and the first rows can show it to be in vain."""
        labels = {label for factor in self._factors.values() for label in factor.expression.labels}
        head = {label: column(frame, label, "The formula").head(_SAMPLE) for label in labels}
        usable = np.all([series.notna() for series in head.values()], axis=0)
        if keep is not None:
            usable &= np.asarray(keep, dtype=bool)[:_SAMPLE]
        for factor in self._factors.values():
            if factor.expression.is_column or factor.expression.is_plain_factor:
                [label] = factor.expression.labels
                factor.check_level_count(frame[label], head[label][usable], label in by_dot)

    def _learn_columns(self, frame: pd.DataFrame) -> dict[Hashable, Clean]:
        as_factor: dict[Hashable, bool] = {}
        for expression in (factor.expression for factor in self._factors.values()):
            for label in expression.labels:
                as_factor[label] = as_factor.get(label, True) and label in expression.as_factor
        data = {}
        for label, only in as_factor.items():
            series = column(frame, label, "The formula")
            self._columns[label], data[label] = Column.learn(label, series, only)
        return data

    def _usable(self, data: Data, n: int, states: dict[str, States] | None = None) -> np.ndarray:
        """The rows that have every predictor, or a term that fills the gap, such as is.na(x)."""
        usable = np.ones(n, dtype=bool)
        expressions = [factor.expression for factor in self._factors.values()]
        for label in {k for e in expressions for k in e.labels if k not in e.optional}:
            usable &= ~is_missing(data[label])
        for key, factor in self._factors.items():
            if factor.expression.optional and usable.any():
                rows = take(data, usable)
                bad = undefined(factor.evaluate(rows, states[key] if states else new_states()))
                gaps = np.any([is_missing(rows[k]) for k in factor.expression.optional], axis=0)
                usable[usable] = True if bad is None else ~(bad & gaps)
        return usable

    def _nothing_to_train_on(self, frame: pd.DataFrame) -> ConformalError:
        if not len(frame):
            return ConformalError("The frame has no rows to train on.")
        gaps = {k: int(frame[k].isna().sum()) for k in [*self.response.columns, *self._columns]}
        worst = sorted((k for k in gaps if gaps[k]), key=lambda k: -gaps[k])[:4]
        counts = ", ".join(f"{label!r} is missing in {gaps[label]:,}" for label in worst)
        return ConformalError(
            f"None of the {len(frame):,} rows is complete, so there is nothing to train on"
            + (f": {counts}. Fill those columns in, or leave them out." if worst else ".")
        )

    def _train(
        self, key: str, data: Data, trainable: np.ndarray, index: pd.Index
    ) -> list[np.ndarray]:
        """Learn a factor: its levels from all usable rows, the rest from the trainable ones."""
        factor, states = self._factors[key], new_states()
        values = factor.evaluate(data, states)
        factor.learns = any(states.values())
        if factor.learns and not trainable.all():
            states = new_states()
            factor.evaluate(take(data, trainable), states)
            factor.expression.kept.clear()  # so that bins are named for the breaks now learned
            values = factor.evaluate(data, states)
        self._states[key] = states
        factor.check_row_wise(data, values, states)
        factor.check_finite(values, index)
        if isinstance(values, pd.Categorical):
            found = values.categories
            factor.trained = tuple(found[np.flatnonzero(np.bincount(values.codes[trainable]))])
            if not trainable.all():
                self.untrained |= ~np.isin(values.codes, values.codes[trainable])
            # When bins move in a refit, one that is empty now may not be.
            factor.levels = tuple(found if factor.learns else found[np.unique(values.codes)])
        else:
            factor.width = len(values)
        return factor.encode(values)

    def _table(
        self, usable: np.ndarray, data: Data, encoded: Encoded, y: Any, observed: Any
    ) -> Table:
        X, offset = self.learner.assemble(encoded, int(np.count_nonzero(usable)))
        for parts, run in self.layout.runs():
            if len(parts) > 1 and not np.isfinite(X[:, run]).all():
                name = ":".join(part.name for part in parts)
                raise ConformalError(f"{name} is too large to compute. Rescale its columns.")
        return Table(usable, X, offset, y, self.learner.raw(data, encoded), observed)


def _length(raw: Raw) -> int:
    return len(next(iter(raw.values())))
