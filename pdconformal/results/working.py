"""One row's working: the candidates and ranks, or the p-values, that its bounds came from."""

from __future__ import annotations

from fractions import Fraction

import numpy as np
import pandas as pd
from scipy import special

from pdconformal.core.rows import Array, Band, Tail
from pdconformal.display.steps import Curve, End, Ranked
from pdconformal.methods.baselines import TSets
from pdconformal.methods.engines.full_exact import FullEnds
from pdconformal.methods.engines.full_grid import Cells, GridFull
from pdconformal.methods.jackknife import JackknifeEnds
from pdconformal.methods.problem import Calibration
from pdconformal.sets.bands import FoldEnds, PairEnds
from pdconformal.sets.base import Sets, Stacked
from pdconformal.sets.ends import Ends, Ranking
from pdconformal.sets.votes import VotedEnds


def working(
    sets: Sets, calibration: Calibration, alpha: Fraction, labels: pd.Index, y: float
) -> Ranked | Curve:
    """`sets` is for a single row, whose response is `y`. `labels` are the training rows'."""
    while isinstance(sets, Stacked):
        sets = sets.parts[0][1]
    voted = isinstance(sets, VotedEnds) and sets.pool.tails[0].both
    with np.errstate(invalid="ignore", divide="ignore"):
        if isinstance(sets, Ends) and not voted and not isinstance(sets, FullEnds):
            return _ranked(sets, calibration, alpha, labels)
        return _curve(sets, calibration, alpha, labels, y)


def _others(ranking: Ranking) -> Array:
    """The places of the candidates, less the row's own."""
    return np.delete(np.arange(len(ranking.cols)), [] if ranking.own is None else ranking.own)


def _ranked(sets: Ends, calibration: Calibration, alpha: Fraction, labels: pd.Index) -> Ranked:
    (ranking,), pool = sets.rankings, sets.pool
    places = _others(ranking)
    cols, mass = ranking.cols[places], None if ranking.mass is None else ranking.mass[places]
    one_list = isinstance(sets, JackknifeEnds) or (
        isinstance(sets, FoldEnds) and len(sets.bands.pred) == 1
    )
    ends = []
    for tail in pool.tails:
        band, scores = _parts(sets, calibration, tail, cols)
        values = np.fmin(scores if one_list else band.end(scores, tail), np.inf)
        order, need = np.argsort(values, kind="stable"), sets.need(ranking, alpha * tail.share)[0]
        k = int(need) if mass is None else 1 + int((np.cumsum(mass[order]) < need).sum())
        chosen = values[order[k - 1]] if k <= len(cols) else np.inf
        if one_list:  # minmax has several bands, of which the outermost counts
            band = band.take([int(np.argmax(np.fmin(band.end(np.array(chosen), tail), np.inf)))])
            chosen = band.end(np.array(chosen), tail)[0] if chosen < np.inf else chosen
        start, bound = tail.sign * band.edge(tail), tail.sign * float(np.fmin(chosen, np.inf))
        level = alpha * tail.share
        ends.append(End(tail.sign, level, start, scores, band.scale, values, order, k, bound))
    rows, fitted = pool.rows[pool.source[cols]], None
    if band.low is band.high and band.scale is None:
        fitted = rows.y - _parts(sets, calibration, Tail(1, both=False), cols)[1]
    share = None if mass is None else mass / (ranking.total[0] or 1)
    symmetric = pool.tails[0].both
    return Ranked(labels[rows.id], rows.y, fitted, share, ends, one_list, symmetric, pool.delta)


def _parts(sets: Ends, calibration: Calibration, tail: Tail, cols: Array) -> tuple[Band, Array]:
    """Each candidate's band at the new row, and its score."""
    if isinstance(sets, FoldEnds):
        single = isinstance(sets, JackknifeEnds) or len(sets.bands.pred) == 1
        fits = slice(None) if single else sets.fit_of[cols]
        return sets.bands.take((fits, 0)), sets.scores(tail)[cols]
    if isinstance(sets, PairEnds):
        return sets.band.take((0, cols)), np.ravel(sets.scores(tail))[cols]

    # The closed forms give only a candidate's end: its prediction, plus or minus its score.
    def end(side: Tail) -> Array:
        row = np.zeros(1, int)
        return side.sign * sets.to_end(side, row, sets.candidates(side, row, cols)[0])

    if sets.pool.own:
        centre = (end(Tail(1, both=True)) + end(Tail(-1, both=True))) / 2
        return Band.around(centre), tail.sign * (end(tail) - centre)
    known = sets.pool.tails[0]
    centre = end(known) - known.sign * calibration.scores(known)[cols]
    return Band.around(centre), calibration.scores(tail)[cols]


