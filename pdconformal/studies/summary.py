"""Means over the repeats, their standard errors, and what a reader must know about them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.display.study import criterion, varying
from pdconformal.errors import counted

MEASURES = (
    "coverage",
    "mean_width",
    "mean_size",
    "interval_score",
    "crps",
    "mean_bound",
    "quantile_score",
)
COUNTS = ("n_test", "n_missing", "n_unseen", "n_infinite", "n_empty")

#: By what varies between repeats, which is also what the standard errors measure.
_ERRORS = {
    "data sets": "Standard errors are over the simulated data sets.",
    "splits only": (
        "Standard errors are over splits of this one data set. They do not cover sampling of the "
        "data: another sample could differ by much more."
    ),
    "seeds only": (
        "Standard errors are over the methods' own random draws, on the same training and test "
        "rows. They do not cover sampling of the data."
    ),
    "test rows only": (
        "There is one repeat, so the standard errors that are shown are over the test rows. They "
        "do not cover sampling of the training data."
    ),
}


class StudyKind(NamedTuple):
    """What a study's table does not say about it."""

    kind: str  # compare, choose_folds or simulate
    formulas: dict[str, str]  # by label
    varies: str  # a key of _ERRORS


def summarise(table: pd.DataFrame, about: StudyKind) -> pd.DataFrame:
    sizes = ["n"] if about.kind == "simulate" else []
    keys = [*sizes, *varying(table, "formula"), "method", *(["folds"] if "folds" in table else [])]
    keys += [*varying(table, "model", "score"), "alpha"]
    groups = list(table.groupby(keys, sort=False))
    summary = pd.DataFrame(
        {"n": rows["n"].min(), **dict(zip(keys, key, strict=True)), **_means(rows, about.varies)}
        for key, rows in groups
    )
    name, paired = criterion(table), np.empty((2, len(summary)))
    for rivals in summary.groupby([*sizes, "alpha"]).indices.values():
        repeats = [groups[k][1] for k in rivals]
        losses = np.array([rows.loc[rows["n_test"] > 0, name] for rows in repeats], dtype=float)
        paired[:, rivals] = differences_from_best(losses)
    if about.varies == "test rows only" and "difference_se" in table:
        paired[1] = [rows["difference_se"].iloc[0] for _, rows in groups]
    place = summary.columns.get_loc(f"{name}_se") + 1
    summary.insert(place, "difference", paired[0])
    summary.insert(place + 1, "difference_se", paired[1])
    return summary


def _means(rows: pd.DataFrame, varies: str) -> dict[str, Any]:
    scored = rows[rows["n_test"] > 0]
    found: dict[str, Any] = {"repeats": len(scored)}
    for name in (name for name in MEASURES if name in rows):
        values = scored[name]
        # One infinite interval makes the mean infinite, and then it has no standard error.
        found[name] = values.mean(skipna=False)
        found[f"{name}_se"] = values.where(np.isfinite(values)).sem(skipna=False)
    if varies == "test rows only" and len(scored):
        share, worth = found["coverage"], scored.get("n_effective", scored["n_test"]).sum()
        found["coverage_se"] = np.sqrt(share * (1 - share) / worth)
    if "median_width" in rows:
        found["median_width"] = scored["median_width"].median()
    found["guarantee"] = rows["guarantee"].min(skipna=False)
    found |= {name: rows[name].mean() for name in ("n_fits", "seconds", "n_dropped")}
    found |= {name: int(rows[name].sum()) for name in COUNTS if name in rows}
    weakest = rows["guarantee"].fillna(-1).argmin()
    return found | {"se_over": varies, "note": rows["note"].iloc[weakest]}


def repeats_in_words(table: pd.DataFrame, about: StudyKind) -> str:
    data = {"data sets": "simulated data set", "splits only": "split"}.get(about.varies, "run")
    return counted(table["repeat"].nunique(), data)


def heading(table: pd.DataFrame, about: StudyKind) -> str:
    text = repeats_in_words(table, about)
    if not varying(table, "n"):
        text += f", {counted(table['n'].iloc[0], 'training row')}"
    if not varying(table, "alpha"):
        text += f", target {100 * (1 - table['alpha'].iloc[0]):.10g}%"
    for name, usual in (("model", "least squares"), ("score", "absolute")):
        values = table[name].unique()
        if len(values) == 1 and values[0] != usual:
            text += f", {values[0]}" + (" score" if name == "score" else "")
    return text


