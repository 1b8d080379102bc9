"""`IntervalFrame`: the input's rows with their intervals, and a record of how they were made."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pdconformal.data.reader import Batch
from pdconformal.display import markup, report
from pdconformal.display.diagnostics import Coverage, Summary
from pdconformal.display.explanation import Explanation
from pdconformal.display.intervals import Drawing
from pdconformal.display.spec import Spec
from pdconformal.display.table import Plotter, fingerprint
from pdconformal.errors import ConformalError
from pdconformal.fitting.guarantee import Guarantee
from pdconformal.fitting.intervals import Intervals, Level
from pdconformal.formula import Response, numbers
from pdconformal.results import coverage
from pdconformal.results import explain as explaining
from pdconformal.results import reports as facts

if TYPE_CHECKING:
    from pdconformal.results.fit import Fit


@dataclass(frozen=True, eq=False)
class Origin:
    """The facts of the call behind a result."""

    fit: Fit
    guarantees: dict[float, Guarantee]  # by alpha
    mean_widths: dict[float, float]
    long: bool  # there is an `alpha` column
    response: Hashable | None  # the result's column of responses, if it has one
    renamed: dict[Hashable, str]  # input columns that made way for the result's
    n_own: int  # training rows among those predicted
    n_fits: int
    own: bool  # the rows are the training frame itself
    seal: int | None  # of the bounds and responses, to notice edits
    order: int | None  # of the rows, to notice sorting


class IntervalPlotter(Plotter):
    def __call__(self, x: Hashable | None = None, color: Any = None, **kwargs: Any) -> Any:
        """Chart the intervals. ``r.plot.scatter(...)`` and pandas' other kinds work as usual.

        One numeric predictor gives a band, split by any categorical ones. More give a bar for
        each row, in order of prediction. Several alphas are nested, and misses are crosses.

        Parameters
        ----------
        x : column name, optional
            What to put along the horizontal axis.
        color : column name, optional
            What to colour by. A number with many values is cut at its quintiles.

        Returns
        -------
        altair.LayerChart
            It draws without the internet, and can be restyled and saved like any other.

        Examples
        --------
        >>> import pdconformal as pc
        >>> r = pc.datasets.load("engel").conformal.jackknife_plus("foodexp ~ income")
        >>> r.plot().properties(title="Engel's law").title
        "Engel's law"
        """
        given = {name: value for name, value in (("x", x), ("color", color)) if value is not None}
        return super().__call__(**given, **kwargs)


class IntervalFrame(pd.DataFrame):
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
    def fit(self) -> Fit:
        """The `Fit` behind these intervals."""
        return self._origin.fit

    @property
    def plot(self) -> IntervalPlotter:
        """``r.plot(x=None, color=None)`` is an Altair chart; ``r.plot.scatter`` is pandas'."""
        return IntervalPlotter(self)

    def predict(self, new_data: Any = None, alpha: Any = None) -> IntervalFrame:
        """Predict other rows, or at another alpha, as `Fit.predict` does.

        Examples
        --------
        >>> import pdconformal as pc
        >>> r = pc.datasets.load("engel").conformal.jackknife_plus("foodexp ~ income")
        >>> len(r.predict({"income": [500, 1000]}, alpha=[0.05, 0.1]))
        4
        """
        return self.fit.predict(new_data, alpha)

    def summary(self) -> pd.DataFrame:
        """What was done, and what is proven, with one row for each alpha.

        Returns
        -------
        DataFrame
            `method`, `model`, `formula`, `n`, `n_dropped`, `n_fits`, `alpha`, `target`,
            `guarantee`, `mean_width` and `note`. `guarantee` is the proven lower bound on
            coverage for this very call, or NaN; `note` says what it assumes, or why it is NaN.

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
            for alpha, guarantee in origin.guarantees.items()
        )
        return Summary.of(table)

    def coverage(self, by: Any = None) -> pd.DataFrame:
        """The share of responses that the intervals cover, overall or in each group.

        On the frame's own rows the overall share is near the target by construction, so it
        validates nothing. The breakdown by group is informative.

        Parameters
        ----------
        by : column name, list of names, or one value per row, optional
            A number or date with more than ten distinct values is cut at its quintiles.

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
        return Coverage.of(table, by=groups, own=origin.n_own > 0)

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
        return explaining.explain(self, self._origin, self._intact, label, alpha, occurrence)

    @property
    def _intact(self) -> bool:
        """Whether it still has the rows and bounds that its guarantee is about, in any order."""
        origin = getattr(self, "_origin", None)
        if origin is None:
            return False
        return fingerprint(self, facts.sealed_columns(origin.response, origin.long)) == origin.seal

    def _chart(self, x: Hashable | None = None, color: Hashable | None = None) -> Spec:
        origin = self._origin
        title = "Edited intervals"
        if self._intact:
            title = f"{facts.title(origin)} by {facts.method_words(origin.fit)}"
        return Drawing(self, facts.roles(self, origin), x, color).chart(title)

    def _repr_html_(self) -> str | None:
        if not (hasattr(self, "_origin") and pd.get_option("display.notebook_repr_html")):
            return pd.DataFrame(self)._repr_html_()
        if not self._intact:
            return markup.block(markup.note(report.EDITED), pd.DataFrame(self)._repr_html_())
        roles = facts.roles(self, self._origin)
        return report.result_html(self, roles, facts.of_result(self, self._origin))

    def __repr__(self) -> str:
        if not hasattr(self, "_origin"):
            return repr(pd.DataFrame(self))
        if not self._intact:
            return f"{markup.wrapped([report.EDITED])}\n\n{pd.DataFrame(self)!r}"
        roles = facts.roles(self, self._origin)
        return report.result_text(self, roles, facts.of_result(self, self._origin))


def interval_frame(
    fit: Fit, batch: Batch, response: Response, found: Intervals, long: bool
) -> IntervalFrame:
    observed = batch.observed
    derived = {response.label: observed} if response.derived and observed is not None else {}
    columns = [_columns(found.pred, level, observed, long) for level in found.levels]
    table, renamed = _make_way(batch.frame, [*derived, *columns[0], "covered"])
    if len(columns) > 1:
        table = table.iloc[np.tile(np.arange(len(table)), len(columns))]
    added = pd.concat([pd.DataFrame(derived | c) for c in columns], ignore_index=True)
    # Labels may repeat, so the two are joined by position.
    result = IntervalFrame(pd.concat([table.reset_index(drop=True), added], axis=1))
    result.index = table.index
    label = response.label if derived else renamed.get(response.label, response.label)
    label, own = None if observed is None else label, batch is fit._reader.own
    result._origin = Origin(
        fit,
        {level.alpha: level.guarantee for level in found.levels},
        {level.alpha: _mean(level.width, batch.usable) for level in found.levels},
        long,
        label,
        renamed,
        found.n_own,
        found.n_fits,
        own,
        fingerprint(result, facts.sealed_columns(label, long)),
        facts.order(result) if own else None,
    )
    return result


def _columns(pred: np.ndarray, level: Level, y: np.ndarray | None, long: bool) -> dict[Any, Any]:
    columns: dict[Any, Any] = {"alpha": np.full(len(pred), level.alpha)} if long else {}
    columns |= {"pred": pred, "lower": level.lower, "upper": level.upper, "width": level.width}
    if y is not None:
        inside = (level.lower <= y) & (y <= level.upper)
        columns["covered"] = pd.arrays.BooleanArray(inside, np.isnan(y) | np.isnan(level.width))
    return columns


def _make_way(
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
