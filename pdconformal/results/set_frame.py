"""`SetFrame`: the input's rows with their label sets."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.data.batch import Batch
from pdconformal.display import label_sets
from pdconformal.display.explanations.label_sets import SetExplanation
from pdconformal.display.spec import Spec
from pdconformal.display.table import Plotter
from pdconformal.errors import counted, listing, warn
from pdconformal.fitting.label_predictor import LabelPredictor
from pdconformal.fitting.options import Alphas
from pdconformal.formula import numbers
from pdconformal.formula.classes import label_array
from pdconformal.results import coverage
from pdconformal.results.base_frame import ResultFrame
from pdconformal.results.coverage import ANY_OTHER
from pdconformal.results.explain import explain_set, locate, set_identifiers


class SetFrame(ResultFrame):
    """The input's rows, followed by `pred`, `labels`, `size` and `covered`.

    `pred` is the likeliest label, and `labels` is the set: a tuple, likeliest first, which may be
    empty. Write ``r["size"]``, since ``r.size`` is pandas' count of cells. As for `IntervalFrame`,
    frames derived from it are plain ones.

    Where rare labels make a new one likely, a set holds every label and any other. The result then
    has the further column `any_other`, which marks those sets.

    Examples
    --------
    >>> import pdconformal as pc
    >>> penguins = pc.datasets.load("penguins")
    >>> r = penguins.conformal.cv_plus("species ~ bill_length_mm", new_data={"bill_length_mm": 47})
    >>> r["labels"].item()
    ('Gentoo', 'Chinstrap')
    """

    _added_columns = ("pred", "labels", "size")

    @property
    def plot(self) -> Plotter:
        """``r.plot(x=, facet=)`` is an Altair chart; ``r.plot.scatter`` is pandas'.

        With `x`, one numeric predictor or few rows, each label has a lane that shows the sets which
        hold it. Otherwise each class has a bar of its sets' sizes and misses.
        """
        return Plotter(self)

    def explain(
        self, label: Hashable, alpha: float | None = None, *, occurrence: int = 0
    ) -> SetExplanation:
        """Show how one row's set came about, with the numbers to check it by hand.

        Parameters
        ----------
        label : index label
        alpha, occurrence
            As for `IntervalFrame.explain`.

        Returns
        -------
        SetExplanation

        Examples
        --------
        >>> import pdconformal as pc
        >>> r = pc.datasets.load("penguins").conformal.split("species ~ bill_length_mm")
        >>> r.explain(0).labels
        ('Adelie',)
        """
        row, explained = locate(self, label, alpha, occurrence, ["labels"])
        return explain_set(row, explained, self._origin)

    def _coverage(self, alpha: Array, by: Any, cluster: Array | None) -> pd.DataFrame:
        rows = {"covered": numbers(self["covered"]), "mean_size": numbers(self["size"])}
        table = pd.DataFrame({"alpha": alpha, **rows})
        return coverage.coverage_by_group(self, table, by, cluster)

    def _chart(self, x: Hashable | None = None, facet: Hashable | None = None) -> Spec:
        classes, title = self._origin.predictor.classes, self._chart_title("Edited sets")
        return label_sets.chart(self, self._roles(), classes, title, x, facet)

    def _picture(self) -> Spec:
        return self._chart()

    def _format(self, corner: pd.DataFrame) -> None:
        sets = map(label_sets.set_text, corner["labels"], self._holds_any_other(corner))
        corner["labels"] = list(sets)

    def _holds_any_other(self, rows: pd.DataFrame) -> Array:
        if ANY_OTHER not in self._claimed:
            return np.zeros(len(rows), bool)
        return rows[ANY_OTHER].to_numpy()

    def _notes(self) -> list[str]:
        size, predictor = numbers(self["size"]), self._origin.predictor
        notes, known = [], int((size >= 0).sum())
        empty = int((size == 0).sum())
        if empty:
            notes.append(
                f"Empty sets: {empty:,} of {known:,}. No label fits those rows as well as the "
                "target asks; each counts as a miss."
            )
        counts = np.bincount(predictor.rows.y.astype(np.intp))
        lone = [predictor.classes[k] for k in np.flatnonzero(counts == 1).tolist()]
        if lone:
            notes.append(
                f"Seen only once: {listing(lone, 3)}. That suggests that about {len(lone):,} in "
                f"{counts.sum():,} new rows will have a new label, which no set can name."
            )
        open_sets = int(self._holds_any_other(self).sum())
        if open_sets:
            notes.append(
                f"Sets that hold every label, and any other too: {open_sets:,} of {known:,}. A "
                "larger alpha, more rows or merging the rare labels would make them smaller."
            )
        return notes


def set_frame(
    fit: Any, predictor: LabelPredictor, frame: pd.DataFrame, batch: Batch, alphas: Alphas
) -> SetFrame:
    found = predictor.label_sets(batch, alphas.values)
    classes, observed, order = predictor.classes, batch.observed, found.order
    pred = label_array(classes, np.where(np.isnan(found.probabilities[:, 0]), -1, order[:, 0]))
    columns = {}
    for alpha in alphas.values:
        members = found.members_in_order(alpha)[batch.usable]
        chosen = np.where(members, order[batch.usable], -1).tolist()
        tuples = (tuple(classes[k] for k in row if k >= 0) for row in chosen)
        sets = np.full(len(pred), np.nan, dtype=object)
        sets[batch.usable] = np.fromiter(tuples, dtype=object)
        columns[alpha] = {"pred": pred, "labels": sets, "size": batch.spread(members.sum(1))}
        if found.holds_any_other(min(alphas.values)).any():
            columns[alpha][ANY_OTHER] = found.holds_any_other(alpha)

    labels = None if observed is None else _responses(predictor, frame, observed)
    return SetFrame._of(
        fit, predictor, frame, batch, found, alphas.listed, labels, columns, set_identifiers(batch)
    )


def _responses(predictor: LabelPredictor, frame: pd.DataFrame, observed: Array) -> Any:
    """Each row's label. It warns of any that training lacked."""
    values, known = predictor.read_labels(frame), len(predictor.classes)
    unseen = observed >= known
    if unseen.any():
        new = values[unseen].unique().tolist()
        warn(
            f"No training row has {predictor.response_name} = {listing(new)}, so no set can name "
            f"that. Of the {counted(int(unseen.sum()), 'row')} with such a label, only those whose "
            "set holds any other label are covered. Add rows of each class to the training frame."
        )
    return label_array(values.categories.tolist(), values.codes)
