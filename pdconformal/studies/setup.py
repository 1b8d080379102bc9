"""What the trials of a study share, checked once before any of them runs."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pdconformal.core.capture import captured
from pdconformal.core.rows import Array
from pdconformal.core.runner import FitRunner
from pdconformal.data.reader import Reader
from pdconformal.errors import ConformalError, warn
from pdconformal.fitting.options import Options
from pdconformal.fitting.setup import read_frame
from pdconformal.studies.candidates import Candidate


class SharedRows(NamedTuple):
    """Masks of a frame's rows. Every candidate is trained and tested on the same ones.

    Sharing only the test rows would not do: a candidate that calibrates on other kinds of rows
    than it is tested on has no guarantee, and the wrong width.
    """

    complete: Array  # every candidate can train on these
    disputed: Array  # only some can, so none does


@dataclass(frozen=True, eq=False)
class StudySetup:
    candidates: list[Candidate]
    options: Options  # all but each candidate's own
    namespace: Mapping[str, Any]
    response_columns: tuple[Hashable, ...] = ()

    def __post_init__(self) -> None:
        """Refuse what is wrong whatever the data."""
        FitRunner(self.options.n_jobs, self.options.progress)
        for candidate in self.candidates:
            self.options_of(candidate, 0)

    @property
    def formulas(self) -> dict[str, str]:
        """By label."""
        return {candidate.labels["formula"]: candidate.formula for candidate in self.candidates}

    def options_of(self, candidate: Candidate, seed: int) -> Options:
        own = {"method": candidate.method, "model": candidate.model, "score": candidate.score}
        return replace(self.options, **own, seed=seed, progress=False)

    def checked(self, frame: pd.DataFrame) -> tuple[StudySetup, SharedRows]:
        """Try the formulas and the models on a frame, so that a mistake fails once and plainly.

        The setup that is returned keeps only the caller's variables that are in use.
        """
        readers = self._readers(frame)
        rows = _shared_rows(readers)
        _check_one_response(readers, rows.complete)
        lost, usable = int(rows.disputed.sum()), int((rows.disputed | rows.complete).sum())
        if lost > usable / 5 and self.options.missing == "auto":
            warn(
                f"{lost:,} of {usable:,} rows lack a predictor that only some candidates need. To "
                'compare like with like, all of them go without those rows. Use missing="impute" '
                'to keep every row, or missing="drop" to leave them out without this warning.'
            )
        designs = [d for reader in readers for d in (reader.design, reader.spread) if d]
        used = {name: value for design in designs for name, value in design.captured.items()}
        response = tuple(dict.fromkeys(c for reader in readers for c in reader.response_columns))
        has_classes = bool(readers[0].design.response.classes)
        chosen = [c for c in self.candidates if not (has_classes and c.needs_closed_form)]
        return replace(self, candidates=chosen, namespace=used, response_columns=response), rows

    def disputed_rows(self, frame: pd.DataFrame) -> Array:
        """The rows of another frame that only some candidates could train on."""
        if len(self._ways_to_read()) == 1:
            return np.zeros(len(frame), bool)
        return _shared_rows(self._readers(frame)).disputed

    def _ways_to_read(self) -> list[Candidate]:
        """One candidate for each way of reading a frame."""
        ways: dict[Hashable, Candidate] = {}
        for c in self.candidates:
            needs = self.options_of(c, 0).needs[1:]
            ways.setdefault((c.formula, id(c.model), id(c.score), needs), c)
        return list(ways.values())

    def _readers(self, frame: pd.DataFrame) -> list[Reader]:
        readers = []
        for candidate in self._ways_to_read():
            options = self.options_of(candidate, 0)
            try:
                with captured():  # the trials give the warnings again
                    readers.append(read_frame(frame, candidate.formula, options, self.namespace)[0])
            except ConformalError as error:
                if len(self.formulas) == 1:
                    raise
                label = candidate.labels["formula"]
                raise ConformalError(f"With the formula {label!r}: {error}") from error.__cause__
        return readers


def _shared_rows(readers: list[Reader]) -> SharedRows:
    usable = np.array([reader.training.usable for reader in readers])
    complete = np.logical_and.reduce(usable)
    if not complete.any():
        raise ConformalError(
            "No row has every predictor that the candidates use, so they cannot be compared on "
            'the same rows. Use missing="impute".'
        )
    return SharedRows(complete, usable.any(axis=0) & ~complete)


def _check_one_response(readers: list[Reader], rows: Array) -> None:
    """Bounds for `log(y)` are in the units of `y`, so it is the observed values that must agree."""
    first, *others = readers
    for other in others:
        if bool(first.design.response.classes) != bool(other.design.response.classes):
            raise ConformalError(
                "Some candidates give label sets and others intervals, which cannot be compared. "
                "Use only classifiers, or only regressors."
            )
        values = (np.asarray(reader.training.observed)[rows] for reader in (first, other))
        if not np.array_equal(*values):
            raise ConformalError(
                f"One formula predicts {first.design.response.label} and another "
                f"{other.design.response.label}, so their intervals cannot be compared. Give "
                "them one response. It may be inside log(), log1p() or sqrt(), which are undone."
            )
