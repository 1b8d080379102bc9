"""`ResultFrame`: the input's rows with what was predicted, and a record of how that was made."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array, placed
from pdconformal.data.batch import Batch, rename_clashes
from pdconformal.data.option_columns import clusters_if_given
from pdconformal.display import markup, rendering
from pdconformal.display.arrangement import Roles
from pdconformal.display.diagnostics import CoverageTable, SummaryTable
from pdconformal.display.report import Report
from pdconformal.display.spec import Spec
from pdconformal.display.table import CaptionedFrame
from pdconformal.errors import ConformalError, counted
from pdconformal.fitting.label_predictor import LabelSets
from pdconformal.fitting.predictor import Intervals, Predictor
from pdconformal.results import coverage, reports
from pdconformal.results.checks.findings import check_table
from pdconformal.results.checks.of_result import Checks
from pdconformal.results.keywords import with_keyword_hints
from pdconformal.results.origin import Origin, OwnRowFinder

MOST_ROWS, MOST_COLUMNS = 10, 10  # of the table in a display


class ResultFrame(CaptionedFrame):
    """What `IntervalFrame` and `SetFrame` have in common."""

    _EDITED = (
        "This result was edited after it was made, so it is shown as a plain table, with no "
        "guarantee. Its .predict() gives a new one."
    )
    _added_columns: ClassVar[tuple[str, ...]]  # the last is the size of a row's set

    @property
    def _origin(self) -> Origin:
        return self._facts["origin"]

    @property
    def fit(self) -> Any:
        """The `Fit` behind this result."""
        return self._origin.fit

    @with_keyword_hints
    def predict(self, new_data: Any = None, alpha: Any = None, *, side: str | None = None) -> Self:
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
            `guarantee`, `mean_width` (or `mean_size`, of label sets) and `note`. `guarantee` is the
            proven lower bound on coverage for this very call, or NaN. `note` says what it assumes,
            or why it is NaN, as it is when the `checks` find that the rows are not exchangeable.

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
                f"mean_{self._added_columns[-1]}": origin.mean_sizes[alpha],
                "note": guarantee.words + chosen + edited,
            }
            for alpha, guarantee in origin.checks.guarantees.items()
        )
        return SummaryTable.of(table)

    def checks(self) -> pd.DataFrame:
        """Test the assumptions behind the result, as it was when it was made.

        If "duplicates", "clusters", "time", "unfamiliar" or "coverage" fails, the rows are not
        exchangeable, and the summary and the display give no guarantee. "evenness" and "range" only
        advise, as do signs of clusters or time in the frame's own rows. The bounds never change.

        Returns
        -------
        DataFrame
            `check`, `passed`, `p_value` and `message`, with a row for each check that applies.
            A failure's message names the call to make instead. A check that a loaded fit cannot
            run, for lack of a column, has not passed and has no p-value.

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
        """The share of responses that are covered, overall or in each group.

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
            `ci_upper`, `mean_width` and `interval_score` (lower is better); label sets have
            `mean_size` for those two. Its `.plot()` charts them against the target. Under
            `cluster`, the limits are those of `n_effective` independent rows.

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
        alpha = self["alpha"] if origin.long else np.repeat(origin.alphas, len(self))
        name = origin.predictor.options.cluster
        cluster = clusters_if_given(origin.renamed.get(name, name), self)
        table = self._coverage(np.asarray(alpha), by, cluster)
        # A row that several resamples omit is still one row.
        size = min(origin.predictor.pool.smallest_group(min(origin.alphas)), origin.predictor.n)
        groups = coverage.group_columns(table)
        return CoverageTable.of(table, by=groups, own=bool(origin.own_rows), n_calibration=size)

    @classmethod
    def _of(
        cls,
        fit: Any,
        predictor: Predictor,
        frame: pd.DataFrame,
        batch: Batch,
        found: Intervals | LabelSets,
        long: bool,
        observed: Any,
        columns: dict[float, dict[str, Any]],
        identifiers: dict[Hashable, Array],
    ) -> Self:
        """The input's columns and then the added ones, with a block of rows for each alpha."""
        if batch.observed is not None:
            for alpha, added in columns.items():
                added["covered"] = pd.array(found.covered(alpha, batch.observed), "boolean")
        response = predictor.design.response
        derived = {response.label: observed} if response.derived and observed is not None else {}
        blocks = [derived | ({"alpha": a} if long else {}) | c for a, c in columns.items()]
        table, renamed = rename_clashes(frame, [*blocks[0], "covered"])
        label: Hashable | None = None
        claimed: list[Hashable] = [name for name in blocks[0] if name not in (*derived, "covered")]
        if observed is not None:
            label = response.label if derived else renamed.get(response.label, response.label)
            claimed += ["covered", label]
        own_rows, size = None, cls._added_columns[-1]
        if batch.rows.is_own.any():
            own_rows = OwnRowFinder(
                placed(batch.rows.id, batch.usable, -1), frame.index, identifiers
            )
        origin = Origin(
            fit,
            predictor,
            Checks(predictor, frame, batch, found),
            {alpha: pd.Series(added[size]).mean() for alpha, added in columns.items()},
            long,
            label,
            renamed,
            found.n_fits,
            reports.row_notes(predictor, batch, found, blocks),
            own_rows,
        )
        return cls.of(_beside_each(table, blocks), claimed, origin=origin)

    def _coverage(self, alpha: Array, by: Any, cluster: Array | None) -> pd.DataFrame:
        raise NotImplementedError

    def _picture(self) -> Spec:
        """The display's chart."""
        raise NotImplementedError

    def _format(self, corner: pd.DataFrame) -> None:
        """Turn into text those columns of a few rows that need their own formatting."""
        raise NotImplementedError

    def _notes(self) -> list[str]:
        """What the display says of odd sets."""
        raise NotImplementedError

    def _roles(self) -> Roles:
        return reports.roles(self, self._origin)

    def _report(self) -> Report:
        return reports.of_result(self._origin, self._notes())

    def _chart_title(self, edited: str) -> str:
        if not self._intact:
            return edited
        return f"{reports.title(self._origin)} by {reports.method_words(self._origin.predictor)}"

    def _html(self) -> list[str]:
        report, picture, key = self._report(), "", []
        try:
            if self["pred"].notna().any():
                chart = self._picture()
                key = chart.pop("title").get("subtitle", [])
                picture = markup.image(chart, f"A chart of {report.title}")
        except Exception as error:  # the words and the table matter more
            key = [rendering.failure_note(error)]
        rows, gaps = markup.end_rows(len(self), MOST_ROWS, 3, 2)
        corner, size = self._corner(rows, report)
        notes = markup.note(" ".join([size, *key]), *report.notes)
        return [report.head(), picture, markup.table(corner, gaps=gaps), notes]

    def _text(self) -> str:
        most = pd.get_option("display.max_rows")
        limit = min(most, pd.get_option("display.min_rows") or most) if most else 0
        # As pandas cuts it, with one row more for pandas to put dots in.
        rows, gaps = markup.end_rows(len(self), most, limit // 2 + 1, (limit + 1) // 2)
        report = self._report()
        corner, size = self._corner(rows, report)
        table = corner.to_string(line_width=120, max_rows=limit if gaps else None)
        return f"{report.text()}\n\n{table}\n\n{size}"

    def _corner(self, rows: Array, report: Report) -> tuple[pd.DataFrame, str]:
        """Some rows and columns, and the size of the whole."""
        count, predictors = self.shape[1], self._roles().predictors
        first = {*self._claimed, *(name for action in report.actions for name in action.columns)}
        rank = np.array([0 if k in first else 1 if k in predictors else 2 for k in self])
        columns, size = np.arange(count), f"{counted(len(self), 'row')} × {count:,} columns"
        if count > MOST_COLUMNS and pd.get_option("display.max_columns") is not None:
            columns = np.argsort(rank, kind="stable")[: min(MOST_COLUMNS, sum(rank < 2))]
            size += f" ({count - len(columns):,} not shown)"
        corner = self.iloc[rows].iloc[:, np.sort(columns)].copy()
        self._format(corner)
        return corner, f"{size}."


def _beside_each(table: pd.DataFrame, blocks: list[dict[Any, Any]]) -> pd.DataFrame:
    """The table, once beside each block of columns."""
    # Labels may repeat, so the two are joined by position.
    by_position = table.reset_index(drop=True)
    joined = [pd.concat([by_position, pd.DataFrame(block)], axis=1) for block in blocks]
    return pd.concat(part.set_axis(table.index) for part in joined)
