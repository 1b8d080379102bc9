"""An order statistic across K sorted lists, each shifted and stretched for every new row."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pdconformal.core.rows import Array

#: From this many ranks away, stepping to the answer is cheaper than another search.
NEAR = 8
GUESSES = 4


class SortedScores:
    """Scores in rising order. `mass[c]` is the mass of the first c."""

    def __init__(self, scores: Array, mass: Array | None) -> None:
        self.weighted = mass is not None
        if mass is None:
            self.values, self.mass = np.sort(scores), np.arange(len(scores) + 1.0)
        else:
            order = np.argsort(scores)
            self.values, self.mass = scores[order], np.append(0, np.cumsum(mass[order]))
        self.padded = np.concatenate([[-np.inf], self.values, [np.inf]])

    def at(self, need: Array) -> Array:
        """The smallest score at which the cumulative mass reaches `need`."""
        return self.padded[np.searchsorted(self.mass, need)]

    def near(self, share: Array) -> Array:
        return np.clip(self.at(share * self.mass[-1]), self.values[0], self.values[-1])


class ShiftedLists:
    """For new row r, list k holds the candidates shift[k, r] + stretch[k, r] * score."""

    def __init__(self, lists: Sequence[SortedScores]) -> None:
        self.lists = lists
        self.pooled = SortedScores(np.concatenate([scores.values for scores in lists]), None)
        self.total = sum(scores.mass[-1] for scores in lists)
        self.table = np.concatenate([scores.padded for scores in lists])
        self.start = np.cumsum([0, *(len(scores.padded) for scores in lists[:-1])])[:, None]

    def select(self, shift: Array, stretch: Array | None, need: Array) -> Array:
        """For each row, the smallest candidate at which the cumulative mass reaches `need`."""
        self.shift, self.stretch = shift, stretch
        result, rows = np.empty(len(need)), np.arange(len(need))
        if not self.lists[0].weighted:
            rows = self._by_guessing(int(need[0]), result)
        if len(rows):
            result[rows] = self._by_bisection(rows, need[rows])
        return result

    def _candidates(self, scores: Array, rows: Array) -> Array:
        stretched = scores if self.stretch is None else scores * self.stretch.take(rows, axis=1)
        return self.shift.take(rows, axis=1) + stretched

    def _quantiles(self, share: Array, rows: Array) -> Array:
        return self._candidates(np.array([scores.near(share) for scores in self.lists]), rows)

    def _counts(self, value: Array, rows: Array) -> Array:
        """How many candidates of each list are at most the value."""
        levels = value - self.shift.take(rows, axis=1)
        if self.stretch is not None:
            levels /= self.stretch.take(rows, axis=1)
        pairs = zip(self.lists, levels, strict=True)
        return np.array([scores.values.searchsorted(level, "right") for scores, level in pairs])

    def _by_guessing(self, rank: int, result: Array) -> Array:
        """Newton's method on the count, then a few steps. Returns the rows that it left undone."""
        rows, share = np.arange(len(result)), rank / self.total
        below, middle, above = self.pooled.near(share + np.array([-0.02, 0, 0.02]))
        stretch = np.ones(len(rows)) if self.stretch is None else self.stretch.mean(axis=0)
        guess = self.shift.mean(axis=0) + stretch * middle
        per_rank = stretch * (above - below) / (0.04 * self.total)
        for _ in range(GUESSES):
            counts = self._counts(guess[rows], rows)
            short = rank - counts.sum(axis=0)
            near = np.abs(short) <= NEAR
            result[rows[near]] = self._step(rows[near], counts[:, near], short[near])
            rows = rows[~near]
            if not len(rows):
                break
            guess[rows] += short[~near] * per_rank[rows]
        return rows

    def _step(self, rows: Array, counts: Array, short: Array) -> Array:
        """Merge the lists from `counts`, upwards or downwards, until the rank is reached."""
        way, steps = np.where(short > 0, 1, -1), np.where(short > 0, short, 1 - short)
        place = self.start + counts + (way > 0)
        heads = np.ascontiguousarray((way * self._candidates(self.table[place], rows)).T)
        result, going = np.empty(len(rows)), np.arange(len(rows))
        while len(going):
            k = heads.take(going, axis=0).argmin(axis=1)
            result[going] = heads[going, k]
            steps[going] -= 1
            more = steps[going] > 0
            going, k = going[more], k[more]
            place[k, going] += way[going]
            score, at = self.table[place[k, going]], (k, rows[going])
            stretched = score if self.stretch is None else score * self.stretch[at]
            heads[going, k] = way[going] * (self.shift[at] + stretched)
        return way * result

    def _by_bisection(self, rows: Array, need: Array) -> Array:
        """Halve [low, high] around the answer, moving each limit on to the nearest candidate."""
        # The answer lies between the least and the greatest of the lists' own quantiles.
        low = self._quantiles(need / self.total * (1 - 1e-9), rows).min(axis=0)
        high = self._quantiles(need / self.total * (1 + 1e-9), rows).max(axis=0)
        while (low < high).any():
            going = np.flatnonzero(low < high)
            middle = low[going] / 2 + high[going] / 2
            middle = np.where(middle < high[going], middle, low[going])
            counts = self._counts(middle, rows[going])
            mass = sum(s.mass[count] for s, count in zip(self.lists, counts, strict=True))
            before = self._candidates(self.table[self.start + counts], rows[going]).max(axis=0)
            after = self._candidates(self.table[self.start + counts + 1], rows[going]).min(axis=0)
            # Rounding must not move a limit back past the middle.
            before, after = np.minimum(before, middle), np.fmax(after, np.nextafter(middle, np.inf))
            enough, just = mass >= need[going], mass == need[going]
            high[going] = np.where(enough, before, high[going])
            low[going] = np.where(just, before, np.where(enough, low[going], after))
        return high
