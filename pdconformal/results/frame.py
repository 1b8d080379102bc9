"""`IntervalFrame`: the input's rows with their intervals, and a record of how they were made."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.data.batch import Batch
from pdconformal.display import markup, report
from pdconformal.display.diagnostics import CoverageTable, SummaryTable
from pdconformal.display.explanation import Explanation
from pdconformal.display.intervals import Drawing
from pdconformal.display.notebook import NotebookDisplay
from pdconformal.display.spec import Spec
from pdconformal.display.table import Plotter, fingerprint
from pdconformal.errors import ConformalError
from pdconformal.fitting.predictor import Bounds, Intervals
from pdconformal.formula import numbers
from pdconformal.results import coverage, reports
from pdconformal.results.checks.findings import check_table
from pdconformal.results.checks.intervals import IntervalChecks
from pdconformal.results.explain import explain
from pdconformal.results.fitted_formula import FittedFormula
from pdconformal.results.keywords import with_keyword_hints
from pdconformal.results.origin import Origin, OwnRowRecord, claimed_columns


class IntervalPlotter(Plotter):
    def __call__(
        self,
        x: Hashable | None = None,
        color: Any = None,
        facet: Hashable | None = None,
        **kwargs: Any,
    ) -> Any:
        """Chart the intervals. ``r.plot.scatter(...)`` and pandas' other kinds work as usual.

        One numeric predictor gives a band, split by any categorical ones. More give a bar for
        each row, in order of prediction. Several alphas are nested, and misses are crosses.

        Parameters
        ----------
        x : column name, optional
            What to put along the horizontal axis.
        color : column name, optional
            What to colour by. A number with many values is cut at its quintiles.
        facet : column name, optional
            Draw a panel for each of its levels, on shared axes.

        Returns
        -------
        altair.LayerChart or altair.FacetChart
            It draws without the internet. ``.save("figure.pdf")`` makes a figure for a paper.

        Examples
        --------
        >>> import pdconformal as pc
        >>> r = pc.datasets.load("engel").conformal.jackknife_plus("foodexp ~ income")
        >>> r.plot().properties(title="Engel's law").title
        "Engel's law"
        """
        given = {"x": x, "color": color, "facet": facet}
        return super().__call__(**{k: v for k, v in given.items() if v is not None}, **kwargs)


class IntervalFrame(NotebookDisplay, pd.DataFrame):
    """The input's rows, followed by `pred`, `lower`, `upper`, `width` and `covered`.

    It is a real DataFrame. Frames derived from it are plain ones, since a guarantee does not
    survive filtering or arithmetic. To keep a result, use ``to_csv`` or ``to_parquet``.

    Examples
    --------
    >>> import pdconformal as pc
    >>> r = pc.datasets.load("engel").conformal.jackknife_plus("foodexp ~ income")
    >>> list(r.columns)
    ['income', 'foodexp', 'pred', 'lower', 'upper', 'width', 'covered']
    """

    _metadata = ["_origin"]
    _origin: Origin

    @property
    def _constructor(self) -> type[pd.DataFrame]:
        return pd.DataFrame

    @property
    def fit(self) -> Any:
        """The `Fit` behind these intervals."""
        return self._origin.fit

    @property
    def plot(self) -> IntervalPlotter:
        """``r.plot(x=, color=, facet=)`` is an Altair chart; ``r.plot.scatter`` is pandas'."""
        return IntervalPlotter(self)

    @with_keyword_hints
    def predict(
        self, new_data: Any = None, alpha: Any = None, *, side: str | None = None
    ) -> IntervalFrame:
        """Predict other rows, or at another alpha or side, as `Fit.predict` does.

        Examples
        --------
        >>> import pdconformal as pc
        >>> r = pc.datasets.load("engel").conformal.jackknife_plus("foodexp ~ income")
        >>> len(r.predict({"income": [500, 1000]}, alpha=[0.05, 0.1]))
        4
        """
        return self.fit.predict(new_data, alpha, side=side)

    def summary(self) -> pd.DataFrame:
        """What was done, and what is proven, with one row for each alpha.

        Returns
        -------
        DataFrame
            `method`, `model`, `formula`, `n`, `n_dropped`, `n_fits`, `alpha`, `target`,
            `guarantee`, `mean_width` and `note`. `guarantee` is the proven lower bound on
            coverage for this very call, or NaN; `note` says what it assumes, or why it is NaN,
            as it is when one of the `checks` finds that the rows are not exchangeable.

        Examples
        --------
        >>> import pdconformal as pc
        >>> r = pc.datasets.load("engel").conformal.jackknife_plus("foodexp ~ income")
        >>> r.summary()[["method", "n", "target", "guarantee"]]
                   method    n  target  guarantee
        0  jackknife_plus  235     0.9        0.8
        """
        origin, fit = self._origin, self.fit
        chosen = f" method='auto' chose {fit.method.name}: {fit.reason}." if fit.reason else ""
        edited = "" if self._intact else " This describes the result before it was edited."
        table = pd.DataFrame(
            {
                "method": fit.method.name,
                "model": fit.model,
                "formula": fit.formula,
                "n": fit.n,
                "n_dropped": fit.n_dropped,
                "n_fits": origin.n_fits,
                "alpha": alpha,
                "target": round(1 - alpha, 15),
                "guarantee": guarantee.value,
                "mean_width": origin.mean_widths[alpha],
                "note": guarantee.words + chosen + edited,
            }
            for alpha, guarantee in origin.checks.guarantees.items()
        )
        return SummaryTable.of(table)

    def checks(self) -> pd.DataFrame:
        """Test the assumptions behind the intervals, as they were when they were made.

        If "duplicates", "clusters", "time" or "coverage" fails, the rows are not exchangeable, and
        the summary and the display give no guarantee. "evenness" and "range" only advise, as do
        signs of clusters or time in the frame's own rows. The bounds never change.

        Returns
        -------
        DataFrame
            `check`, `passed`, `p_value` and `message`, with a row for each check that applies.
            The first four are at the 0.2% level, and the others at 1%. A failure's message names
            the call to make instead.

        Examples
        --------
        >>> import pandas as pd, pdconformal as pc
        >>> engel = pc.datasets.load("engel")
        >>> r = pd.concat([engel, engel]).conformal.jackknife_plus("foodexp ~ income")
        >>> r.checks().query("not passed")["check"].tolist()
        ['duplicates', 'evenness']
        """
        return check_table(self._origin.checks.findings)

    def coverage(self, by: Any = None) -> pd.DataFrame:
        """The share of responses that the intervals cover, overall or in each group.

        On the frame's own rows the overall share is near the target by construction, so it
        validates nothing. The breakdown by group is informative.

        Parameters
        ----------
        by : column name, list of names, or one value per row, optional
            A number or date with more than twelve distinct values is cut at its quintiles.

        Returns
        -------
        DataFrame
            `alpha`, the groups, `n`, `coverage`, its 95% Clopper-Pearson limits `ci_lower` and
            `ci_upper`, `mean_width` and `interval_score` (lower is better). Its `.plot()` charts
            them against the target.

        Examples
        --------
        >>> import pdconformal as pc
        >>> r = pc.datasets.load("engel").conformal.jackknife_plus("foodexp ~ income")
        >>> bool(r.coverage(by="income")["coverage"].iloc[-1] < 0.7)
        True
        """
        origin = self._origin
        if origin.response is None:
            raise ConformalError(
                "Coverage needs the response, and these rows have none. Include it in new_data."
            )
        alpha = self["alpha"] if origin.long else np.repeat([*origin.guarantees], len(self))
        table = coverage.coverage(self, numbers(self[origin.response]), np.asarray(alpha), by)
        groups = [name for name in table.columns if name not in coverage.COLUMNS]
        pool = origin.fitted.predictor.calibration.pool
        # A row that several resamples omit is still one row.
        size = min(pool.smallest_group(min(origin.guarantees)), origin.fitted.n)
        return CoverageTable.of(table, by=groups, own=origin.n_own > 0, n_calibration=size)

    def explain(
        self, label: Hashable, alpha: float | None = None, *, occurrence: int = 0
    ) -> Explanation:
        """Show how one row's interval came about, with the numbers to check it by hand.

        Parameters
        ----------
        label : index label
        alpha : float, optional
            Which of the result's alphas. The default is the first.
        occurrence : int, default 0
            Which of the rows that share this label, counting from 0.

        Returns
        -------
        Explanation
            In a notebook: the steps, a picture and a table.

        Examples
        --------
        >>> import pdconformal as pc
        >>> r = pc.datasets.load("engel").conformal.split("foodexp ~ income")
        >>> r.explain(0).steps[1].startswith("The rank is k = ")
        True
        """
        return explain(self, self._origin, self._intact, label, alpha, occurrence)

    @property
    def _intact(self) -> bool:
        """Whether it still has the rows and bounds that its guarantee is about, in any order."""
        origin = getattr(self, "_origin", None)
        if origin is None:
            return False
        return fingerprint(self, claimed_columns(origin.response, origin.long)) == origin.checksum

    def _chart(
        self,
        x: Hashable | None = None,
        color: Hashable | None = None,
        facet: Hashable | None = None,
    ) -> Spec:
        origin = self._origin
        title = "Edited intervals"
        if self._intact:
            title = f"{reports.title(origin)} by {reports.method_words(origin.fitted)}"
        return Drawing(self, reports.roles(self, origin), x, color, facet).chart(title)

    def _repr_html_(self) -> str | None:
        if not (hasattr(self, "_origin") and pd.get_option("display.notebook_repr_html")):
            return pd.DataFrame(self)._repr_html_()
        if not self._intact:
            return markup.block(markup.note(report.EDITED), pd.DataFrame(self)._repr_html_())
        roles = reports.roles(self, self._origin)
        return report.result_html(self, roles, reports.of_result(self, self._origin))

    def __repr__(self) -> str:
        if not hasattr(self, "_origin"):
            return repr(pd.DataFrame(self))
        if not self._intact:
            return f"{markup.wrapped([report.EDITED])}\n\n{pd.DataFrame(self)!r}"
        roles = reports.roles(self, self._origin)
        return report.result_text(self, roles, reports.of_result(self, self._origin))