def _curve(
    sets: Sets, calibration: Calibration, alpha: Fraction, labels: pd.Index, y: float
) -> Curve:
    _, lower, upper = sets.pieces(alpha)
    lower, upper = lower[lower <= upper], upper[lower <= upper]
    ends = sets.ends if isinstance(sets, Cells) else sets
    n, weighted, numbers = 0, False, {}
    if isinstance(ends, Ends):
        n, weighted = ends.rankings[0].n, ends.rankings[0].mass is not None
    if isinstance(sets, TSets):
        t = -special.stdtrit(sets.freedom, float(alpha) / len(sets.tails))
        kind, table = "classical", pd.DataFrame({"lower": [], "upper": []})
        numbers = {"error": sets.error[0], "freedom": sets.freedom, "t": t}
    elif isinstance(sets, Cells):
        assert isinstance(calibration, GridFull)
        kind, table = "grid", _cells(sets, calibration.grid, alpha)
    else:
        assert isinstance(sets, FullEnds | VotedEnds)
        kind = "exact" if isinstance(sets, FullEnds) else "vote"
        table = _ranges(sets, labels)

    seen = np.concatenate([lower, upper, sets.pred, [y]])
    if np.isinf(seen).any() or not len(lower):
        seen = np.append(seen, calibration.problem.rows.y)
    low, high = seen[np.isfinite(seen)].min(), seen[np.isfinite(seen)].max()
    room = 0.4 * (high - low) or 1.0
    # Each p-value costs a pass over the candidates.
    cuts = np.linspace(low - room, high + room, int(np.clip(1e7 // max(n, 1), 25, 160)))
    changes = [lower, upper, *([table["lower"], table["upper"]] if len(table) <= 150 else [])]
    cuts = np.unique(np.concatenate([cuts, *changes]))
    cuts = cuts[(cuts >= low - room) & (cuts <= high + room)]
    trials = np.linspace(low - room / 2, high + room / 2, 7)
    trials = trials.round(1 - int(np.floor(np.log10(room))))

    def p(values: Array) -> Array:
        return np.array([sets.p_values(one, one)[0] for one in values[:, None]])

    both = calibration.pool.tails[0].share < 1
    tried = pd.DataFrame({"y": trials, "p": p(trials)})
    curve = pd.DataFrame({"y": cuts, "p": p(np.append(cuts[:-1] + np.diff(cuts) / 2, cuts[-1]))})
    return Curve(kind, n, weighted, both, curve, tried, table, lower, upper, numbers)


def _ranges(sets: FullEnds | VotedEnds, labels: pd.Index) -> pd.DataFrame:
    """For each calibration row, the responses at which its score is at least the new row's."""
    (ranking,), pool, parts = sets.rankings, sets.pool, []
    if isinstance(sets, FullEnds):
        found = list(sets.accepted(ranking))
    else:
        down, up = (sets.candidates(tail, ranking.rows, ranking.cols)[0] for tail in pool.tails)
        found = [(pool.tails[0], -down, up, np.arange(len(up)))]
    for tail, left, right, place in found:
        keep = np.flatnonzero(np.isin(place, _others(ranking)))
        keep = keep[np.argsort(place[keep], kind="stable")]
        source = pool.source[ranking.cols[place[keep]]]
        part = pd.DataFrame({"y": pool.rows.y[source]}, index=labels[pool.rows.id[source]])
        if len(found) > 1:
            part["side"] = "upper" if tail.sign > 0 else "lower"
        if ranking.mass is not None:
            part["weight"] = ranking.mass[place[keep]] / (ranking.total[0] or 1)
        # NaN is 0 times infinity, where every response ties.
        part["lower"], part["upper"] = np.fmax(left[keep], -np.inf), np.fmin(right[keep], np.inf)
        parts.append(part)
    return pd.concat(parts)


def _cells(sets: Cells, grid: Array, alpha: Fraction) -> pd.DataFrame:
    low, high = sets.ends.bounds(alpha)
    lower, upper = np.maximum(low, sets.cuts[:-1]), np.minimum(high, sets.cuts[1:])
    columns = {
        "cell from": sets.cuts[:-1],
        "cell to": sets.cuts[1:],
        "prediction": sets.ends.pred,
        "interval from": low,
        "interval to": high,
        "lower": np.where(lower <= upper, lower, np.nan),
        "upper": np.where(lower <= upper, upper, np.nan),
    }
    return pd.DataFrame(columns, index=pd.Index([f"{g:.6g}" for g in grid], name="grid value"))
