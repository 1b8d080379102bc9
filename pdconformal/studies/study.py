"""`Study`: the tidy result of `compare`, `choose_folds` and `simulate`."""

from __future__ import annotations

import textwrap

import numpy as np
import pandas as pd

from pdconformal.display import markup
from pdconformal.display.spec import Spec
from pdconformal.display.study import chart, readable
from pdconformal.display.table import CaptionedFrame
from pdconformal.studies.summary import StudyKind, heading, notes, repeats_in_words, summarise

LONGEST_LABEL = 28


class _StudyTable(CaptionedFrame):
    """What a study and its summary have in common."""

    @property
    def _about(self) -> StudyKind:
        return self._facts["about"]

    def _for_show(self) -> pd.DataFrame:
        """With short labels and, in a comparison's summary, the best first."""
        table = pd.DataFrame(self)
        if "formula" in table:
            table = table.assign(formula=table["formula"].map(_short_names(self._about)))
        if self._about.kind == "compare" and "difference" in table:
            order = table["alpha"].factorize()[0]
            table = table.iloc[np.lexsort((table["difference"], order))].reset_index(drop=True)
        return table

    def _panels(self) -> Spec:
        return chart(self._for_show(), None)

    def _chart(self) -> Spec:
        title, *said = self._caption()
        formulas = _formulas(self._about)
        if len(formulas) == 1:
            title += f": {formulas.pop()}"
        lines = [line for sentence in formulas + said for line in textwrap.wrap(sentence, 135)]
        title = textwrap.shorten(title, 110)
        return self._panels() | {"title": {"text": title, "subtitle": lines, "offset": 12}}


class StudySummary(_StudyTable):
    """The means of a study, with the sentences that go with them."""


class Study(_StudyTable):
    """One row for each repeat, method and alpha (and `n`, formula, model and score).

    It shows as its summary, and ``.plot()`` gives that picture as an Altair chart. It is a real
    DataFrame, and frames derived from it, such as ``.head()``, are plain ones. Its columns are:

    - `repeat`, `n`, `formula`, `method`, `model`, `score`, `alpha`: which trial the row is.
    - `coverage`, `mean_width`, `median_width`, `interval_score`, `crps`: over the test rows. With a
      one-sided bound there are also `mean_bound` and `quantile_score`. Label sets have
      `coverage` and `mean_size`.
    - `guarantee`: the proven lower bound on coverage, or NaN. `note` says what it assumes.
    - `n_fits`, `seconds`: the cost of fitting and predicting, for all alphas together.
    - `n_test`: the test rows scored. Of these, `n_unseen` had a level or group that training
      lacked, `n_infinite` an infinite interval and `n_empty` an empty one.
    - `n_dropped`, `n_missing`: training rows and test rows left out for missing values.

    Examples
    --------
    >>> import pdconformal as pc
    >>> engel = pc.datasets.load("engel")
    >>> study = engel.conformal.compare("foodexp ~ income", methods=["split", "full"], repeats=5)
    >>> len(study)
    10
    """

    def summary(self) -> StudySummary:
        """Means over the repeats, with their standard errors.

        Returns
        -------
        DataFrame
            One row for each method and alpha (and `n`, formula, model and score). `coverage`,
            `mean_width` and `interval_score` each have a standard error, `coverage_se` and so
            on, and `se_over` says what those measure: over splits of one data set, they do not
            cover sampling of the data. `median_width` is the median over the repeats, and stays
            finite when a few intervals are not. `guarantee` is the least. `n_fits`, `seconds`
            and `n_dropped` are means, and the other counts are totals. `difference` is how far
            the interval score (for one side, the quantile score; for label sets, the mean size)
            lies above the best candidate's, and `difference_se` is its paired standard error.

        Examples
        --------
        >>> import pdconformal as pc
        >>> engel = pc.datasets.load("engel")
        >>> study = engel.conformal.compare("foodexp ~ income", methods=["split", "full"])
        >>> study.summary()[["method", "repeats", "guarantee", "se_over"]]
          method  repeats  guarantee      se_over
        0  split       20        0.9  splits only
        1   full       20        0.9  splits only
        """
        table = summarise(self, self._about)
        return StudySummary.of(table, about=self._about, caption=self._caption())

    def _caption(self) -> list[str]:
        return [heading(self, self._about), *notes(self, self._about)]

    def _panels(self) -> Spec:
        return chart(self.summary()._for_show(), self._for_show())

    def _table(self) -> pd.DataFrame:
        return readable(self.summary()._for_show())

    def _body(self) -> str:
        table = markup.table(self._table(), index=False)
        lines = _formulas(self._about)
        formulas = "".join(markup.paragraph(markup.code(line)) for line in lines)
        picture = markup.image(self._panels(), "Charts of the study")
        return formulas + table + picture + markup.note(self._footer())

    def _footer(self) -> str:
        return (
            f"Means ± standard errors, from {repeats_in_words(self, self._about)}. "
            ".head() shows the figures of each, and .summary() the means as numbers."
        )

    def _text(self) -> str:
        title, *said = self._caption()
        formulas = _formulas(self._about)
        if formulas:
            title += f": {'; '.join(formulas)}"
        table = self._table().to_string(index=False, max_rows=60)
        return f"{markup.wrapped([title])}\n{table}\n{markup.wrapped([self._footer(), *said])}"


def _formulas(about: StudyKind) -> list[str]:
    """Those that the table's own labels do not spell out."""
    if len(about.formulas) == 1:
        return list(about.formulas.values())
    names = _short_names(about)
    return [
        f"{names[label]}: {text}"
        for label, text in about.formulas.items()
        if names[label].split() != text.split()
    ]


def _short_names(about: StudyKind) -> dict[str, str]:
    """The formulas' labels or, if any is long, numbers."""
    if max(map(len, about.formulas)) <= LONGEST_LABEL:
        return {label: label for label in about.formulas}
    return {label: f"formula {k + 1}" for k, label in enumerate(about.formulas)}
