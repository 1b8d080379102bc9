"""New rows that lack a column which every training row has.

No calibration row is like them, so their ordinary sets can cover far too little. Each also gets the
split conformal set of held-out rows in which the same columns are left blank (Zaffran et al. 2023),
and its answer is the union of the two. The ordinary set keeps the method's bound, whatever the
reason that the value is missing. The other covers 1 - alpha of such rows, if that reason is
unrelated to the row.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property

from pdconformal.core import limits
from pdconformal.core.rows import Rows, combinations, members
from pdconformal.data.reader import Reader
from pdconformal.methods import Split
from pdconformal.methods.base import Method
from pdconformal.methods.engines.calibration import Calibration, Route
from pdconformal.methods.engines.held_out import HeldOut, HeldOutFit


class NewlyMissing:
    """The further calibrations for such rows. They share one fit, made on first use."""

    def __init__(self, reader: Reader, method: Method, calibration: Calibration) -> None:
        self.reader, self.calibration = reader, calibration
        self.method = method if isinstance(method, Split) else Split()
        self.has_split = isinstance(method, Split)

    def routes(self, rows: Rows) -> list[Route]:
        """One for each combination of columns that some of the rows lack."""
        if not rows.newly_missing:
            return []
        patterns = {}
        for _, positions in members(combinations(list(rows.newly_missing.values()), len(rows))):
            lacking = tuple(
                label for label, missing in rows.newly_missing.items() if missing[positions[0]]
            )
            if lacking:
                patterns[lacking] = positions
        limits.check_missing_patterns(len(patterns), len(self.calibration.problem))
        return [Route(self._without(labels), at, rows[at]) for labels, at in patterns.items()]

    def fits_for(self, rows: Rows) -> int:
        return 1 if rows.newly_missing and not self.has_split else 0

    @cached_property
    def _fit(self) -> HeldOutFit:
        split = self.calibration
        if not self.has_split:
            split = self.method.calibrate(split.problem)
        assert isinstance(split, HeldOut)
        return split.fits[0]

    def _without(self, labels: Sequence[Hashable]) -> Calibration:
        problem, (model, held, _) = self.calibration.problem, self._fit
        blanked = self.reader.read_without(held, labels)
        fit = HeldOutFit(model, held[blanked.usable], problem.band(model, blanked.rows))
        return HeldOut(problem, [fit], delta=self.method.delta)
