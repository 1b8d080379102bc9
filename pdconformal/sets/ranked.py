"""Intervals whose ends are order statistics of candidate ends: [Q-{L_i}, Q+{U_i}].

Calibration row i gives a new row the *candidates* L_i and U_i, such as mu_-i(x) -+ R_i. `bounds`
finds the rank (`mass_needed`), takes that order statistic (`quantile`), and puts it on the scale of
the response (`to_end`).

Groups, clusters, covariate shift, one-sided bounds and own rows are all handled here, once. A
subclass says what the candidates are, and may know a faster way to the same order statistic.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from fractions import Fraction
from functools import cached_property

import numpy as np
import pandas as pd

from pdconformal.core.bands import Band, Tail
from pdconformal.core.rows import BLOCK, Array, Rows, blocks
from pdconformal.sets import ranks
from pdconformal.sets.base import Distributions, Sets, TooFewRows
from pdconformal.sets.pool import Pool, Ranking
from pdconformal.sets.trace import BoundTrace, RankTrace, Trace


class RankedSets(Sets):
    """Candidates are for the upper end of `tail.sign * y`, so one routine finds both ends."""

    ranks_scores = False  # one fit serves every candidate, so it is the scores that are ranked

    def __init__(self, pool: Pool, new: Rows, pred: Array) -> None:
        self.pool, self.new, self.pred = pool, new, pred

    @abstractmethod
    def candidates(self, tail: Tail, rows: Array, cols: Array) -> Array:
        """A new matrix with a row for each of `rows` and a column for each of `cols`."""

    def bands_and_scores(self, tail: Tail, cols: Array) -> tuple[Band, Array]:
        """What the first row's candidates are made of: each fit's band there, and its score."""
        raise NotImplementedError

    def to_end(self, tail: Tail, rows: Array, candidate: Array) -> Array:
        """A rising map from the candidates' own scale to `tail.sign * y`."""
        return candidate

    def from_end(self, tail: Tail, rows: Array, end: Array) -> Array:
        return end

    def bounds(self, alpha: Fraction) -> tuple[Array, Array]:
        ends = {sign: np.full(len(self.new), np.inf) for sign in (-1, 1)}
        tails = self.pool.tails
        for ranking in self.rankings:
            need = ranking.mass_needed(alpha * tails[0].share)
            finite = need <= ranking.total - ranking.new_mass
            chosen = ranking if finite.all() else ranking[finite]
            if not len(chosen.rows):
                continue
            for tail in tails:
                with np.errstate(invalid="ignore", divide="ignore"):
                    end = self.to_end(tail, chosen.rows, self.quantile(tail, chosen, need[finite]))
                # inf - inf and 0 * inf arise where every response ties, and so conforms.
                ends[tail.sign][chosen.rows] = np.fmin(end, np.inf)
        return -ends[-1], ends[1]

    def p_values(self, low: Array, high: Array) -> Array:
        p = np.ones(len(self.new))
        for ranking in self.rankings:
            rows = ranking.rows
            for tail in self.pool.tails:
                with np.errstate(invalid="ignore", divide="ignore"):
                    level = self.from_end(tail, rows, low[rows] if tail.sign > 0 else -high[rows])
                    short = self.mass_below(tail, ranking, np.fmax(level, -np.inf))
                p[rows] = np.minimum(p[rows], ranking.p_value(short) / float(tail.share))
        return p

    def too_few_rows(self, alpha: Fraction) -> set[TooFewRows]:
        need = ranks.rows_needed(alpha * self.pool.tails[0].share, self.pool.delta)
        sizes = ((r.group, max(0, self.pool.size(r.cols))) for r in self.rankings)
        return {TooFewRows(group, size, need) for group, size in sizes if size < need}

    def distributions(self, most: int) -> Distributions:
        (tail,) = self.pool.tails
        for ranking in self.rankings:
            ranking = ranking.thinned(most)
            for run in blocks(len(ranking.rows), len(ranking.cols), cells=2**17):  # stays in cache
                some = ranking[run]
                with np.errstate(invalid="ignore", divide="ignore"):
                    values = self.to_end(tail, some.rows, self.matrix(tail, some).T).T
                yield some.rows, np.fmin(values, np.inf), some.mass

    @cached_property
    def rankings(self) -> list[Ranking]:
        new, pool = self.new, self.pool
        found = []
        for group, rows in new.by_group():
            cols = pool.groups.get(group, np.zeros(0, int))
            own = unit = own_unit = None
            if pool.own:
                place = np.empty(len(pool.rows), np.intp)
                place[pool.source[cols]] = np.arange(len(cols))
                own = place[new.id[rows]]
                unit = pd.factorize(pool.rows.unit[pool.source[cols]])[0]
                own_unit = unit[own]
            masses = self.masses(rows, cols)
            raised = pool.mass_at_infinity(cols, new.id[rows]) if pool.rule_breakers else None
            found.append(
                Ranking(group, rows, cols, *masses, own, unit, own_unit, pool.delta, raised)
            )
        return found

    def masses(self, rows: Array, cols: Array) -> tuple[Array | None, Array]:
        """Of the candidates, or None if all count alike; and of the new rows."""
        if self.pool.cluster_masses is not None:
            return self.pool.masses[cols], np.ones(len(rows))
        if self.new.ratio is None or self.pool.rows.ratio is None:
            return None, np.ones(len(rows))
        unit = self.pool.rows.ratio.max() or 1  # so that their sum cannot overflow
        return self.pool.masses[cols], self.new.ratio[rows] / unit

    def matrix(self, tail: Tail, ranking: Ranking) -> Array:
        """The ranking's candidates, with each row's own at infinity."""
        return ranking.without_own(self.candidates(tail, ranking.rows, ranking.cols))

    def matrices(self, tail: Tail, ranking: Ranking) -> Iterator[tuple[slice, Array]]:
        """Runs of the rows, each with its `matrix`."""
        # Several rows at a time share the cost of fetching their candidates' numbers.
        at_a_time = max(16, self.new.X.shape[1] // 16)
        cells = np.clip(at_a_time * len(ranking.cols), BLOCK, 32 * BLOCK)
        for run in blocks(len(ranking.rows), len(ranking.cols), cells):
            yield run, self.matrix(tail, ranking[run])

    def quantile(self, tail: Tail, ranking: Ranking, need: Array) -> Array:
        """Q+ of each row's candidates, by the plain definition."""
        runs = self.matrices(tail, ranking)
        return np.concatenate(
            [ranks.select(values, need[run], ranking.mass) for run, values in runs]
        )

    def mass_below(self, tail: Tail, ranking: Ranking, level: Array) -> Array:
        """The mass of each row's candidates that lie strictly below its level."""
        runs = self.matrices(tail, ranking)
        return np.concatenate([ranking.weigh(values < level[run, None]) for run, values in runs])

    def trace(self, alpha: Fraction, labels: pd.Index) -> Trace:
        (ranking,), pool = self.rankings, self.pool
        cols = ranking.cols[ranking.others]
        mass = None if ranking.mass is None else ranking.mass[ranking.others]
        ends = []
        for tail in pool.tails:
            band, scores = self.bands_and_scores(tail, cols)
            values = np.fmin(scores if self.ranks_scores else band.end(scores, tail), np.inf)
            level, order = alpha * tail.share, np.argsort(values, kind="stable")
            need = ranking.mass_needed(level)[0]
            k = int(need) if mass is None else 1 + int((np.cumsum(mass[order]) < need).sum())
            chosen = values[order[k - 1]] if k <= len(cols) else np.inf
            if self.ranks_scores:  # minmax has several bands, of which the outermost counts
                band = band.take(
                    [int(np.argmax(np.fmin(band.end(np.array(chosen), tail), np.inf)))]
                )
                chosen = band.end(np.array(chosen), tail)[0] if chosen < np.inf else chosen
            start, bound = tail.sign * band.edge(tail), tail.sign * float(np.fmin(chosen, np.inf))
            ends.append(
                BoundTrace(tail.sign, level, start, scores, band.scale, values, order, k, bound)
            )
        rows, fitted = pool.rows[pool.source[cols]], None
        if band.low is band.high and band.scale is None:
            fitted = rows.y - self.bands_and_scores(Tail(1, both=False), cols)[1]
        share = None if mass is None else mass / (ranking.total[0] or 1)
        symmetric = pool.tails[0].both
        return RankTrace(
            labels[rows.id], rows.y, fitted, share, ends, self.ranks_scores, symmetric, pool.delta
        )
