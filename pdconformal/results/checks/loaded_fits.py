"""The checks of a fit whose file left out columns that the checks would have looked at.

The file keeps the verdicts on the training frame, without their words, which can name a column.
Whether new rows come from new groups or later times cannot be told without the columns' values.
"""

from __future__ import annotations

import numpy as np

from pdconformal.errors import listing
from pdconformal.results.checks.evidence import NewEvidence, TrainingEvidence
from pdconformal.results.checks.findings import Finding, Verdicts
from pdconformal.results.checks.variables import could_be_labels, could_be_times, variables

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
