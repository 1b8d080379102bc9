"""`LabelSetChecks`: all the checks of some label sets, run when they are first asked for."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.data.batch import Batch
from pdconformal.fitting.guarantee import Guarantee
from pdconformal.fitting.label_predictor import LabelSets
from pdconformal.results.checks.evidence import MOST_COMPARED, NewEvidence, stream, thinned
from pdconformal.results.checks.findings import Checks, Finding
from pdconformal.results.checks.intervals import exchangeability
from pdconformal.results.checks.shortfall import check_coverage
from pdconformal.results.checks.widths import compare_coverage
from pdconformal.results.fitted_formula import FittedFormula
from pdconformal.sets.labels import class_groups


@dataclass(frozen=True, eq=False)
class LabelSetChecks(Checks):
    """Making one only sets aside a sample of the rows, as they were when they were predicted."""

    fitted: FittedFormula
    proven: dict[float, Guarantee]  # by alpha, if the assumptions hold
    new: NewEvidence
    own_ids: Array
    #: These two are for the new rows and then the own rows. NaN where there is no response.
    labels: Array
    covered: dict[float, Array]  # by alpha

    @classmethod
    def of(
        cls, fitted: FittedFormula, frame: pd.DataFrame, batch: Batch, found: LabelSets
    ) -> LabelSetChecks:
        seed, ids = fitted.options.seed, batch.rows.id
        new = NewEvidence.of(frame, batch, seed)
        own = thinned(np.flatnonzero(ids >= 0), MOST_COMPARED, stream(seed, "own rows"))
        at = np.append(new.positions, np.flatnonzero(batch.usable)[own])
        y = np.full(len(frame), np.nan) if batch.observed is None else batch.observed
        covered = {alpha: found.covered(alpha, y)[at] for alpha in found.guarantees}
        return cls(fitted, found.guarantees, new, ids[own], y[at], covered)

    @cached_property
    def findings(self) -> list[Finding]:
        tests, predictor, new = exchangeability(self.fitted), self.fitted.label_predictor, self.new
        labels, within = self.labels[: len(new)], predictor.training.within_classes
        if within and new.has_response:
            groups = class_groups(new.group, labels, len(predictor.classes))
            new = replace(new, group=np.where(labels < len(predictor.classes), groups, -1))
        covered = {alpha: hits[: len(new)] for alpha, hits in self.covered.items()}
        others = [
            check_coverage(tests.training, new, covered, self.proven, predictor.calibration.pool)
        ]
        if not within:
            known = self.labels < len(predictor.classes)
            if tests.training.cluster is not None:  # one row of each cluster
                is_unit = np.isin(np.arange(len(new)), new.units(tests.training))
                known &= np.append(is_unit, np.isin(self.own_ids, tests.training.units))
            others.append(self._evenness(known))
        return tests.findings(self.new, len(self.own_ids) > 0) + [f for f in others if f]

    def _evenness(self, rows: Array) -> Finding | None:
        alpha, name = next(iter(self.proven)), self.fitted.reader.design.response.label
        covered, fix = self.covered[alpha][rows] == 1, f"by={name!r} covers each class"
        seed = self.fitted.options.seed
        return compare_coverage(self.labels[rows], covered, alpha, seed, "the classes", fix)
