"""From a user's frame to `Rows`: the formula's arrays, with weights and groups beside them."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array, Rows
from pdconformal.data.matching import training_ids
from pdconformal.data.row_options import Groups, Shift, Weights
from pdconformal.errors import ConformalError, listing, warn
from pdconformal.formula import Design, Table, column


@dataclass(frozen=True, eq=False)
class Batch:
    """A frame to predict. Only its usable rows are in `rows`."""

    frame: pd.DataFrame
    usable: Array
    rows: Rows
    observed: Array | None  # the response of every row, in the units of the bounds

    def take(self, positions: Array) -> Batch:
        usable = self.usable[positions]
        rows = self.rows[(np.cumsum(self.usable) - 1)[positions[usable]]]
        observed = None if self.observed is None else self.observed[positions]
        return Batch(self.frame.iloc[positions], usable, rows, observed)

    def spread(self, values: Array) -> Array:
        """Put values of the usable rows in their places, with NaN for the others."""
        if len(values) == len(self.usable):
            return values
        placed = np.full(len(self.usable), np.nan)
        placed[self.usable] = values
        return placed


class Reader:
    """Learns from the training frame how to read it, and any other frame, in the same way."""

    def __init__(
        self,
        frame: pd.DataFrame,
        formula: str,
        namespace: Mapping[str, Any],
        *,
        by: Any,
        shift: Any,
        sample_weight: Any,
        spread_formula: str | None,
        reserved: list[Hashable],
    ) -> None:
        frame = frame.copy()  # later edits by the user must not show through
        self.groups = None if by is None else Groups(by, frame)
        self.weights = None if sample_weight is None else Weights(sample_weight, "sample_weight")
        self.shift = None if shift is None else Shift(shift)
        named = [option.name for option in (self.weights, self.shift) if option]
        reserved = [*reserved, *(name for name in named if name is not None)]
        keep = None if self.groups is None else self.groups.present(frame)
        self.design = design = Design(formula, frame, namespace, reserved=reserved, keep=keep)
        self.spread = None
        if spread_formula is not None:
            text = f"{formula.partition('~')[0]} ~ {spread_formula.rpartition('~')[2]}"
            self.spread = Design(
                text, frame, namespace, reserved=reserved, keep=design.table.usable
            )
            if (keep := self.spread.table.usable).sum() < design.table.usable.sum():
                self.design = design = Design(
                    formula, frame, namespace, reserved=reserved, keep=keep
                )
        self.hidden = [c for c in design.response.columns if c not in design.predictors]
        named += self.groups.names if self.groups else []
        if leaked := [name for name in self.hidden if name in named]:
            raise ConformalError(
                f"{leaked[0]!r} is the response, which a new row does not have yet, so it cannot "
                "set by, shift or sample_weight. Use another column."
            )
        self.extras: list[Hashable] = []

        table, spread = design.table, self.spread.table if self.spread else None
        assert table.y is not None
        known = ~np.isnan(table.y)
        rows = self._rows(frame, table.usable, table, spread)
        rows = replace(rows, id=np.where(known, np.cumsum(known) - 1, -1))
        if self.groups:
            rows = replace(rows, group=self.groups.learn(frame[table.usable], known))
        if self.weights:
            rows = replace(rows, weight=self.weights.read(frame, table.usable, needed=known))
        self.own = Batch(frame, table.usable, rows, table.observed)
        self.trained = np.flatnonzero(table.usable)[known]  # positions in the frame
        for option, values in ((self.weights, rows.weight), (self.shift, rows.ratio)):
            if option and values is not None and not values[known].any():
                raise ConformalError(f"{option} is zero in every row. Give some rows a weight.")

    @property
    def training(self) -> Rows:
        rows = self.own.rows
        return rows if len(rows) == len(self.trained) else rows[rows.id >= 0]

    def label(self, id: int) -> str:
        return listing([self.own.frame.index[self.trained[id]]])

    def carry(self, names: list[Hashable]) -> None:
        """Have these columns travel with the rows, as the user stored them."""
        self.extras = names
        self.own = replace(self.own, rows=self._with_extras(self.own))

    def own_rows(self, weigh: bool) -> Batch:
        """The training frame itself, as rows to predict."""
        if weigh and self.weights:
            self.weights.read(self.own.frame, self.own.usable)
        for name, levels in self.design.untrained_levels.items():
            warn(
                f"No row with a response has {name} = {listing(levels)}, so the model knows "
                "nothing of such rows. Their intervals may cover less."
            )
        return self.own

    def read(self, frame: pd.DataFrame, training: Rows, weigh: bool) -> Batch:
        """Other rows. Those that are training rows get their `id`."""
        table, spread = self.design.read(frame), self.spread.read(frame) if self.spread else None
        usable = table.usable if spread is None else table.usable & spread.usable
        if self.groups:
            usable = usable & self.groups.present(frame)
        rows = self._rows(frame, usable, table, spread)
        if self.groups:
            rows = replace(rows, group=self.groups.read(frame[usable]))
        if self.weights and weigh:
            rows = replace(rows, weight=self.weights.read(frame, usable))
        if table.y is not None:
            index = frame.index if usable.all() else frame.index[usable]
            known = self.own.frame.index
            known = known if len(known) == len(training) else known[self.trained]
            rows = replace(rows, id=training_ids(index, rows, known, training))
        batch = Batch(frame, usable, rows, table.observed)
        return replace(batch, rows=self._with_extras(batch))

    def _rows(self, frame: pd.DataFrame, usable: Array, table: Table, spread: Table | None) -> Rows:
        rows = _as_rows(table, usable)
        return replace(
            rows,
            spread=None if spread is None else _as_rows(spread, usable),
            ratio=self.shift.ratios(frame, usable, self.hidden) if self.shift else None,
        )

    def _with_extras(self, batch: Batch) -> Rows:
        if not self.extras:
            return batch.rows
        raw = {str(k): column(batch.frame, k, "The model").array[batch.usable] for k in self.extras}
        return replace(batch.rows, raw=raw)


def _as_rows(table: Table, usable: Array) -> Rows:
    count = len(table.X)
    y = np.full(count, np.nan) if table.y is None else table.y
    rows = Rows(table.X, y, np.full(count, -1), table.offset, raw=table.raw)
    return rows if usable.sum() == count else rows[usable[table.usable]]