def interval_frame(
    fit: Any, fitted: FittedFormula, frame: pd.DataFrame, batch: Batch, found: Intervals, long: bool
) -> IntervalFrame:
    """The input's columns with the intervals after them, and a block of rows for each alpha."""
    observed, response = batch.observed, fitted.reader.design.response
    derived = {response.label: observed} if response.derived and observed is not None else {}
    columns = [_columns(found.pred, bounds, observed, long) for bounds in found.bounds]
    table, renamed = _rename_clashes(frame, [*derived, *columns[0], "covered"])
    if len(columns) > 1:
        table = table.iloc[np.tile(np.arange(len(table)), len(columns))]
    added = pd.concat([pd.DataFrame(derived | c) for c in columns], ignore_index=True)
    # Labels may repeat, so the two are joined by position.
    result = IntervalFrame(pd.concat([table.reset_index(drop=True), added], axis=1))
    result.index = table.index
    label = response.label if derived else renamed.get(response.label, response.label)
    label, own_rows = None if observed is None else label, None
    if (batch.rows.id >= 0).any():
        ids = np.nan_to_num(batch.spread(batch.rows.id), nan=-1).astype(int, copy=False)
        lower = {bounds.alpha: bounds.lower for bounds in found.bounds}
        own_rows = OwnRowRecord(ids, frame.index, found.pred, observed, lower)
    result._origin = Origin(
        fit,
        fitted,
        guarantees={bounds.alpha: bounds.guarantee for bounds in found.bounds},
        checks=IntervalChecks.of(fitted, frame, batch, found),
        mean_widths={bounds.alpha: _mean(bounds.width, batch.usable) for bounds in found.bounds},
        long=long,
        response=label,
        renamed=renamed,
        n_fits=found.n_fits,
        n_in_pieces=found.n_in_pieces,
        gap_counts=batch.gap_counts,
        n_unseen=0 if fitted.knows_levels else int(batch.has_unseen_level.sum()),
        n_undefined=len({row for rows in batch.undefined.values() for row in rows.tolist()}),
        n_coincidences=batch.n_coincidences,
        own_rows=own_rows,
        checksum=fingerprint(result, claimed_columns(label, long)),
    )
    return result


def _columns(pred: np.ndarray, level: Bounds, y: np.ndarray | None, long: bool) -> dict[Any, Any]:
    columns: dict[Any, Any] = {"alpha": np.full(len(pred), level.alpha)} if long else {}
    columns |= {"pred": pred, "lower": level.lower, "upper": level.upper, "width": level.width}
    if y is not None:
        inside = (level.lower <= y) & (y <= level.upper)
        columns["covered"] = pd.arrays.BooleanArray(inside, np.isnan(y) | np.isnan(level.width))
    return columns


def _rename_clashes(
    frame: pd.DataFrame, names: list[Hashable]
) -> tuple[pd.DataFrame, dict[Hashable, str]]:
    renamed: dict[Hashable, str] = {}
    for name in names:
        if name in frame.columns:
            renamed[name] = f"{name}_input"
            while renamed[name] in frame.columns:
                renamed[name] += "_input"
    return (frame.rename(columns=renamed) if renamed else frame), renamed


def _mean(width: np.ndarray, usable: np.ndarray) -> float:
    return float(width.mean(where=usable)) if usable.any() else np.nan
