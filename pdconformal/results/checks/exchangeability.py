"""`Exchangeability`: the checks that need no responses in the new rows."""

from __future__ import annotations

from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from pdconformal.errors import listing
from pdconformal.fitting.predictor import Predictor
from pdconformal.methods.engines.calibration import Problem
from pdconformal.results.checks.clusters import advise_on_clusters, check_clusters
from pdconformal.results.checks.duplicates import (
    check_copied_training_rows,
    check_duplicates,
    given_new_rows,
)
from pdconformal.results.checks.evidence import (
    NewEvidence,
    TrainingEvidence,
    could_be_labels,
    could_be_times,
    variables,
)
from pdconformal.results.checks.findings import LEVEL, Finding, Verdicts
from pdconformal.results.checks.later_rows import advise_on_time, check_time, time_orders
from pdconformal.results.checks.unfamiliar import check_unfamiliar


class Exchangeability:
    """One for each fit, so that what concerns only its training rows is tested once."""

    def __init__(self, predictor: Predictor) -> None:
        self.training = TrainingEvidence(predictor)
        self.saved = predictor.saved_verdicts  # if its file lacked some of its frame's columns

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
        training, saved = self.training, self.saved
        found = [*self._advice] if has_own_rows else []
        if len(new):
            orders = time_orders(training, new)
            periods = [o.variable for o in orders if o.p_value <= LEVEL or o.all_later]
            found += [
                check_copied_training_rows(training, new),
                check_clusters(training, new, periods),
                check_time(training, orders),
                check_unfamiliar(training, new),
            ]
        found.append(given_new_rows(self.duplicates, training, new))
        if saved and has_own_rows:
            found += [remembered(check, saved, len(new) > 0) for check in saved]
        if saved is not None and len(new):
            found += cannot_be_run(training, new, saved)
        if training.cluster is not None:
            words = f"rows with the same {training.cluster!r} are held out together"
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
        _OF_PROBLEM[predictor.problem] = Exchangeability(predictor)
    return _OF_PROBLEM[predictor.problem]


# The checks of a fit whose file left out columns that the checks would have looked at.
#
# The file keeps the verdicts on the training frame, without their words, which can name a column.
# Whether new rows come from new groups or later times cannot be told without the columns' values.


_FAILURES = {
    "duplicates": "training rows repeat one another. Fit again without the copies",
    "clusters": "rows of one group are alike. For new groups, fit again with cluster=",
    "time": "the errors depend on time. For later rows, use df.conformal.forecast(...)",
}


def verdicts(findings: list[Finding]) -> Verdicts:
    return {
        f.check: {"p_value": float(f.p_value), "passed": f.passed, "withdraws": f.withdraws}
        for f in findings
    }


def remembered(check: str, saved: Verdicts, has_new_rows: bool = True) -> Finding:
    """An alarm of clusters or time was about the frame's rows that had no response."""
    verdict = saved[check]
    words = "this passed, on all the frame's columns, before the fit was saved"
    if not verdict["passed"]:
        words = f"a check before the fit was saved found that {_FAILURES[check]}"
    withdraws = verdict["withdraws"] and has_new_rows
    return Finding(check, verdict["p_value"], words, verdict["passed"], withdraws)


def cannot_be_run(training: TrainingEvidence, new: NewEvidence, saved: Verdicts) -> list[Finding]:
    """The checks that need a column which the new rows have, and the file lacks."""
    lacking = {v: x for v, x in variables(new.frame).items() if v.of(training.frame) is None}
    times = [v for v, values in lacking.items() if could_be_times(v, values)]
    groups = [v for v, values in lacking.items() if could_be_labels(values)]
    found = []
    for check, columns, doubt in (
        ("clusters", groups, "come from new groups"),
        ("time", times, "are later"),
    ):
        if columns:
            words = (
                f"whether these rows {doubt} could not be checked, as the fit's file lacks "
                f"{listing((variable.name for variable in columns), 3)}"
            )
            if check in saved and not saved[check]["passed"]:
                words += f". There is no guarantee if they {doubt}, since {_FAILURES[check]}"
            found.append(Finding(check, np.nan, words, passed=False))
    return found
