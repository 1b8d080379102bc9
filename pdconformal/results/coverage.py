"""How some intervals did against the responses, overall or by group."""

from __future__ import annotations

import ast
import io
import re
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.binomial import clopper_pearson
from pdconformal.core.rows import Array
from pdconformal.core.settings import check_share, is_list_like
from pdconformal.data.option_columns import effective_rows
from pdconformal.display.diagnostics import CoverageTable
from pdconformal.display.grouping import binned
from pdconformal.errors import ConformalError, listing
from pdconformal.formula import column, labels, numbers
from pdconformal.formula.columns import kind_of, spelling
from pdconformal.formula.text import check_dates_as_text

#: The column of a result that marks the sets which hold any label that training lacked.
ANY_OTHER = "any_other"
_COLUMNS = (
    "alpha",
    "n",
    "n_effective",
    "coverage",
    "ci_lower",
    "ci_upper",
    "mean_width",
    "mean_size",
    "interval_score",
)
#: A bin from `pd.cut`, as it stands in the text of a tuple.
_BIN = re.compile(r"Interval\((.+?), closed='(\w+)'\)")
_BRACKETS = {"right": "({}]", "left": "[{})", "both": "[{}]", "neither": "({})"}


def interval_score(y: Array, pred: Array, lower: Array, upper: Array, alpha: Any) -> Array:
    """Width, plus 2 / alpha times the distance of a miss (Gneiting and Raftery 2007).

    An empty set is scored as the point `pred`.
    """
    lower, upper = (np.where(np.isnan(end), pred, end) for end in (lower, upper))
    return upper - lower + 2 / alpha * np.maximum(0, np.maximum(lower - y, y - upper))


def coverage_of_frame(
    frame: pd.DataFrame, response: Hashable, alpha: float | None, by: Any
) -> pd.DataFrame:
    """The coverage table of any frame with `lower` and `upper`, or `labels`, whatever made it."""
    has_sets = "labels" in frame.columns and not {"lower", "upper"} <= set(frame.columns)
    responses, chosen = column(frame, response, "coverage"), np.ones(len(frame), bool)
    if alpha is not None:
        check_share("alpha", alpha, 0.1)
    alphas = np.full(len(frame), 0.1 if alpha is None else alpha)
    if _has_alpha_column(frame):
        alphas = numbers(frame["alpha"])
        if alpha is not None:
            chosen = np.isclose(alphas, alpha)
            if not chosen.any():
                raise ConformalError(
                    f"The frame's column 'alpha' has {listing(np.unique(alphas))}, and not "
                    f"{alpha}. Leave alpha= out, or rename the column if it means something else."
                )
    if has_sets:
        table = _set_coverage(frame, responses, chosen, alphas, by)
    else:
        table = coverage(frame, np.where(chosen, numbers(responses), np.nan), alphas, by)
    return CoverageTable.of(table, by=group_columns(table), own=False, n_calibration=None)


def group_columns(table: pd.DataFrame) -> list[Hashable]:
    """Those columns of a coverage table that came from `by`."""
    return [name for name in table.columns if name not in _COLUMNS]


