"""Looking inside a fit: its scores, p-values, sets and stability."""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd

from pdconformal.core.rows import Tail
from pdconformal.data.reader import Batch, Reader
from pdconformal.display.diagnostics import Scores, Stability
from pdconformal.errors import ConformalError, listing
from pdconformal.fitting.options import Alphas
from pdconformal.fitting.predictor import Engine
from pdconformal.fitting.response_scale import Units
from pdconformal.methods.problem import CHUNK
from pdconformal.sets import ranks
from pdconformal.sets.base import Pieces, join_pieces
from pdconformal.sets.ranks import exact

NU = (0.5, 0.25, 0.1, 0.05, 0.025, 0.01, 0.005, 0.001, 0.0)

WIDENS = "The score at the rank that alpha chooses sets the width for new rows."
CANDIDATES = (
    "This method takes its rank among candidate ends, so the score at that rank only suggests the "
    "width."
)
SCORE_NOTES = {
    **dict.fromkeys(["split", "nested", "naive", "jackknife", "jackknife_minmax"], WIDENS),
    "full": "Full conformal scores the rows anew for each response; these are the jackknife's.",
    "classical": "The classical interval uses their standard deviation, and no rank.",
    "aggregated": "Each resample ranks its own scores, so no one rank is chosen.",
}


def scores(engine: Engine, reader: Reader, alphas: Alphas, kind: str) -> pd.DataFrame:
    calibration = engine.calibration
    with engine.problem.work.call():
        values = np.fmin(calibration.scores(calibration.pool.tails[-1]), np.inf)
    pool, rank = calibration.pool, np.empty(len(values), int)
    for cols in pool.groups.values():
        rank[cols[np.argsort(values[cols], kind="stable")]] = np.arange(1, len(cols) + 1)
    order = np.argsort(pool.source, kind="stable")
    groups = reader.own.frame[reader.groups.names if reader.groups else []]
    groups = groups.rename(columns={"score": "score_input", "rank": "rank_input"})
    table = groups.iloc[reader.trained[pool.source[order]]]
    method, shifted = engine.method.name, pool.rows.ratio is not None
    note = SCORE_NOTES.get(method, CANDIDATES)
    if shifted:
        note = "Under covariate shift the rank depends on each new row's weight."
    unranked = shifted or method in ("classical", "aggregated")
    if not unranked:
        note += f" Here alpha = {listing(alphas.values)}."
    axis = "Distance outside the inner interval" if method == "nested" else f"{kind.title()} score"
    return Scores.of(
        table.assign(score=values[order], rank=rank[order]),
        by=list(groups.columns),
        title="In-sample scores" if method in ("naive", "classical") else "Held-out scores",
        axis=axis,
        note=note,
        ranks=partial(_chosen_ranks, () if unranked else alphas.values, pool.tails, pool.delta),
    )


def _chosen_ranks(
    alphas: tuple[float, ...], tails: tuple[Tail, ...], delta: float | None, n: int
) -> list[tuple[str, int]]:
    """The ranks that each alpha picks among n scores, each with its name."""
    found = []
    for alpha in alphas:
        k = ranks.rank(exact(alpha) * tails[-1].share, n, delta)
        lead = f"alpha = {alpha:g}: rank" if len(alphas) > 1 else "rank"
        found += [(lead, n + 1 - k)] * (tails[-1].share < 1) + [(lead, k)]
    return found


def p_values(engine: Engine, units: Units, batch: Batch) -> pd.Series:
    if batch.observed is None:
        raise ConformalError(
            f"A p-value is for a given response, and new_data has no column "
            f"{listing(units.response.columns)}. Add the values to test."
        )
    known = np.flatnonzero(~np.isnan(batch.rows.y))
    rows, observed = batch.rows[known], batch.observed[batch.usable][known]
    low, high = units.neighbourhood(rows.y, observed)
    p = np.full(len(batch.rows), np.nan)
    with engine.problem.work.call():
        for at, found, _ in engine.chunks(rows):
            p[known[at]] = found.p_values(low[at], high[at])
    p[known[(observed < units.low) | (observed > units.high)]] = 0
    return pd.Series(batch.spread(p), index=batch.frame.index, name="p_value")


def sets(engine: Engine, units: Units, batch: Batch, alphas: Alphas) -> pd.DataFrame:
    parts: dict[float, list[tuple[np.ndarray, Pieces]]] = {alpha: [] for alpha in alphas.values}
    place = np.flatnonzero(batch.usable)
    with engine.problem.work.call():
        for at, found, _ in engine.chunks(batch.rows):
            for alpha, collected in parts.items():
                pieces = found.pieces(exact(alpha))
                row, *ends = (v[~units.is_empty(pieces.lower, pieces.upper)] for v in pieces)
                y = batch.rows.y[at[row]]
                observed = None if batch.observed is None else batch.observed[place[at[row]]]
                lower, upper = (units.bound(end, y, observed) for end in ends)
                collected.append((place[at], Pieces(row, np.minimum(lower, upper), upper)))
    tables = []
    for alpha, collected in parts.items():
        row, lower, upper = join_pieces(collected)
        table = pd.DataFrame({"lower": lower, "upper": upper}, index=row)
        table = (
            pd.DataFrame(index=np.arange(len(batch.frame))).join(table).sort_index(kind="stable")
        )
        if alphas.listed:
            table.insert(0, "alpha", alpha)
        tables.append(table.set_axis(batch.frame.index[table.index]))
    return pd.concat(tables)


def stability(engine: Engine, batch: Batch, scale: str) -> pd.DataFrame:
    count, problem = len(batch.rows), engine.problem
    if not count:
        raise ConformalError("Stability needs a complete row at which to compare the fits.")
    most = int(np.clip(CHUNK // len(problem), 1, 1000))
    chosen = np.sort(problem.rng("stability").permutation(count)[:most])
    with problem.work.call():
        strays = np.abs(engine.calibration.strays(batch.rows[chosen]))
    if not strays.size:
        raise ConformalError("No fit leaves a row out, so there is none to compare. Use more rows.")
    epsilon = np.quantile(strays, 1 - np.array(NU), method="inverted_cdf")
    relative = epsilon / (problem.rows.y.std() or np.nan)
    table = pd.DataFrame({"nu": NU, "epsilon": epsilon, "relative": relative})
    return Stability.of(table, scale=scale)
