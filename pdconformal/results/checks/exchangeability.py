"""`Exchangeability`: the checks that need no responses in the new rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

from pdconformal.fitting.predictor import Predictor
from pdconformal.methods.engines.problem import Problem
from pdconformal.results.checks.clusters import advise_on_clusters, check_clusters
from pdconformal.results.checks.duplicates import (
    check_copied_training_rows,
    check_duplicates,
    given_new_rows,
)
from pdconformal.results.checks.evidence import NewEvidence, TrainingEvidence
from pdconformal.results.checks.findings import LEVEL, Finding, Verdicts
from pdconformal.results.checks.later_rows import advise_on_time, check_time, time_orders
from pdconformal.results.checks.loaded_fits import cannot_be_run, remembered
from pdconformal.results.checks.unfamiliar import check_unfamiliar


@dataclass(frozen=True, eq=False)
class Exchangeability:
    """One for each fit, so that what concerns only its training rows is tested once."""

    training: TrainingEvidence
    saved: Verdicts | None  # if the fit came from a file that lacks some of its frame's columns

    @cached_property
    def duplicates(self) -> Finding:
        if self.saved and "duplicates" in self.saved:
            return remembered("duplicates", self.saved)
        return check_duplicates(self.training)

    @cached_property
    def _advice(self) -> list[Finding | None]:
        return [advise_on_clusters(self.training), advise_on_time(self.training)]

    def findings(self, new: NewEvidence, has_own_rows: bool) -> list[Finding]:
        """For each check that applies, the gravest of what the own rows and the new ones show."""
        found = [*self._advice] if has_own_rows else []
        if len(new):
            orders = time_orders(self.training, new)
            periods = [o.variable for o in orders if o.p_value <= LEVEL or o.all_later]
            found.append(check_copied_training_rows(self.training, new))
            found.append(check_clusters(self.training, new, periods))
            found.append(check_time(self.training, orders))
            found.append(check_unfamiliar(self.training, new))
        found.append(given_new_rows(self.duplicates, self.training, new))
        if self.saved and has_own_rows:
            found += [remembered(check, self.saved, len(new) > 0) for check in self.saved]
        if self.saved is not None and len(new):
            found += cannot_be_run(self.training, new, self.saved)
        if self.training.cluster is not None:
            words = f"rows with the same {self.training.cluster!r} are held out together"
            found.append(Finding("clusters", 1.0, words))
        by_check = (
            [finding for finding in found if finding and finding.check == check]
            for check in ("duplicates", "clusters", "time", "unfamiliar")
        )
        return [max(same, key=lambda f: (f.withdraws, not f.passed)) for same in by_check if same]


# Kept apart from the fits, so that it is never pickled with them.
_OF_PROBLEM: WeakKeyDictionary[Problem, Exchangeability] = WeakKeyDictionary()


def exchangeability(predictor: Predictor) -> Exchangeability:
    if predictor.problem not in _OF_PROBLEM:
        tests = Exchangeability(TrainingEvidence.of(predictor), predictor.saved_verdicts)
        _OF_PROBLEM[predictor.problem] = tests
    return _OF_PROBLEM[predictor.problem]
