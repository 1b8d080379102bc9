"""`Fit.effect`: the answer along one predictor, with the others at typical values."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import evenly
from pdconformal.data.batch import Batch, rename_clashes
from pdconformal.display import markup
from pdconformal.display.inspection import MOST_PANELS, EffectTable, Panel
from pdconformal.errors import ConformalError, suggestion
from pdconformal.fitting.label_predictor import LabelPredictor
from pdconformal.fitting.predictor import Predictor
from pdconformal.formula import numbers
from pdconformal.results.checks.evidence import stream, thinned
from pdconformal.results.inspection.errors import held_out_errors
from pdconformal.results.reports import guarantee_of_fit, predictor_kinds

GRID = 50
FEW_VALUES = 12  # a number with no more is shown at each of them
MOST_POINTS = 600  # in each panel


def effect(
    predictor: Predictor, name: Hashable | None, by: Hashable | None, at: Any, alpha: float
) -> pd.DataFrame:
    if not isinstance(at, Mapping | None):
        raise ConformalError('at= takes a dict of values, such as at={"age": 40}.')
    kinds, at = predictor_kinds(predictor.reader), dict(at or {})
    for option, given in (("effect", [name]), ("by=", [by]), ("at=", at)):
        for label in given:
            if label is not None and not (isinstance(label, Hashable) and label in kinds):
                hint = suggestion(label, kinds)
                raise ConformalError(f"{option} takes a predictor, and {label!r} is none. {hint}")
    for label, value in at.items():
        if not pd.api.types.is_scalar(value) or pd.isna(value):
            raise ConformalError(
                f"at= takes one value for {label!r}. For several, use by={label!r}."
            )
    named = [label for label in (name, by, *at) if label is not None]
    if len(set(named)) < len(named):
        raise ConformalError("Name a predictor only once, among the effect's own, by= and at=.")
    names = [k for k in predictor.design.predictors if k not in named]
    names = names if name is None else [name]
    if not names:
        raise ConformalError("No predictor is left to show the effect of.")
    with predictor.runner.call():
        effects = _Effects(predictor, kinds, by, at, alpha)
        panels = [effects.panel(label) for label in predictor.runner.counted(names)]
    table = pd.concat([_tidy(panel, by, name is not None) for panel in panels], ignore_index=True)
    response, level = str(predictor.response_name), markup.percent(1 - alpha)
    held = [
        f"{k} = {markup.cells(pd.Series([effects.held[k]]))[0]}"
        for k in kinds
        if k not in (name, by)
    ]
    title = f"{level} prediction intervals for {response}"
    marks = "The points are the training rows."
    if predictor.has_classes:
        title = f"Chances of {response}, and its {level} label sets"
        marks = "A solid point is in the set."
    elif held:
        marks = "The points are training rows, each moved to those values with its held-out error."
    if held:
        more = f" and {len(held) - 12:,} more" if len(held) > 12 else ""
        marks = f"The other predictors are held at {', '.join(held[:12])}{more}. {marks}"
    caption = [
        title,
        marks,
        f"{guarantee_of_fit(predictor, alpha).words} Coverage is an average over real rows, and no "
        "promise for each point of the curve. It shows association, and not cause.",
    ]
    if len(panels) > MOST_PANELS:
        caption.append(f"The first {MOST_PANELS} of {len(panels):,} are drawn.")
    return EffectTable.of(table, panels=panels, by=by, name=response, caption=caption)


class _Effects:
    """What the panels share: the training rows, and the values at which predictors are held."""

    def __init__(
        self,
        predictor: Predictor,
        kinds: dict[Hashable, str],
        by: Hashable | None,
        at: dict[Hashable, Any],
        alpha: float,
    ) -> None:
        self.predictor, self.kinds, self.by, self.alpha = predictor, kinds, by, alpha
        reader = predictor.reader
        frame = reader.frame[reader.design.trained].reset_index(drop=True)
        unused = [*reader.response_columns, predictor.options.cluster]
        self.frame = frame.loc[:, [k in kinds or k not in unused for k in frame.columns]]
        # Weights are no predictors, but new rows may need them.
        self.held = {k: frame[k].median() for k in reader.weight_columns if k not in kinds}
        self.held |= {k: _typical(frame[k], kind) for k, kind in kinds.items()} | at
        self.levels = pd.Series([None]) if by is None else _levels(frame[by], kinds[by])
        self.errors = None if predictor.has_classes else held_out_errors(predictor)

    def panel(self, name: Hashable) -> Panel:
        values = _along(self.frame[name], self.kinds[name])
        x = pd.concat([values] * len(self.levels))
        grid = pd.DataFrame({"x": x.array, "group": self.levels.repeat(len(values)).array})
        curves = self._answers(self._read(name, grid)).join(grid).reset_index(drop=True)
        return Panel(name, self.kinds[name], curves, self._points(name))

    def _read(self, name: Hashable, varied: pd.DataFrame) -> Batch:
        """Rows with the held values, but for `x` of this predictor and `group` of `by`."""
        rows = self.frame.iloc[np.zeros(len(varied), int)].set_axis(varied.index)
        for label, values in (self.held | {name: varied["x"], self.by: varied["group"]}).items():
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
        return pd.DataFrame(predictor.intervals(batch, [self.alpha]).columns(self.alpha))

    def _points(self, name: Hashable) -> pd.DataFrame | None:
        """Training rows, each moved to the held values, where it keeps its held-out error."""
        predictor, by, errors = self.predictor, self.by, self.errors
        if errors is None:
            return None
        shown = thinned(
            np.arange(predictor.n), MOST_POINTS, stream(predictor.options.seed, "effect")
        )
        rows = self.frame.iloc[shown].dropna(subset=[name] if by is None else [name, by])
        points = pd.DataFrame({"x": rows[name], "group": None if by is None else rows[by]})
        if by is not None and self.kinds[by] != "categorical":  # it goes to the nearest curve
            distances = np.abs(numbers(rows[by])[:, None] - numbers(self.levels))
            points["group"] = self.levels.array[distances.argmin(axis=1)]
        batch = self._read(name, points)
        band = errors.model(batch.rows)
        y = band.centre + band.spread * errors.standardised[rows.index[batch.usable]]
        return points.assign(y=batch.spread(predictor.scale.response.undo(y)))


def _typical(values: pd.Series, kind: str) -> Any:
    if kind == "categorical" or values.dtype.kind == "b":
        return values.value_counts().index[0]
    if values.dtype.kind == "O":
        return values.dropna().sort_values().iloc[values.count() // 2]
    return values.median()


def _along(values: pd.Series, kind: str) -> pd.Series:
    """Its levels, or a grid over its range."""
    distinct = values.dropna().drop_duplicates().sort_values(ignore_index=True)
    if kind == "categorical" or len(distinct) <= FEW_VALUES:
        return distinct
    if values.dtype.kind in "iuf":
        return pd.Series(np.linspace(float(distinct.iloc[0]), float(distinct.iloc[-1]), GRID))
    return distinct.iloc[evenly(len(distinct), GRID)]


def _levels(values: pd.Series, kind: str) -> pd.Series:
    """Those of `by`. A number stands at its 10th, 50th and 90th percentiles."""
    levels = _along(values, kind)
    if kind == "categorical" or len(levels) <= 3:
        return levels
    ordered = values.dropna().sort_values()
    return ordered.iloc[(np.array([0.1, 0.5, 0.9]) * len(ordered)).astype(int)].drop_duplicates()


def _tidy(panel: Panel, by: Hashable | None, alone: bool) -> pd.DataFrame:
    answers = panel.curves.drop(columns=["x", "group"])
    keys: dict[Hashable, Any] = {panel.name: panel.curves["x"]}
    if not alone:
        keys = {"predictor": [panel.name] * len(answers), "value": panel.curves["x"].astype(object)}
    if by is not None:
        keys[f"{by}_input" if by in keys else by] = panel.curves["group"]
    return pd.concat([rename_clashes(pd.DataFrame(keys), answers)[0], answers], axis=1)
