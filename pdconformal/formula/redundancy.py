"""Decide which categoricals lose a level in each term, so that no column of X is redundant.

A categorical with all its levels spans its contrasts and the constant, so `g:h` spans the pieces
1, g, h and g:h. Each term adds only the pieces that no earlier term has. This is the algorithm of
patsy and formulaic, and it gives their columns.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator
from typing import NamedTuple

from pdconformal.formula.terms import Term


class CodedFactor(NamedTuple):
    key: str
    loses_level: bool


Piece = tuple[CodedFactor, ...]


def without_redundancy(
    terms: list[Term], categoricals: Collection[str]
) -> Iterator[tuple[Piece, float]]:
    """Yield the factors and the multiplier of each run of columns."""
    spanned: set[frozenset[CodedFactor]] = set()
    for term in terms:
        choices = (
            [CodedFactor(key, True), None] if key in categoricals else [CodedFactor(key, False)]
            for key in term.factors
        )
        pieces = (tuple(filter(None, choice)) for choice in itertools.product(*choices))
        new = [piece for piece in pieces if frozenset(piece) not in spanned]
        spanned.update(map(frozenset, new))
        yield from ((piece, term.multiplier) for piece in _merged(new))


def _merged(pieces: list[Piece]) -> list[Piece]:
    """Write `a` and `a:g less a level` as `a:g with all its levels`, as often as possible."""
    merged: list[Piece] = []
    for piece in sorted(pieces, key=len):
        for smaller in merged:
            extra = set(piece) ^ set(smaller)
            last = extra.pop() if len(extra) == 1 else None
            if last is not None and last.loses_level:
                whole = tuple(CodedFactor(f.key, False) if f == last else f for f in piece)
                merged = _merged([*(other for other in merged if other != smaller), whole])
                break
        else:
            merged.append(piece)
    return merged
