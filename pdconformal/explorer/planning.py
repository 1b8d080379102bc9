"""What a choice would cost, and which of its settings matter, before any of its fits is made."""

from __future__ import annotations

import time
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import pandas as pd

from pdconformal.fitting.options import Options
from pdconformal.fitting.setup import build_problem, read_frame
from pdconformal.methods import JackknifePlus, Split, policy
from pdconformal.methods.base import Cost, Method

FEW_FITS = 20  # which are not worth timing
OPENING_SECONDS = 5.0
SECONDS_PER_PAIR = 1e-7  # for an own row and a candidate, over all the passes that a view makes


class Plan:
    """The rows and the model of a choice, ready to try any method on."""

    def __init__(
        self, frame: pd.DataFrame, formula: str, options: Options, namespace: Mapping[str, Any]
    ) -> None:
        reader, self.adapter = read_frame(frame, formula, options, namespace)
        self.training = reader.training_set(options.seed)
        self.problem = build_problem(self.training, self.adapter, options)

    def automatic(self) -> Method:
        return policy.choose(self.problem, self.adapter)[0]

    def opening(self) -> Method:
        """Jackknife+ if it needs no refits, or else what "auto" picks, or split if that is slow."""
        closed_form = self.fits(JackknifePlus()) <= FEW_FITS
        method = JackknifePlus() if closed_form else self.automatic()
        return method if self.seconds(method) <= OPENING_SECONDS else Split()

    def unused_settings(self, method: Method) -> set[str]:
        """An exact solver needs no grid, and a forest's own trees are its resamples."""
        solver = self.problem.solver
        if method.name == "full" and solver.add_row:
            return {"grid"}
        return {"resamples"} if method.name == "jab" and solver.ensemble else set()

    def fits(self, method: Method) -> int:
        """For the own rows, and again for the outer test."""
        cost = self._cost(method)
        return 2 * cost.fits + cost.own_fits

    def seconds(self, method: Method) -> float:
        """Roughly how long a view would take."""
        fits, pairs = self.fits(method), self._cost(method).own_pairs * len(self.problem)
        return (fits * self._seconds_per_fit if fits > FEW_FITS else 0) + pairs * SECONDS_PER_PAIR

    def _cost(self, method: Method) -> Cost:
        return method.resolved(self.training.resolver).cost(self.problem)

    @cached_property
    def _seconds_per_fit(self) -> float:
        started = time.perf_counter()
        Split().calibrate(self.problem)
        return time.perf_counter() - started
