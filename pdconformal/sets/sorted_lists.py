"""An order statistic across K sorted lists of scores, which widen K bands at each new row."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pdconformal.core.bands import Band, Tail
from pdconformal.core.rows import Array

NEAR = 8  # from this many ranks away, stepping to the answer is cheaper than another search
GUESSES = 4


class SortedScores:
    """Scores in rising order. `mass[c]` is the mass of the first c."""

    def __init__(self, scores: Array, mass: Array) -> None:
        order = np.argsort(scores)
        self.values, self.mass = scores[order], np.append(0, np.cumsum(mass[order]))
        self.padded = np.concatenate([[-np.inf], self.values, [np.inf]])

    def at(self, need: Array) -> Array:
        """The smallest score at which the cumulative mass reaches `need`."""
        return self.padded[np.searchsorted(self.mass, need)]

    def near(self, share: Array) -> Array:
        return np.clip(self.at(share * self.mass[-1]), self.values[0], self.values[-1])

    def around(self, level: Array) -> tuple[Array, Array, Array]:
        """The mass of the scores up to each level, the last of those scores, and the next."""
        count = self.values.searchsorted(level, "right")
        return self.mass[count], self.padded[count], self.padded[count + 1]


def by_bisection(lists: Sequence[SortedScores], bands: Band, tail: Tail, need: Array) -> Array:
    """Q+ for each row r, where list k gives the candidates that widen the band at [k, r].

    It halves [low, high] around the answer, and moves each limit on to the nearest candidate.
    """
    # The answer lies between the least and the greatest of the lists' own quantiles.
    share = need / sum(scores.mass[-1] for scores in lists)
    low = bands.end(np.array([s.near(share * (1 - 1e-9)) for s in lists]), tail).min(axis=0)
    high = bands.end(np.array([s.near(share * (1 + 1e-9)) for s in lists]), tail).max(axis=0)
    while (low < high).any():
        going = np.flatnonzero(low < high)
        some, middle = bands.take(np.s_[:, going]), low[going] / 2 + high[going] / 2
        middle = np.where(middle < high[going], middle, low[going])
        levels = some.score_of_end(middle, tail)
        masses, last, following = np.stack(list(map(SortedScores.around, lists, levels)), axis=1)
        # Rounding must not move a limit back past the middle.
        before = np.minimum(some.end(last, tail).max(axis=0), middle)
        after = np.fmax(some.end(following, tail).min(axis=0), np.nextafter(middle, np.inf))
        excess = masses.sum(axis=0) - need[going]
        high[going] = np.where(excess >= 0, before, high[going])
        low[going] = np.select([excess < 0, excess == 0], [after, before], low[going])
    return high


def by_guessing(lists: Sequence[SortedScores], bands: Band, tail: Tail, rank: int) -> Array:
    """The same where all masses are equal, by Newton's method on the count. NaN if that fails."""
    total = sum(len(scores.values) for scores in lists)
    levels = np.array([s.near(rank / total + np.array([-0.02, 0, 0.02])) for s in lists])
    below, guess, above = (bands.end(level, tail).mean(axis=0) for level in levels.mean(axis=0))
    per_rank = (above - below) / (0.04 * total)
    found, rows = np.full(len(guess), np.nan), np.flatnonzero(np.isfinite(per_rank))
    for _ in range(GUESSES):
        scores = bands.take(np.s_[:, rows]).score_of_end(guess[rows], tail)
        counts = np.array(
            [s.values.searchsorted(v, "right") for s, v in zip(lists, scores, strict=True)]
        )
        short = rank - counts.sum(axis=0)
        near = np.abs(short) <= NEAR
        some = bands.take(np.s_[:, rows[near]])
        found[rows[near]] = _by_steps(lists, some, tail, counts[:, near], short[near])
        rows = rows[~near]
        guess[rows] += short[~near] * per_rank[rows]
    return found


def _by_steps(
    lists: Sequence[SortedScores], bands: Band, tail: Tail, counts: Array, short: Array
) -> Array:
    """Merge the lists from `counts`, upwards or downwards, until the rank is reached."""
    table = np.concatenate([scores.padded for scores in lists])
    starts = np.cumsum([0, *(len(scores.padded) for scores in lists[:-1])])
    way, steps = np.where(short > 0, 1, -1), np.where(short > 0, short, 1 - short)
    place = starts[:, None] + counts + (way > 0)
    heads = np.ascontiguousarray((way * bands.end(table[place], tail)).T)
    found, rows = np.empty(len(short)), np.arange(len(short))
    for step in range(1, steps.max(initial=0) + 1):
        k = heads[rows].argmin(axis=1)
        found[rows] = heads[rows, k]
        k, rows = k[steps[rows] > step], rows[steps[rows] > step]
        place[k, rows] += way[rows]
        heads[rows, k] = way[rows] * bands.take((k, rows)).end(table[place[k, rows]], tail)
    return way * found