def _has_alpha_column(frame: pd.DataFrame) -> bool:
    """Whether each row says which alpha it is for, as in a result for several."""
    alpha = _optional(frame, "alpha")
    are_few = 0 < len(pd.unique(alpha)) <= np.clip(len(frame) // 2, 1, 100)
    return bool(are_few and ((alpha > 0) & (alpha < 1)).all())


def coverage(
    frame: pd.DataFrame, y: Array, alpha: Array, by: Any, cluster: Array | None = None
) -> pd.DataFrame:
    """Coverage, width and interval score, from the bounds as they stand in the frame."""
    lower, upper = (numbers(column(frame, name, "coverage")) for name in ("lower", "upper"))
    bounded = ~np.isnan(lower) & ~np.isnan(upper)
    # An empty set has NaN bounds and width 0. It is a miss, where other NaN bounds are left out.
    empty = ~bounded & (_optional(frame, "width") == 0)
    covered = (lower <= y) & (y <= upper)
    rows = {
        "alpha": alpha,
        "covered": np.where((bounded | empty) & ~np.isnan(y), covered, np.nan),
        "mean_width": np.fmax(upper - lower, 0),
        "interval_score": interval_score(y, _optional(frame, "pred"), lower, upper, alpha),
    }
    return coverage_by_group(frame, pd.DataFrame(rows), by, cluster)


def _set_coverage(
    frame: pd.DataFrame, y: pd.Series, chosen: Array, alpha: Array, by: Any
) -> pd.DataFrame:
    cells = column(frame, "labels", "coverage")
    sets = [_as_set(value) for value in cells]
    spelt = {name: name for members in sets for name in members or ()}
    if spelt and any(isinstance(cell, str) for cell in cells):
        spelt = _as_read_from_csv(sorted(spelt), y)
    covered = [
        np.nan if members is None or label is None else spelling(label) in map(spelt.get, members)
        for members, label in zip(sets, labels(y.where(chosen)), strict=True)
    ]
    if ANY_OTHER in frame.columns:
        covered = np.maximum(covered, numbers(frame[ANY_OTHER]))
    size = [np.nan if members is None else len(members) for members in sets]
    rows = {"alpha": alpha, "covered": np.array(covered, float), "mean_size": size}
    return coverage_by_group(frame, pd.DataFrame(rows), by)


def _as_read_from_csv(names: list[str], y: pd.Series) -> dict[str, str]:
    """Each label as the response now spells it: `pd.read_csv` turns "01" into 1, "NA" into NaN."""
    read = pd.read_csv(io.StringIO(pd.DataFrame([names]).to_csv()), index_col=0)
    values = pd.Series(read.astype(object).iloc[0].tolist(), names, dtype=object)
    spelt = pd.Series(names, names) if kind_of(y) == "text" else values.dropna().map(spelling)
    confused = list(spelt.index[spelt.duplicated(keep=False)])
    if y.hasnans:
        confused += [name for name in values.index[values.isna()] if not y.isin([name]).any()]
    if confused:
        raise ConformalError(
            f"Reading the file turned the labels {listing(confused)} of {y.name!r} into one number "
            f"or into missing values. Use pd.read_csv(..., dtype={{{y.name!r}: str}}, "
            'keep_default_na=False, na_values="").'
        )
    return spelt.to_dict()


def _as_set(value: Any) -> set[str] | None:
    """A cell of `labels`. Parquet gives it back as an array, and CSV as the text of a tuple."""
    if isinstance(value, str):
        text = _BIN.sub(lambda found: repr(_BRACKETS[found[2]].format(found[1])), value)
        with suppress(ValueError, SyntaxError):
            value = ast.literal_eval(text)
    if isinstance(value, tuple | list | set | frozenset | np.ndarray):
        return set(map(spelling, value))
    if pd.isna(value):
        return None
    raise ConformalError(
        f"The column 'labels' holds {value!r:.60}, which is not a tuple of labels. A CSV file "
        "keeps labels that are text, numbers or bins. Turn others into text before fitting."
    )


def _optional(frame: pd.DataFrame, name: str) -> Array:
    usable = list(frame.columns).count(name) == 1 and frame[name].dtype.kind in "iuf"
    return numbers(frame[name]) if usable else np.full(len(frame), np.nan)


def coverage_by_group(
    frame: pd.DataFrame, rows: pd.DataFrame, by: Any, cluster: Array | None = None
) -> pd.DataFrame:
    """For each alpha and group of `frame`: the share covered, its limits, and some means.

    `rows` has a row for each of the frame's: `alpha`, `covered` (NaN to leave it out), and any
    columns to average. Given each row's `cluster`, the limits allow for it.
    """
    scored = rows["covered"].notna().to_numpy()
    if not scored.any():
        raise ConformalError("No row has both a prediction and a response, so none can be checked.")
    keys: dict[Hashable, pd.Series] = {}
    for key in _keys(frame, by):
        values = _group_values(frame, key)
        check_dates_as_text(values, "by=")
        name = f"{values.name}_input" if values.name in (*_COLUMNS, *rows) else values.name
        name = f"{name}_{len(keys) + 1}" if name in keys else name
        keys[name] = binned(values[scored].reset_index(drop=True)).rename(name)
    rows = rows[scored].reset_index(drop=True)
    grouped = rows.groupby([rows["alpha"], *keys.values()], observed=True, dropna=False)
    n, hits = grouped.size(), grouped["covered"].sum()
    table, worth = pd.DataFrame({"n": n}), n.to_numpy()
    if cluster is not None:
        of_groups = pd.Series(cluster[scored]).groupby(grouped.ngroup())
        table["n_effective"] = worth = of_groups.agg(effective_rows).to_numpy()
    table["coverage"] = hits / n
    table["ci_lower"], table["ci_upper"] = clopper_pearson(hits * (worth / n), worth)
    for name in rows.columns.drop(["alpha", "covered"]):  # pandas' mean turns inf into NaN
        finite = rows[name].where(rows[name] != np.inf, 0).groupby(grouped.ngroup()).mean()
        table[name] = np.where(grouped[name].max() == np.inf, np.inf, finite)
    return table.reset_index()


def _keys(frame: pd.DataFrame, by: Any) -> list[Any]:
    if isinstance(by, list | tuple) and (
        len(by) != len(frame) or all(np.ndim(key) or key in frame for key in by)
    ):
        return list(by)
    if is_list_like(by) and len(by) <= frame.shape[1] and all(key in frame for key in by):
        return list(by)
    return [] if by is None else [by]


def _group_values(frame: pd.DataFrame, key: Any) -> pd.Series:
    """One value for each row, under a name that is true of them."""
    if np.isscalar(key):
        return column(frame, key, "by")
    values = pd.Series(key)
    if isinstance(key, pd.Series) and key.index.is_unique and frame.index.isin(key.index).all():
        values = key.reindex(frame.index)  # by label, as pandas' own groupby does
    if len(values) != len(frame):
        raise ConformalError(
            f"by= has {len(values):,} values, and the frame has {len(frame):,} rows. Name a "
            "column, or give one value for each row."
        )
    named = values.name is not None and not _is_derived(values, frame)
    return values if named else values.rename("group")


def _is_derived(values: pd.Series, frame: pd.DataFrame) -> bool:
    """Whether they have a column's name but not its meaning, as `frame.k > 0` has."""
    if list(frame.columns).count(values.name) != 1:
        return False
    if isinstance(values.dtype, pd.CategoricalDtype) and values.dtype.ordered:
        return False  # bins of the column, from pd.cut or pd.qcut
    ours, theirs = ([*map(str, v.head(1000))] for v in (values, frame[values.name]))
    return ours != theirs