def notes(table: pd.DataFrame, about: StudyKind) -> list[str]:
    """Sentences for the display: what the errors mean, and which rows were left out or odd."""
    said = [_ERRORS[about.varies], *_on_the_guarantee(table, about)]
    if about.varies == "test rows only" and "n_effective" in table:
        said[0] += " They allow for the rows of a cluster faring alike."
    if varying(table, "formula", "method", "model", "score"):
        said.append(
            f"The difference is in {criterion(table).replace('_', ' ')}, from the best (lowest), "
            "on the same test rows. One within two standard errors of 0 may well be chance."
        )
    repeat = ["n", "repeat"] if about.kind == "simulate" else ["repeat"]
    # Candidates share their rows, so these are counted once in each repeat.
    each = table.groupby(repeat)[["n_dropped", "n_missing", "n_unseen", "n_test"]].max()

    def often(name: str) -> str:
        hit = int((each[name] > 0).sum())
        return f", in {hit:,} of {len(each):,} repeats" if len(each) > 1 else ""

    dropped = each["n_dropped"].max()
    if dropped:
        some = "up to " if each["n_dropped"].min() < dropped else ""
        every = " in each repeat" if len(each) > 1 else ""
        said.append(f"Not trained on, for missing values: {some}{counted(dropped, 'row')}{every}.")
    missing = each["n_missing"].sum()
    if missing:
        said.append(
            f"Not scored, for missing values: {counted(missing, 'test row')}{often('n_missing')}."
        )
    if (dropped or missing) and varying(table, "formula", "model"):
        said.append(
            'A row that any candidate cannot use is left out for all. missing="impute" keeps those '
            "that lack a predictor."
        )
    idle = int((each["n_test"] == 0).sum())
    if idle:
        said.append(f"{idle:,} of {len(each):,} repeats had no row to score, so no mean uses them.")
    unseen = each["n_unseen"].sum()
    if unseen:
        said.append(
            "Scored like the rest, though training lacked their level or group: "
            f"{counted(unseen, 'test row')}{often('n_unseen')}."
        )
    sets, size = ("sets", "size") if "mean_size" in table else ("intervals", "width")
    for name, words in (
        ("n_infinite", "are infinite. They count as covering, and make their mean width infinite"),
        ("n_empty", f"are empty. They count as misses of {size} 0"),
    ):
        total = np.sum(table.get(name, 0))
        if total:
            who = ", ".join(table.loc[table[name] > 0, "method"].unique())
            said.append(f"{total:,} of {table['n_test'].sum():,} {sets} ({who}) {words}.")
    if "mean_bound" in table:
        said.append("The bounds are one-sided, so compare their quantile scores, not their widths.")
    return said


def _on_the_guarantee(table: pd.DataFrame, about: StudyKind) -> list[str]:
    """What the `guarantee` column assumes, and why a method has none on the user's test rows."""
    is_proven = table["guarantee"].notna()
    conditions = [note.rpartition(", if ")[2] for note in table["note"][is_proven]]
    said = [f"The guarantee holds if {max(conditions, key=len)}"] if conditions else []
    if about.varies in ("seeds only", "test rows only"):
        if said:
            said[0] += " That includes the test rows: it says nothing of later or different ones."
        by_reason = table[~is_proven].drop_duplicates("method").groupby("note", sort=False)
        said += [f"{note} ({', '.join(methods)})" for note, methods in by_reason["method"]]
    return said


# Differences from the best candidate, paired by repeat or by test row.


class Differences(NamedTuple):
    mean: Array
    error: Array


def differences_from_best(losses: Array, cluster: Array | None = None) -> Differences:
    """`losses` has a row for each candidate, and a column for each repeat or test row.

    What is hard for all the candidates cancels within a column, so these errors are usually
    smaller than those of the separate means. Given each column's `cluster`, they allow for it.
    """
    mean, error = np.full((2, len(losses)), np.nan)
    finite, n = np.isfinite(losses).all(axis=1), losses.shape[1]
    if n and finite.any():
        best = losses[finite][losses[finite].mean(axis=1).argmin()]
        mean = (losses - best).mean(axis=1)
        unit = np.arange(n) if cluster is None else np.unique(cluster, return_inverse=True)[1]
        units = unit.max() + 1
        if units > 1:
            totals = [np.bincount(unit, row - row.mean()) for row in losses[finite] - best]
            error[finite] = np.linalg.norm(totals, axis=1) * np.sqrt(units / (units - 1)) / n
            error[error < 1e-12 * np.abs(mean)] = 0  # a constant difference, but for rounding
    return Differences(mean, error)
