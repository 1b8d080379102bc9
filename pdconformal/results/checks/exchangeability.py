"""`Exchangeability`: the checks of duplicates, clusters and time, for any kind of response."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from pdconformal.results.checks.clusters import advise_on_clusters, check_clusters
from pdconformal.results.checks.duplicates import check_copied_training_rows, check_duplicates
from pdconformal.results.checks.evidence import NewEvidence, TrainingEvidence
from pdconformal.results.checks.findings import LEVEL, Finding
from pdconformal.results.checks.later_rows import advise_on_time, check_time, time_orders


@dataclass(frozen=True, eq=False)
class Exchangeability:
    """One for each fit, so that what concerns only its training rows is tested once."""

    training: TrainingEvidence

    @cached_property
    def duplicates(self) -> Finding:
        return check_duplicates(self.training)

    @cached_property
    def _advice(self) -> tuple[Finding | None, Finding | None]:
        return advise_on_clusters(self.training), advise_on_time(self.training)

    def findings(self, new: NewEvidence, has_own_rows: bool) -> list[Finding]:
        copies = clusters = time = None
        if len(new):
            copies = check_copied_training_rows(self.training, new)
            orders = time_orders(self.training, new)
            periods = [o.variable for o in orders if o.p_value <= LEVEL or o.all_later]
            clusters = check_clusters(self.training, new, periods)
            time = check_time(self.training, orders)
        if has_own_rows:
            clusters, time = map(_graver, (clusters, time), self._advice)
        if clusters is None and self.training.cluster is not None:
            words = f"rows with the same {self.training.cluster!r} are held out together"
            clusters = Finding("clusters", 1.0, words)
        return [finding for finding in (copies or self.duplicates, clusters, time) if finding]


def _graver(of_new_rows: Finding | None, of_own_rows: Finding | None) -> Finding | None:
    if of_new_rows and not of_new_rows.passed:
        return of_new_rows
    return of_own_rows or of_new_rows
