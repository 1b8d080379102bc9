"""`Method`: the settings of a conformal method, with its theorem, its cost and its description."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sized
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from pdconformal.core.splitter import SplitResolver
from pdconformal.core.theorem import NoTheorem, Theorem
from pdconformal.methods.engines.calibration import Calibration, OwnRows, Problem
from pdconformal.methods.engines.closed_form import Solved
from pdconformal.models.solver import ClosedForm

SCORE_SETS_WIDTH = "The score at the rank that alpha chooses sets the width for new rows."


class Needs(NamedTuple):
    """What a method asks of the call."""

    #: Options that it cannot honour, each with why. "score" is any that needs models of its own.
    refuses: Mapping[str, str] = {}
    new_weights: bool = False  # new rows must have their `sample_weight` too
    fitted_model: bool = False  # the model comes already fitted
    columns: tuple[Hashable, ...] = ()  # columns of the frame that it reads, which `.` leaves out


class Cost(NamedTuple):
    """The work that a method would do, known before it starts."""

    fits: int  # for new rows
    own_fits: int  # further fits, to predict the training rows themselves
    own_pairs: int = 0  # candidates that must be computed in full, for each of those rows

    @classmethod
    def by_blocks(cls, fits: int, problem: Problem) -> Cost:
        return cls(fits, (problem.own_blocks - 1) * fits)


class Description(NamedTuple):
    """The words that displays use for a method."""

    details: tuple[str, ...] = ()  # the settings that took effect
    scoring: str = "Each of {rows} is scored by the model fitted without it"
    scores_note: str = (
        "This method takes its rank among candidate ends, so the score at that rank only suggests "
        "the width."
    )
    in_sample: bool = False  # whether the scores are those of the rows that were fitted
    one_rank: bool = True  # whether alpha chooses one rank among the scores
    band: tuple[str, str] | None = None  # what scores are measured from, if not the model's band
    widens: str | None = None  # what the chosen score is added to, if not that band
    unions: bool = False  # whether a set may well have several pieces


@dataclass(frozen=True, repr=False)
class Method(ABC):
    """A subclass must say how it calibrates. It claims no guarantee unless it states a theorem."""

    name: ClassVar[str] = "custom"  # as `method=` takes it
    title: ClassVar[str] = "a custom method"  # as people write it

    def __init_subclass__(cls) -> None:
        # A proof is about one algorithm, so it is never inherited.
        if "theorem" not in vars(cls):
            cls.theorem = Method.theorem  # type: ignore[method-assign]

    @abstractmethod
    def calibrate(self, problem: Problem) -> Calibration:
        """Make the fits that new rows need."""

    def theorem(self, alpha: float, calibration: Calibration) -> Theorem | NoTheorem:
        """The proven chance of a miss. The signed score asks once for each side, at alpha / 2."""
        return NoTheorem(f"{type(self).__name__} states no theorem")

    def own_rows(self, problem: Problem, calibration: Calibration) -> OwnRows:
        """The calibrations of the training rows, none of which uses its own rows' responses."""
        return own_rows_in_blocks(self, problem)

    @property
    def needs(self) -> Needs:
        return Needs()

    def resolved(self, resolver: SplitResolver) -> Self:
        """The method, with any splits that the user gave put in terms of the training rows."""
        return self

    def cost(self, problem: Problem) -> Cost:
        return Cost.by_blocks(1, problem)

    def describe(self, calibration: Calibration) -> Description:
        return Description()

    def __repr__(self) -> str:
        shown = (f"{f.name}={_short(getattr(self, f.name))}" for f in fields(self))
        return f"{type(self).__name__}({', '.join(shown)})"


def own_rows_in_blocks(method: Method, problem: Problem) -> OwnRows:
    """Hold out each block of the training rows in turn, and run the method on the rest."""
    block = problem.splitter.folds(problem.own_blocks, "own rows")
    parts = (problem.part(block != b, b, problem.rows[block == b]) for b in range(block.max() + 1))
    return OwnRows(block, [method.calibrate(part) for part in parts])


def own_rows_singly(
    method: Method, problem: Problem, solve: Callable[..., ClosedForm[Any]] | None, sets: Any
) -> OwnRows:
    """Run the method without each training row in turn; or in blocks, if the model is too slow.

    `solve` gives a closed form for most of the rows, and `sets` turns its numbers into sets.
    Knots, levels and medians are learned once from all the predictors, which treats the rows alike.
    """
    if method.name not in problem.solver.singly:
        return own_rows_in_blocks(method, problem)
    n, calibrations = len(problem), list[Calibration]()
    part, left = np.zeros(n, int), list(range(n))
    if solve:
        closed_form = solve(problem.rows, problem.runner)
        calibrations, left = (
            [Solved(problem, closed_form, sets, own=True)],
            list(closed_form.inaccurate),
        )
    if left:
        assert problem.solver.own_terms is not None
        problem = problem.with_terms(problem.solver.own_terms(problem.rows))
    for i in left:
        part[i] = len(calibrations)
        calibrations.append(method.calibrate(problem.part(np.arange(n) != i, 0)))
    return OwnRows(part, calibrations, "its own response is kept out of every step")


def _short(value: Any) -> str:
    if isinstance(value, Sized) and not isinstance(value, str):
        return f"<{len(value):,} given>"
    return repr(value)
