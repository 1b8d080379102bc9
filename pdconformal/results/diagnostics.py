"""Looking inside a fit: its scores, p-values, sets and stability, as frames."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.bands import Tail
from pdconformal.core.limits import check_result_size
from pdconformal.data.batch import Batch
from pdconformal.display.diagnostics import ScoreTable, StabilityTable
from pdconformal.errors import ConformalError, listing
from pdconformal.fitting.options import Alphas
from pdconformal.formula.classes import label_array
from pdconformal.methods.base import Description
from pdconformal.results.fitted_formula import FittedFormula
from pdconformal.sets import ranks

NU = (0.5, 0.25, 0.1, 0.05, 0.025, 0.01, 0.005, 0.001, 0.0)


def scores(fitted: FittedFormula) -> pd.DataFrame:
    reader, predictor, alphas = fitted.reader, fitted.predictor, fitted.options.alphas.values
    values, pool, described = predictor.scores(), predictor.calibration.pool, predictor.description
    rank = np.empty(len(values), int)
    for cols in pool.groups.values():
        rank[cols[np.argsort(values[cols], kind="stable")]] = np.arange(1, len(cols) + 1)
    order = np.argsort(pool.source, kind="stable")
    groups = reader.frame[reader.groups.names if reader.groups else []]
    if reader.within_classes:
        labels = fitted.read_labels(reader.frame)
        groups = groups.copy()
        groups[fitted.response_name] = label_array(labels.categories.tolist(), labels.codes)
    groups = groups.rename(columns={"score": "score_input", "rank": "rank_input"})
    table = groups.iloc[np.flatnonzero(reader.training.usable)[pool.source[order]]]
    note = described.scores_note
    if fitted.has_classes and note == Description().scores_note:
        note = "Each fit scores a label for itself, so one rank only suggests the cut-off."
    if pool.rows.ratio is not None:
        note, alphas = "Under covariate shift the rank depends on each new row's weight.", ()
    elif pool.cluster_masses is not None:
        note = "Each cluster's scores share one unit of weight, so no one rank is chosen."
        alphas = ()
    elif described.one_rank:
        note += f" Here alpha = {listing(alphas)}."
    axis = f"{fitted.options.score.name.title()} score"
    return ScoreTable.of(
        table.assign(score=values[order], rank=rank[order]),
        by=list(groups.columns),
        title="In-sample scores" if described.in_sample else "Held-out scores",
        axis=f"Distance outside {described.widens}" if described.band else axis,
        note=note,
        ranks=partial(_chosen_ranks, alphas * described.one_rank, pool.tails, pool.delta),
    )


def _chosen_ranks(
    alphas: tuple[float, ...], tails: tuple[Tail, ...], delta: float | None, n: int
) -> list[tuple[str, int]]:
    """The ranks that each alpha picks among n scores, each with its name."""
    found = []
    for alpha in alphas:
        k = ranks.rank(ranks.exact(alpha) * tails[-1].share, n, delta)
        lead = f"alpha = {alpha:g}: rank" if len(alphas) > 1 else "rank"
        found += [(lead, n + 1 - k)] * (tails[-1].share < 1) + [(lead, k)]
    return found


def p_values(fitted: FittedFormula, frame: pd.DataFrame, batch: Batch) -> pd.Series:
    if batch.observed is None:
        raise ConformalError(
            f"A p-value is for a given response, and new_data has no column "
            f"{listing(fitted.reader.design.response.columns)}. Add the values to test."
        )
    return pd.Series(fitted.predictor.p_values(batch), index=frame.index, name="p_value")


def sets(fitted: FittedFormula, alphas: Alphas, frame: pd.DataFrame, batch: Batch) -> pd.DataFrame:
    check_result_size(len(frame), len(alphas.values))
    tables, found = [], (_members if fitted.has_classes else _pieces)(fitted, batch, alphas.values)
    for alpha, table in zip(alphas.values, found, strict=True):
        if alphas.listed:
            table.insert(0, "alpha", alpha)
        tables.append(table.set_axis(frame.index[table.index]))
    return pd.concat(tables)


def _pieces(fitted: FittedFormula, batch: Batch, alphas: Sequence[float]) -> Iterator[pd.DataFrame]:
    for pieces in fitted.predictor.pieces(batch, alphas):
        table = pd.DataFrame({"lower": pieces.lower, "upper": pieces.upper}, index=pieces.row)
        yield pd.DataFrame(index=np.arange(len(batch.usable))).join(table).sort_index(kind="stable")


def _members(
    fitted: FittedFormula, batch: Batch, alphas: Sequence[float]
) -> Iterator[pd.DataFrame]:
    found, classes = fitted.label_predictor.label_sets(batch, alphas), fitted.classes
    for alpha in alphas:
        # Any other label comes last, at the position -1, and is shown as missing.
        members = np.column_stack([found.members_in_order(alpha), found.holds_any_other(alpha)])
        row, place = np.nonzero(members)
        label = np.pad(found.order, [(0, 0), (0, 1)], constant_values=-1)[row, place]
        p = np.column_stack([found.p_values, found.p_other])[row, label]
        columns = {"label": label_array(classes, label), "p_value": p}
        yield pd.DataFrame(columns, index=row)


def stability(fitted: FittedFormula, new_data: Any) -> pd.DataFrame:
    rows = (fitted.reader.own_rows if new_data is None else fitted.read(new_data)[1]).rows
    if not len(rows):
        raise ConformalError("Stability needs a complete row at which to compare the fits.")
    if not (shifts := np.abs(fitted.predictor.prediction_shifts(rows))).size:
        raise ConformalError("No fit leaves a row out, so there is none to compare. Use more rows.")
    epsilon = np.quantile(shifts, 1 - np.array(NU), method="inverted_cdf")
    relative = epsilon / (fitted.predictor.problem.rows.y.std() or np.nan)
    table = pd.DataFrame({"nu": NU, "epsilon": epsilon, "relative": relative})
    return StabilityTable.of(table, scale=fitted.reader.design.left_side)
