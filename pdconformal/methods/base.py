"""The settings of a method, and what the methods have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sized
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np

from pdconformal.data.user_splits import Chosen, Placement
from pdconformal.errors import ConformalError
from pdconformal.methods.problem import Calibration, OwnRows, Problem

OWN_BLOCKS = 5


@dataclass(frozen=True, repr=False)
class Method(ABC):
    name: ClassVar[str]  # as `method=` takes it
    title: ClassVar[str]  # as people write it
    refuses: ClassVar[dict[str, str]] = {}  # options and scores, each with the reason
    weighs_new_rows: ClassVar[bool] = False  # needs `sample_weight` in new data

    @abstractmethod
    def calibrate(self, problem: Problem) -> Calibration:
        """Make the fits that new rows need."""

    def miscoverage(self, alpha: float, calibration: Calibration) -> float:
        """The proven limit on the chance of a miss. `guarantee.py` decides if it applies."""
        return alpha

    @property
    def unproven(self) -> str | None:
        """Why the method has no guarantee."""
        return None

    def proven_under_shift(self, calibration: Calibration) -> bool:
        return False

    def refits(self, problem: Problem) -> int:
        return 1

    def own(self, problem: Problem, calibration: Calibration) -> OwnRows:
        """Deal the rows into blocks, and predict each by running the method on the others."""
        count = min(OWN_BLOCKS, len(problem))
        block = problem.deal(count, "own rows")
        parts = (problem.part(block != b, b, problem.rows[block == b]) for b in range(count))
        return OwnRows(block, [self.calibrate(part) for part in parts])

    def own_refits(self, problem: Problem) -> int:
        return (OWN_BLOCKS - 1) * self.refits(problem)

    def own_pairs(self, problem: Problem) -> int:
        """Candidates formed for each own row, where no shortcut avoids it."""
        return 0

    def placed(self, placement: Placement) -> Self:
        """The method, with any setting that refers to rows of the frame turned into arrays."""
        return self

    @property
    def chosen(self) -> str | None:
        """The parts that the user chose and that need not be random, in words."""
        settings = (getattr(self, f.name) for f in fields(self))
        return next((s.words for s in settings if isinstance(s, Chosen)), None)

    @property
    def layers(self) -> tuple[Method, ...]:
        """The method, and any that it runs inside itself."""
        return (self,)

    def setting(self, name: str) -> Any:
        """A setting that only some methods have, or None."""
        return getattr(self, name, None)

    def __repr__(self) -> str:
        shown = (f"{f.name}={_short(getattr(self, f.name))}" for f in fields(self))
        return f"{type(self).__name__}({', '.join(shown)})"


def _short(value: Any) -> str:
    if isinstance(value, Sized) and not isinstance(value, str):
        return f"<{len(value):,} given>"
    return repr(value)


def is_count(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def check_count(name: str, value: Any, least: int) -> None:
    """A setting that is a single number must be a whole one, and large enough."""
    single = value is None or isinstance(value, int | float | np.number)
    if single and not (is_count(value) and value >= least):
        raise ConformalError(f"{name}={value!r} must be a whole number, {least} or more.")


def check_share(name: str, value: Any, example: float) -> None:
    if not (isinstance(value, float | np.floating) and 0 < value < 1):
        raise ConformalError(
            f"{name}={value!r} must be a number between 0 and 1, such as {name}={example}."
        )
