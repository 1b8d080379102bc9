"""`Design`: a formula and its training frame, ready to turn any frame into `Rows`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array, Rows
from pdconformal.errors import ConformalError
from pdconformal.formula.classes import fingerprints
from pdconformal.formula.columns import Column, ColumnValues
from pdconformal.formula.expression import Expression, States
from pdconformal.formula.factor import Data, Factor, new_states, selection, take, undefined
from pdconformal.formula.gaps import GAP_LEVEL, Gaps, check_rows_lost, describe_gaps, is_gap, median
from pdconformal.formula.limits import MAX_COLUMNS
from pdconformal.formula.matrix import Encoded, MatrixBuilder
from pdconformal.formula.names import Scope, column
from pdconformal.formula.odd_rows import encode_new_rows
from pdconformal.formula.quantiles import Recorder
from pdconformal.formula.relearning import FormulaEncoder, FormulaTerms
from pdconformal.formula.response import LeftSide, Response
from pdconformal.formula.terms import parse

_SAMPLE = 4 * MAX_COLUMNS


@dataclass(frozen=True, eq=False)
class EncodedFrame:
    """A frame as arrays. Only its usable rows are in `rows`."""

    usable: Array
    rows: Rows
    observed: Array | None  # the response of every row, in the units of the bounds
    gap_counts: dict[Hashable, int]  # of each predictor that has gaps
    unseen_levels: dict[str, list[Hashable]]  # by factor
    undefined: dict[str, Array]  # by term: the rows for which it cannot be computed


class Design:
    """A formula, with what it has learned from the training rows.

    Those are the rows of `frame` with a response, where `keep` is True and `gaps` allows.
    `namespace` holds the caller's variables, and `.` leaves out the columns in `reserved`.
    A column in `uncoded` gets no dummies where it is a term by itself. Under `Gaps.PASS_SOME`, a
    row is dropped for a gap in a factor or column that `gapless` names.
    """

    def __init__(
        self,
        formula: str,
        frame: pd.DataFrame,
        namespace: Mapping[str, Any],
        *,
        reserved: Collection[Hashable] = (),
        keep: Array | None = None,
        gaps: Gaps = Gaps.DROP,
        gapless: Collection[str] = (),
        uncoded: Collection[Hashable] = (),
        left_side: Callable[[Expression, pd.DataFrame], LeftSide] = LeftSide,
    ) -> None:
        scope, self.gaps = Scope(frame, namespace), gaps
        empty = _empty_columns(frame) if gaps.keeps_rows else []
        with np.errstate(all="ignore"):  # a value such as log(0) is looked for afterwards
            parsed = parse(formula, scope, [*reserved, *empty])
            self.captured, self.empty_columns = scope.captured, empty if parsed.by_dot else []
            self.row_numbers, self.dot = parsed.row_numbers, parsed.dot
            self.named = list(scope.named)
            self.left, self.left_side = left_side(parsed.response, frame), parsed.response.text
            self.columns: dict[Hashable, Column] = {}
            self._factors = {
                key: Factor(expression, self.columns, imputes=gaps is Gaps.IMPUTE)
                for key, expression in parsed.factors.items()
            }
            self.uncoded = self._leave_uncoded(uncoded, parsed.terms)
            self._gapless = [
                factor
                for factor in self._factors.values()
                if not gaps.keeps_rows
                or (factor.expression.is_offset and not factor.imputes)
                or not {factor.name, *map(str, factor.required)}.isdisjoint(gapless)
            ]
            if len(frame) > 2 * _SAMPLE:
                self._check_level_counts(frame, keep, parsed.by_dot)
            data = self._learn_columns(frame)
            keep = np.ones(len(frame), bool) if keep is None else np.asarray(keep, dtype=bool)
            #: The rows that can be predicted, and those among them that have a response.
            self.complete = self._complete(data, len(frame), None) & keep
            y, observed = self.left.read(frame, training=self.complete)
            self.trained = trained = self.complete & ~np.isnan(y)
            gap_counts = self._gap_counts(data)
            self._check_enough_rows(frame, keep & ~np.isnan(y), data)

            data, index = take(data, selection(trained)), frame.index[selection(trained)]
            states = {key: self._learn(f, data, index) for key, f in self._factors.items()}
            for factor in self._factors.values():
                factor.check_text(data, parsed.by_dot)
            encoder = self._first_encoder(parsed.terms, data, {k: v[0] for k, v in states.items()})
            self.terms = FormulaTerms(encoder, len(index))
            encoded = self._training_columns(data, index, {k: v[1] for k, v in states.items()})
            rows = self._rows(data, encoded, y[selection(trained)], np.arange(len(index)))
        if overflows := self._overflows(rows):
            raise ConformalError(f"{[*overflows][0]} is too large to compute. Rescale its columns.")
        self.training = EncodedFrame(trained, rows, observed, gap_counts, {}, {})
        for factor in self._factors.values():
            factor.warn_of_levels()

    @property
    def response(self) -> Response:
        return self.left.response

    @property
    def predictors(self) -> dict[Hashable, str]:
        """Each column on the right-hand side: "numeric", "categorical" or "date"."""
        kinds = {"number": "numeric", "duration": "numeric", "date": "date"}
        return {label: kinds.get(c.kind, "categorical") for label, c in self.columns.items()}

    @property
    def response_columns(self) -> Mapping[Hashable, Column]:
        return self.left.factor.columns

    def read(self, frame: pd.DataFrame) -> EncodedFrame:
        """Other rows, read as the training rows were. One that cannot be computed is unusable."""
        first = self.terms.first
        with np.errstate(all="ignore"):
            data = {k: c.read(column(frame, k, "The formula")) for k, c in self.columns.items()}
            y, observed, gap_counts = np.full(len(frame), np.nan), None, self._gap_counts(data)
            if all(label in frame.columns for label in self.response.columns):
                y, observed = self.left.read(frame)
            usable = self._complete(data, len(frame), first.states)
            data, y = take(data, selection(usable)), y[selection(usable)]
            found = {
                key: encode_new_rows(factor, data, first.states[key], first.fills)
                for key, factor in self._factors.items()
            }
            rows = self._rows(
                data, {k: f.columns for k, f in found.items()}, y, np.full(len(y), -1)
            )
        failed = {self._factors[k].name: f.undefined for k, f in found.items() if f.undefined.any()}
        failed = failed or self._overflows(rows)
        positions = np.flatnonzero(usable)
        if failed:
            bad = np.any([*failed.values(), *self._overflows(rows).values()], axis=0)
            rows, usable[positions[bad]] = rows[~bad], False
        unseen = {self._factors[key].name: f.unseen for key, f in found.items() if f.unseen}
        failed = {name: positions[bad] for name, bad in failed.items()}
        return EncodedFrame(usable, rows, observed, gap_counts, unseen, failed)

    def response_of(self, frame: pd.DataFrame) -> Array:
        """The left-hand side in any frame, on the model's scale."""
        with np.errstate(all="ignore"):
            return self.left.read(frame)[0]

    def _leave_uncoded(self, labels: Collection[Hashable], terms: Any) -> list[Hashable]:
        crossed = {symbol.expr for term in terms if term.degree > 1 for symbol in term.factors}
        for key, factor in self._factors.items():
            alone = factor.expression.is_column and key not in crossed
            factor.uncoded = alone and factor.expression.labels[0] in labels
        return [f.expression.labels[0] for f in self._factors.values() if f.uncoded]

    def _check_level_counts(
        self, frame: pd.DataFrame, keep: Array | None, by_dot: Collection[Hashable]
    ) -> None:
        """Sorting a million levels takes seconds, and the first rows can show it to be in vain."""
        labels = {label for factor in self._factors.values() for label in factor.expression.labels}
        head = {label: column(frame, label, "The formula").head(_SAMPLE) for label in labels}
        usable = np.ones(_SAMPLE, bool) if keep is None else np.array(keep[:_SAMPLE], dtype=bool)
        for series in () if self.gaps.keeps_rows else head.values():
            usable &= series.notna().to_numpy()
        for factor in self._factors.values():
            is_plain = factor.expression.is_column or factor.expression.is_plain_factor
            if is_plain and not factor.uncoded:
                [label] = factor.expression.labels
                sample = head[label][usable].dropna()
                factor.check_level_count(frame[label], sample, label in by_dot)

    def _learn_columns(self, frame: pd.DataFrame) -> dict[Hashable, ColumnValues]:
        as_factor: dict[Hashable, bool] = {}
        for expression in (factor.expression for factor in self._factors.values()):
            for label in expression.labels:
                as_factor[label] = as_factor.get(label, True) and label in expression.as_factor
        data = {}
        for label, only in as_factor.items():
            series = column(frame, label, "The formula")
            self.columns[label], data[label] = Column.learn(label, series, only)
        return data

    def _complete(self, data: Data, n: int, states: dict[str, States] | None) -> Array:
        """The rows with no gap but those that are filled, or left to the model."""
        complete = np.ones(n, dtype=bool)
        for factor in self._gapless:
            complete &= ~factor.gaps(data)
        for key, factor in self._factors.items():  # a term such as is.na(x) may not fill them all
            if (
                factor.expression.gap_filling_columns
                and (tried := complete & ~factor.gaps(data)).any()
            ):
                rows = take(data, tried)
                bad = undefined(factor.evaluate(rows, states[key] if states else new_states()))
                gaps = np.any(
                    [is_gap(rows[k]) for k in factor.expression.gap_filling_columns], axis=0
                )
                complete[tried] = True if bad is None else ~(bad & gaps)
        return complete

    def _gap_counts(self, data: Data) -> dict[Hashable, int]:
        required = (label for factor in self._factors.values() for label in factor.required)
        counts = {label: int(is_gap(data[label]).sum()) for label in dict.fromkeys(required)}
        return {label: count for label, count in counts.items() if count}

    def _check_enough_rows(self, frame: pd.DataFrame, with_response: Array, data: Data) -> None:
        if not len(frame):
            raise ConformalError("The frame has no rows to train on.")
        lost = int((with_response & ~self.trained).sum())
        if lost and self.gaps in (Gaps.DROP_FEW, Gaps.PASS_SOME):
            needed = {label for factor in self._gapless for label in factor.required}
            counts = self._gap_counts(take(data, with_response))
            counts = {label: count for label, count in counts.items() if label in needed}
            check_rows_lost(lost, int(with_response.sum()), counts)
        if not self.trained.any():
            gaps = {k: int(frame[k].isna().sum()) for k in [*self.response.columns, *self.columns]}
            where = describe_gaps({label: count for label, count in gaps.items() if count})
            raise ConformalError(
                f"None of the {len(frame):,} rows is complete, so there is nothing to train on"
                + (f". The gaps are in {where}. Fill them in, or leave them out." if where else ".")
            )

    def _learn(self, factor: Factor, data: Data, index: pd.Index) -> tuple[States, Any]:
        """What a factor learns from the training rows without its gaps, and their values."""
        known, states = ~factor.gaps(data), defaultdict[int, Any](Recorder)
        if not known.any():
            raise ConformalError(f"No training row has a value for {factor.name}. Leave it out.")
        data = {label: data[label][selection(known)] for label in factor.expression.labels}
        values = factor.evaluate(data, states)
        factor.learns = any(states.values())
        factor.learns_only_quantiles = all(
            state.keys() == state.asked.keys()
            and not any(states.get(inner) for inner in factor.expression.nested_calls[call])
            for call, state in states.items()
            if state
        )
        learned = defaultdict(dict, {call: dict(state) for call, state in states.items()})
        factor.check_row_wise(data, values, learned)
        factor.check_finite(values, index[selection(known)])
        if isinstance(values, pd.Categorical):
            found = values.categories  # when bins move in a refit, an empty one may fill
            levels = [*(found if factor.learns else found[np.unique(values.codes)])]
            levels += [GAP_LEVEL] * (factor.imputes and not known.all() and GAP_LEVEL not in levels)
            factor.levels = tuple(levels)
        else:
            factor.width = len(values)
        return learned, values

    def _first_encoder(self, terms: Any, data: Data, states: dict[str, States]) -> FormulaEncoder:
        filled = (f for f in self._factors.values() if f.imputes and f.levels is None)
        imputed = list(dict.fromkeys(label for factor in filled for label in factor.required))
        flagged = [label for label in imputed if is_gap(data[label]).any()]
        fills = {k: median(data[k], np.nan) for k in imputed if not self.columns[k].is_categorical}
        return FormulaEncoder(MatrixBuilder(terms, self._factors, imputed, flagged), states, fills)

    def _training_columns(self, data: Data, index: pd.Index, values: dict[str, Any]) -> Encoded:
        first, encoded = self.terms.first, {}
        for key, factor in self._factors.items():
            if (gaps := factor.gaps(data)).any() and factor.imputes and factor.levels is None:
                encoded[key] = factor.encode_rows(data, first.states[key], first.fills).columns
                factor.check_finite(encoded[key], index)
            else:
                encoded[key] = factor.encode(values[key], gaps).columns
        return encoded

    def _rows(self, data: Data, encoded: Encoded, y: Array, id: Array) -> Rows:
        first = self.terms.first
        gaps = {label: is_gap(data[label]) for label in first.builder.imputed}
        fields = first.builder.assemble(encoded, gaps, len(y))
        if self.response.classes:
            fields["fingerprint"] = fingerprints(data, len(y))
        return Rows(y=y, id=id, inputs=first.inputs(data, encoded), **fields)

    def _overflows(self, rows: Rows) -> dict[str, Array]:
        """The interactions that are infinite in some rows, with those rows."""
        crossed = ((parts, run) for parts, run in rows.layout.runs() if len(parts) > 1)
        found = {
            ":".join(p.name for p in parts): np.isinf(rows.X[:, run]) for parts, run in crossed
        }
        return {name: cells.any(axis=1) for name, cells in found.items() if cells.any()}


def _empty_columns(frame: pd.DataFrame) -> list[Hashable]:
    maybe = np.flatnonzero(frame.head(100).isna().all().to_numpy())
    return [frame.columns[j] for j in maybe if frame.iloc[:, j].isna().all()]
