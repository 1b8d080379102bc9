"""What the trials of a study share, checked once before any of them runs."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.capture import captured
from pdconformal.core.rows import Array
from pdconformal.fitting.options import Options
from pdconformal.fitting.setup import read_frame
from pdconformal.studies.candidates import Candidate


@dataclass(frozen=True, eq=False)
class StudySetup:
    formula: str
    candidates: list[Candidate]
    options: Options  # all but each candidate's own
    namespace: Mapping[str, Any]
    response_columns: tuple[Hashable, ...] = ()

    def __post_init__(self) -> None:
        for candidate in self.candidates:  # refuse what is wrong whatever the data
            self.options_of(candidate, 0)

    def options_of(self, candidate: Candidate, seed: int) -> Options:
        own = {"method": candidate.method, "model": candidate.model, "score": candidate.score}
        return replace(self.options, **own, seed=seed, progress=False)

    def checked(self, frame: pd.DataFrame) -> tuple[StudySetup, Array]:
        """Try the formula and the models on a frame, so that a mistake fails once and plainly.

        Also returns the rows that some candidate can train on. The setup keeps only the caller's
        variables that are in use.
        """
        readers = {}
        with captured():  # the trials give the warnings again
            for candidate in self.candidates:
                options = self.options_of(candidate, 0)
                key = id(candidate.model), id(candidate.score), options.needs[1:]
                if key not in readers:
                    readers[key] = read_frame(frame, self.formula, options, self.namespace)[0]
        designs = [d for reader in readers.values() for d in (reader.design, reader.spread) if d]
        used = {name: value for design in designs for name, value in design.captured.items()}
        complete = np.flatnonzero(np.any([r.training.usable for r in readers.values()], axis=0))
        response = tuple(readers[key].response_columns)
        return replace(self, namespace=used, response_columns=response), complete
