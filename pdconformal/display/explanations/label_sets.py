"""`SetExplanation`: one row's label set as steps, a picture and a table to check by hand."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import pandas as pd

from pdconformal.display import markup
from pdconformal.display.explanations.base import MOST_ROWS, ExplainedRow, Explanation
from pdconformal.display.label_sets import set_text
from pdconformal.display.plot import Plot
from pdconformal.display.spec import Spec, in_order, layered, plain_axis, styled
from pdconformal.display.theme import BLUE, PALE

SCORES = {
    "probability": "A label's score is 1 less its probability",
    "ordinal": (
        "A label's score is 1 less its probability, which is first raised to the lesser of any "
        "higher ones on its two sides"
    ),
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
        self,
        row: ExplainedRow,
        table: pd.DataFrame,
        truth: Hashable | None,
        ranking: str,
        p_other: float = 0.0,
    ) -> None:
        """`ranking` says how a label's p-value is found. `p_other` is that of any other label."""
        self.table, self.labels = table, None
        if row.no_interval:
            super().__init__(row, "no set")
            self.steps = [f"{row.no_interval}, so this row has no set."]
            return
        self.labels, any_other = tuple(table.index[table["in_set"]]), p_other > row.alpha
        result = set_text(self.labels, any_other)
        super().__init__(row, result)
        scoring = row.method.scoring.format(rows="the calibration rows", scores="many scores")
        self.steps = [
            f"{SCORES[row.score]}. So a large score counts against it.",
            f"{scoring}. Each is scored at its true label.",
            ranking,
            f"The set has the labels whose p-value exceeds alpha = {row.alpha:g}: {result}.",
        ]
        if any_other:
            self.steps.append(
                f"A label that training lacked has the largest score, and the p-value "
                f"{p_other:.3g}. So the set holds any other label too."
            )
        if truth is not None:
            self._observed = markup.label(truth), any_other or truth in self.labels

    def _picture(self) -> Spec:
        table, alpha = self.table.head(MOST_ROWS), self._row.alpha
        verdicts = {"In the set": BLUE, "Left out": PALE}
        data = table[["p_value"]].assign(
            label=markup.labels(table.index, 30), verdict=np.where(table["in_set"], *verdicts)
        )
        plot = Plot(
            x=plain_axis("p_value", "p-value", [0, 1]),
            y=in_order("label", data["label"], self._row.name),
        )
        plot.add(data, "bar", color=styled("verdict", verdicts))
        plot.add_dashed("x", alpha)
        note = f"The dashed line is alpha = {alpha:g}."
        return layered(plot.layers, "Each label's p-value", [note], 420, 22 * len(data))

    def _tables(self) -> str:
        more = f"The first {MOST_ROWS} of {len(self.table):,} labels are shown."
        note = markup.note(more) if len(self.table) > MOST_ROWS else ""
        return markup.table(self.table.head(MOST_ROWS)) + note
