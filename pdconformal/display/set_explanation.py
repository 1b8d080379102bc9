"""`SetExplanation`: one row's label set as steps, a picture and a table to check by hand."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.display import markup, spec, theme
from pdconformal.display.diagnostics import DASHED
from pdconformal.display.explanation import MOST_ROWS, Explanation
from pdconformal.display.label_sets import set_text
from pdconformal.display.spec import Spec, category, layer, quantity
from pdconformal.display.steps import ExplainedRow
from pdconformal.errors import ConformalError

SCORES = {
    "probability": "A label's score is 1 less its probability",
    "cumulative": (
        "A label's score is the sum of the probabilities above its own, plus a share u of its "
        "own, where the seed and the row's predictors fix u"
    ),
}


class SetExplanation(Explanation):
    """How one row's set came about, as `SetFrame.explain` returns it.

    Attributes
    ----------
    labels : tuple
        The set that the steps lead to.
    steps : list of str
    table : DataFrame
        For each label, likeliest first: its `probability`; its `score`, if one fit decides; how
        many of the `n` calibration scores are `at_least` that; its `p_value`; and `in_set`.

    Examples
    --------
    >>> import pdconformal as pc
    >>> r = pc.datasets.load("penguins").conformal.split("species ~ bill_length_mm")
    >>> table = r.explain(0).table
    >>> bool(((1 + table["at_least"]) / (table["n"] + 1) == table["p_value"]).all())
    True
    """

    def __init__(
        self, row: ExplainedRow, table: pd.DataFrame, truth: Hashable | None, ranking: str
    ) -> None:
        """`ranking` says how a label's p-value is found."""
        self._row, self.table, self._truth = row, table, truth
        self._has_set = bool(len(table))
        self.labels = tuple(table.index[table["in_set"]]) if len(table) else None
        self.steps = [f"{row.no_interval or 'A predictor is missing'}, so this row has no set."]
        if len(table):
            scoring = row.method.scoring.format(rows="the calibration rows", scores="many scores")
            self.steps = [
                f"{SCORES[row.score]}. So a large score counts against it.",
                f"{scoring}. Each is scored at its true label.",
                ranking,
                f"The set has the labels whose p-value exceeds alpha = {row.alpha:g}: "
                f"{set_text(self.labels)}.",
            ]

    def plot(self) -> Any:
        """The picture, as an Altair chart.

        Examples
        --------
        >>> import pdconformal as pc
        >>> r = pc.datasets.load("penguins").conformal.split("species ~ bill_length_mm")
        >>> r.explain(0).plot().properties(height=120).height
        120
        """
        from pdconformal.display.chart import from_spec

        if self.labels is None:
            raise ConformalError(f"There is nothing to draw. {self.steps[0]}")
        return from_spec(self._picture())

    def _picture(self) -> Spec:
        table, alpha = self.table.head(MOST_ROWS), self._row.alpha
        names = markup.labels(table.index, 30)
        verdict = np.where(table["in_set"], "In the set", "Left out")
        data = pd.DataFrame({"label": names, "p": table["p_value"].to_numpy(), "verdict": verdict})
        scale = {"domain": ["In the set", "Left out"], "range": [theme.BLUE, theme.PALE]}
        x = quantity("p", "p-value", scale=spec.fixed([0, 1]))
        y = category("label", self._row.name, scale={"domain": names})
        layers = [
            layer(data, "bar", x=x, y=y, color=category("verdict", scale=scale)),
            layer(pd.DataFrame({"p": [alpha]}), "rule", DASHED, x=x),
        ]
        note = f"The dashed line is alpha = {alpha:g}."
        return spec.layered(layers, "Each label's p-value", [note], 420, 22 * len(names))

    def _title(self) -> str:
        found = "no set" if self.labels is None else set_text(self.labels)
        return f"Row {self._row.label} at {markup.percent(1 - self._row.alpha)}: {found}"

    def _verdict(self) -> list[str]:
        if self._truth is None:
            return []
        verdict = "covered" if self._truth in (self.labels or ()) else "missed"
        return [f"The observed {self._row.name}, {markup.label(self._truth)}, is {verdict}."]

    def _working(self) -> list[str]:
        more = f"The first {MOST_ROWS} of {len(self.table):,} labels are shown."
        return [
            markup.image(self._picture(), self._title()),
            markup.table(self.table.head(MOST_ROWS)),
            markup.note(more * (len(self.table) > MOST_ROWS)),
        ]
