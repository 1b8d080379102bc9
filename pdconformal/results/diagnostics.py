"""Looking inside a fit: its scores, p-values, sets and stability, as frames."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.bands import Tail
from pdconformal.core.limits import check_result_size
from pdconformal.data.batch import Batch, rename_clashes
from pdconformal.display.diagnostics import ScoreTable, StabilityTable
from pdconformal.errors import ConformalError, listing
from pdconformal.fitting.label_predictor import LabelPredictor, LabelSets
from pdconformal.fitting.options import Alphas
from pdconformal.fitting.predictor import Predictor
from pdconformal.formula.classes import label_array
from pdconformal.methods.base import Description
from pdconformal.sets import ranks

NU = (0.5, 0.25, 0.1, 0.05, 0.025, 0.01, 0.005, 0.001, 0.0)


def scores(predictor: Predictor) -> pd.DataFrame:
    reader, alphas = predictor.reader, predictor.options.alphas.values
    values, pool, described = predictor.scores(), predictor.pool, predictor.description
    rank = np.empty(len(values), int)
    for cols in pool.groups.values():
        rank[cols] = pd.Series(values[cols]).rank(method="first")
    order = np.argsort(pool.source, kind="stable")
    groups = reader.frame[reader.group_columns]
    if isinstance(predictor, LabelPredictor) and reader.within_classes:
        labels = predictor.read_labels(reader.frame)
        groups = groups.copy()
        groups[predictor.response_name] = label_array(labels.categories.tolist(), labels.codes)
    groups = rename_clashes(groups, ["score", "rank"])[0]
    table = groups.iloc[reader.trained_at[pool.source[order]]]
    note = described.scores_note
    if predictor.has_classes and note == Description().scores_note:
        note = "Each fit scores a label for itself, so one rank only suggests the cut-off."
    if pool.rows.ratio is not None:
        note, alphas = "Under covariate shift the rank depends on each new row's weight.", ()
    elif pool.cluster_masses is not None:
        note = "Each cluster's scores share one unit of weight, so no one rank is chosen."
        alphas = ()
    elif described.one_rank:
        note += f" Here alpha = {listing(alphas)}."
    axis = f"{predictor.options.score.name.title()} score"
    return ScoreTable.of(
        table.assign(score=values[order], rank=rank[order]),
        by=list(groups.columns),
        caption=["In-sample scores" if described.in_sample else "Held-out scores", note],
        axis=f"Distance outside {described.widens}" if described.band else axis,
        ranks=partial(_chosen_ranks, alphas if described.one_rank else (), pool.tails, pool.delta),
    )


def _chosen_ranks(
    alphas: tuple[float, ...], tails: tuple[Tail, ...], delta: float | None, n: int
) -> list[tuple[str, int]]:
    """The ranks that each alpha picks among n scores, each with its name."""
    found = []
    for alpha in alphas:
        k = ranks.rank(ranks.exact(alpha) * tails[-1].share, n, delta)
        lead = f"alpha = {alpha:g}: rank" if len(alphas) > 1 else "rank"
        found += ([(lead, n + 1 - k)] if tails[-1].share < 1 else []) + [(lead, k)]
    return found


def p_values(predictor: Predictor, frame: pd.DataFrame, batch: Batch) -> pd.Series:
    if batch.observed is None:
        raise ConformalError(
            f"A p-value is for a given response, and new_data has no column "
            f"{listing(predictor.design.response.columns)}. Add the values to test."
        )
    return pd.Series(predictor.p_values(batch), index=frame.index, name="p_value")


def sets(predictor: Predictor, alphas: Alphas, frame: pd.DataFrame, batch: Batch) -> pd.DataFrame:
    check_result_size(len(frame), len(alphas.values))
    if isinstance(predictor, LabelPredictor):
        found = predictor.label_sets(batch, alphas.values)
        tables = [_members(found, predictor.classes, alpha) for alpha in alphas.values]
    else:
        every_row = pd.DataFrame(index=range(len(frame)))
        tables = [
            every_row.join(pd.DataFrame({"lower": lower, "upper": upper}, row)).sort_index(
                kind="stable"
            )
            for row, lower, upper in predictor.pieces(batch, alphas.values)
        ]
    for alpha, table in zip(alphas.values, tables, strict=True):
        table.index = frame.index[table.index]
        if alphas.listed:
            table.insert(0, "alpha", alpha)
    return pd.concat(tables)


def _members(found: LabelSets, classes: Sequence[Hashable], alpha: float) -> pd.DataFrame:
    # Any other label comes last, at the position -1, and is shown as missing.
    members = np.column_stack([found.members_in_order(alpha), found.holds_any_other(alpha)])
    row, place = np.nonzero(members)
    label = np.pad(found.order, [(0, 0), (0, 1)], constant_values=-1)[row, place]
    p = np.column_stack([found.p_values, found.p_other])[row, label]
    return pd.DataFrame({"label": label_array(classes, label), "p_value": p}, row)


def stability(predictor: Predictor, new_data: Any) -> pd.DataFrame:
    rows = (predictor.reader.own_rows if new_data is None else predictor.read(new_data)[1]).rows
    if not len(rows):
        raise ConformalError("Stability needs a complete row at which to compare the fits.")
    shifts = np.abs(predictor.prediction_shifts(rows))
    if not shifts.size:
        raise ConformalError("No fit leaves a row out, so there is none to compare. Use more rows.")
    epsilon = np.quantile(shifts, 1 - np.array(NU), method="inverted_cdf")
    relative = epsilon / (predictor.rows.y.std() or np.nan)
    table = pd.DataFrame({"nu": NU, "epsilon": epsilon, "relative": relative})
    return StabilityTable.of(table, scale=predictor.design.left_side)
