"""`Finding`: the outcome of one check, and what failed checks do to a guarantee."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.display import markup
from pdconformal.display.diagnostics import CheckTable
from pdconformal.fitting.guarantee import Guarantee

#: The level of each check that can withdraw a guarantee.
LEVEL = 0.002
#: That of the checks that can only advise.
ADVICE_LEVEL = 0.01

#: What a saved file keeps of some findings: each check's `p_value`, `passed` and `withdraws`.
Verdicts = dict[str, dict[str, Any]]


class Remedy(NamedTuple):
    """What to change in a call."""

    options: Mapping[str, Any] = {}  # None puts one back to its default
    repair: str = ""  # code to follow the frame's name, such as ".reset_index()"
    formula: str | None = None
    time: tuple[Hashable, ...] | None = None  # to forecast by this column or, if none, by the index
    columns: tuple[Hashable, ...] = ()  # that it is about

    def after(self, earlier: Remedy) -> Remedy:
        """With the changes of an earlier one too."""
        options = {**earlier.options, **self.options}
        return self._replace(options=options, repair=earlier.repair + self.repair)


class Finding(NamedTuple):
    check: str
    p_value: float  # NaN if it could not be run
    words: str  # a clause, and after a failure the call to make instead; no final stop
    passed: bool = True
    withdraws: bool = False  # a failure that does not is advice
    noted: bool = False  # whether the display gives its words though it passed
    remedy: Remedy | None = None

    @classmethod
    def alarm(cls, check: str, p_value: float, words: str, remedy: Remedy | None = None) -> Finding:
        return cls(check, p_value, words, passed=False, withdraws=True, remedy=remedy)

    @classmethod
    def advice(
        cls, check: str, p_value: float, words: str, remedy: Remedy | None = None
    ) -> Finding:
        return cls(check, p_value, words, passed=False, remedy=remedy)

    @property
    def was_run(self) -> bool:
        return not math.isnan(self.p_value)

    @property
    def message(self) -> str:
        return f"{markup.capital(self.words)}."

    @property
    def verdict(self) -> str:
        if not self.was_run:
            return "not run"
        outcome = "passed" if self.passed else "no guarantee" if self.withdraws else "advice"
        p = "p < 0.0001" if self.p_value < 1e-4 else f"p = {self.p_value:.2g}"
        return f"{outcome} ({p})"


def checked_guarantees(
    guarantees: Mapping[float, Guarantee], findings: Sequence[Finding]
) -> dict[float, Guarantee]:
    """The guarantees, withdrawn if a check says so. One that never held keeps its own reason."""
    alarms = [finding for finding in findings if finding.withdraws]
    if not alarms:
        doubts = "".join(f" {finding.message}" for finding in findings if not finding.was_run)
        return {
            alpha: Guarantee(g.value, g.words + doubts) if g.value >= 0 else g
            for alpha, g in guarantees.items()
        }
    # Low coverage is a symptom, so it is given only if no cause was found.
    causes = [alarm for alarm in alarms if alarm.check != "coverage"] or alarms
    withdrawn = Guarantee.none(". Also, ".join(alarm.words for alarm in causes))
    return {alpha: withdrawn if g.value >= 0 else g for alpha, g in guarantees.items()}


def check_table(findings: Sequence[Finding]) -> pd.DataFrame:
    table = pd.DataFrame(
        [(f.check, f.passed, f.p_value, f.message) for f in findings],
        columns=["check", "passed", "p_value", "message"],
    )
    note = (
        f"Exchangeability is tested at the {markup.percent(LEVEL)} level, and evenness and range "
        f"at {markup.percent(ADVICE_LEVEL)}. Passing proves nothing."
    )
    lines = [(f"{f.check}: {f.verdict}.", f.message, f.passed) for f in findings]
    return CheckTable.of(table, list(table), lines=lines, note=note)


# Permutation p-values that stop as soon as they cannot be small.


#: The most rows in one permutation test.
MOST_PERMUTED = 1000
_ENOUGH_AS_LARGE = 5


def permutation_p_value(
    statistic: Callable[[Array], Array], n: int, level: float, rng: np.random.Generator
) -> float:
    """The chance that n rows in a random order give as large a statistic as in their own.

    `statistic` gives a value for each row of a matrix of orders. There are enough draws to reach
    half of `level`. They stop at the fifth that is as large, and the p-value is still exact (Besag
    and Clifford 1991).
    """
    observed = statistic(np.arange(n)[None])[0]
    observed -= 1e-9 * abs(observed)  # a tie must not be lost to rounding
    draws, as_large = math.ceil(2 / level) - 1, np.zeros(0, bool)
    while len(as_large) < draws:
        count = min(20 + len(as_large), 100, draws - len(as_large))
        orders = rng.permuted(np.tile(np.arange(n), (count, 1)), axis=1)
        as_large = np.append(as_large, statistic(orders) >= observed)
        if as_large.sum() >= _ENOUGH_AS_LARGE:
            return _ENOUGH_AS_LARGE / (1 + int(np.flatnonzero(as_large)[_ENOUGH_AS_LARGE - 1]))
    return (1 + int(as_large.sum())) / (draws + 1)
