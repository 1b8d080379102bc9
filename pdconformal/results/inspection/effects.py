"""`Fit.effect`: the answer along one predictor, with the others at typical values."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.data.batch import Batch
from pdconformal.display import markup
from pdconformal.display.inspection import EffectTable, Panel
from pdconformal.errors import ConformalError, suggestion
from pdconformal.fitting.label_predictor import LabelPredictor
from pdconformal.fitting.predictor import Predictor
from pdconformal.results.checks.evidence import stream, thinned
from pdconformal.results.inspection.errors import HeldOutErrors, held_out_errors

GRID = 50
FEW_VALUES = 12  # a number with no more is shown at each of them
MOST_POINTS = 600  # in each panel


def effect(
    predictor: Predictor, name: Hashable | None, by: Hashable | None, at: Any, alpha: float
) -> pd.DataFrame:
    if not isinstance(at, Mapping | None):
        raise ConformalError('at= takes a dict of values, such as at={"age": 40}.')
    effects, at = _Effects(predictor, alpha), dict(at or {})
    for option, given in (("effect", [name]), ("by=", [by]), ("at=", at)):
        for label in given:
            if label is not None and not (isinstance(label, Hashable) and label in effects.kinds):
                hint = suggestion(label, effects.kinds)
                raise ConformalError(f"{option} takes a predictor, and {label!r} is none. {hint}")
    for label, value in at.items():
        if not pd.api.types.is_scalar(value) or pd.isna(value):
            raise ConformalError(
                f"at= takes one value for {label!r}. For several, use by={label!r}."
            )
    named = [label for label in (name, by, *at) if label is not None]
    if len(set(named)) < len(named):
        raise ConformalError("Name a predictor only once, among the effect's own, by= and at=.")
    names = [k for k in predictor.reader.design.predictors if k not in named]
    names = names if name is None else [name]
    if not names:
        raise ConformalError("No predictor is left to show the effect of.")
    held = {k: _typical(effects.frame[k], kind) for k, kind in effects.kinds.items()} | at
    with predictor.problem.runner.call():
        errors = None if predictor.has_classes else held_out_errors(predictor)
        panels = [
            effects.panel(label, by, held, errors)
            for label in predictor.problem.runner.counted(names)
        ]
    table = pd.concat(
        [_tidy(panel, by, alone=name is not None) for panel in panels], ignore_index=True
    )
    others = [k for k in held if k != by and (name is None or k != name)]
    return EffectTable.of(
        table,
        panels=panels,
        by=by,
        name=str(predictor.response_name),
        alpha=alpha,
        held={k: markup.cells(pd.Series([held[k]]))[0] for k in others},
        guarantee=predictor.guarantee(alpha).words,
    )


class _Effects:
    def __init__(self, predictor: Predictor, alpha: float) -> None:
        reader = predictor.reader
        self.predictor, self.alpha = predictor, alpha
        frame = reader.frame[reader.design.trained].reset_index(drop=True)
        unused = [*reader.response_columns, predictor.options.cluster]
        self.kinds = dict(reader.design.predictors)
        self.kinds |= reader.spread.predictors if reader.spread else {}
        for label in reader.groups.names if reader.groups else ():
            self.kinds[label] = "categorical"
        self.frame = frame.loc[:, [k in self.kinds or k not in unused for k in frame.columns]]
        # Weights are no predictors, but new rows may need them.
        weights = [w.name for w in (reader.weights, reader.shift) if w and w.name is not None]
        self.weights = {k: frame[k].median() for k in weights if k not in self.kinds}
        self.shown = thinned(
            np.arange(len(frame)), MOST_POINTS, stream(predictor.options.seed, "effect")
        )

    def panel(
        self,
        name: Hashable,
        by: Hashable | None,
        held: Mapping[Hashable, Any],
        errors: HeldOutErrors | None,
    ) -> Panel:
        values = _along(self.frame[name], self.kinds[name])
        levels = pd.Series([None]) if by is None else _levels(self.frame[by], self.kinds[by])
        x, group = (v.reset_index(drop=True) for v in _crossed(values, levels))
        batch = self._read(len(x), held, {name: x, by: group})
        curves = self._answers(batch)
        curves = curves.assign(x=x.array.take(curves.index), group=group.array.take(curves.index))
        points = None if errors is None else self._points(name, by, levels, held, errors)
        return Panel(name, self.kinds[name], curves.reset_index(drop=True), points)

    def _read(self, count: int, held: Mapping[Hashable, Any], varied: Mapping[Any, Any]) -> Batch:
        rows = self.frame.iloc[np.zeros(count, int)].reset_index(drop=True)
        for label, values in {**self.weights, **held, **varied}.items():
            if label is not None:
                rows[label] = values
        batch = self.predictor.reader.read(rows)
        batch.warn_of_unseen_levels()
        return batch

    def _answers(self, batch: Batch) -> pd.DataFrame:
        """Under the position of their row in the batch."""
        predictor = self.predictor
        if isinstance(predictor, LabelPredictor):
            sets, count = predictor.label_sets(batch, [self.alpha]), len(batch.usable)
            columns = {
                "label": list(predictor.classes) * count,
                "probability": sets.probabilities.ravel(),
                "in_set": sets.members(self.alpha).ravel(),
            }
            return pd.DataFrame(columns, np.arange(count).repeat(len(predictor.classes)))
        found = predictor.intervals(batch, [self.alpha])
        _, lower, upper, width, _ = found.bounds[0]
        return pd.DataFrame({"pred": found.pred, "lower": lower, "upper": upper, "width": width})

    def _points(
        self,
        name: Hashable,
        by: Hashable | None,
        levels: pd.Series,
        held: Mapping[Hashable, Any],
        errors: HeldOutErrors,
    ) -> pd.DataFrame:
        """Training rows, each moved to the held values, where it keeps its held-out error."""
        varied: Collection[Hashable] = [name] if by is None else [name, by]
        rows = self.frame.iloc[self.shown].dropna(subset=list(varied))
        x, group = rows[name].reset_index(drop=True), None
        if by is not None:
            group = _nearest(rows[by].reset_index(drop=True), levels, self.kinds[by])
        batch = self._read(len(x), held, {name: x, by: group})
        band = errors.model(batch.rows)
        y = band.centre + band.spread * errors.standardised[rows.index[batch.usable]]
        return pd.DataFrame(
            {"x": x, "group": group, "y": batch.spread(self.predictor.scale.response.undo(y))}
        )


def _typical(values: pd.Series, kind: str) -> Any:
    if kind == "categorical" or values.dtype.kind == "b":
        return values.value_counts().index[0]
    return (
        values.median()
        if values.dtype.kind != "O"
        else values.dropna().sort_values().iloc[values.count() // 2]
    )


def _along(values: pd.Series, kind: str) -> pd.Series:
    """Its levels, or a grid over its range."""
    distinct = values.dropna().drop_duplicates().sort_values(ignore_index=True)
    if kind == "categorical" or len(distinct) <= FEW_VALUES:
        return distinct
    if values.dtype.kind in "iuf":
        return pd.Series(np.linspace(float(distinct.iloc[0]), float(distinct.iloc[-1]), GRID))
    return distinct.iloc[np.unique(np.linspace(0, len(distinct) - 1, GRID).astype(int))]


def _levels(values: pd.Series, kind: str) -> pd.Series:
    """Those of `by`. A number stands at its 10th, 50th and 90th percentiles."""
    levels = _along(values, kind)
    if kind == "categorical" or len(levels) <= 3:
        return levels
    ordered = values.dropna().sort_values()
    return ordered.iloc[(np.array([0.1, 0.5, 0.9]) * len(ordered)).astype(int)].drop_duplicates()


def _nearest(values: pd.Series, levels: pd.Series, kind: str) -> pd.Series:
    if kind == "categorical":
        return values
    distances: Array = np.abs(values.to_numpy()[:, None] - levels.to_numpy())
    return levels.iloc[distances.argmin(axis=1)].reset_index(drop=True)


def _crossed(values: pd.Series, levels: pd.Series) -> tuple[pd.Series, pd.Series]:
    return pd.concat([values] * len(levels)), levels.repeat(len(values))


def _tidy(panel: Panel, by: Hashable | None, alone: bool) -> pd.DataFrame:
    answers = panel.curves.drop(columns=["x", "group"])
    keys: dict[Hashable, Any] = {panel.name: panel.curves["x"]}
    if not alone:
        keys = {"predictor": [panel.name] * len(answers), "value": panel.curves["x"].astype(object)}
    if by is not None:
        keys[by] = panel.curves["group"]
    renamed = {f"{k}_input" if k in answers else k: values for k, values in keys.items()}
    return pd.concat([pd.DataFrame(renamed), answers], axis=1)
