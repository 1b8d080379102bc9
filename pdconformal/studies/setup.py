"""What the trials of a study share, checked once before any of them runs."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.data.reader import Reader
from pdconformal.fitting import options
from pdconformal.fitting import problem as assembly
from pdconformal.models import regressor_for
from pdconformal.results.fit import Fit
from pdconformal.studies.candidates import Candidate


@dataclass(frozen=True, eq=False)
class Setup:
    """What every trial of a study shares."""

    formula: str
    candidates: list[Candidate]
    options: dict[str, Any]  # of `Fit`
    namespace: Mapping[str, Any]
    hidden: tuple[Hashable, ...] = ()  # the columns of the response

    def checked(self, frame: pd.DataFrame) -> tuple[Setup, Array]:
        """Try the formula and the models on a frame, so that a mistake fails once and plainly.

        Also returns the frame's complete rows. The setup keeps only the variables in use.
        """
        by_row = {key: self.options[key] for key in ("by", "shift", "sample_weight")}
        readers: dict[str, Reader] = {}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the trials give them again
            for candidate in self.candidates:
                if (key := repr(candidate.reading)) not in readers:
                    readers[key] = Reader(
                        frame, self.formula, self.namespace, **by_row, **candidate.reading
                    )
                reader = readers[key]
                if candidate.method and candidate.method.setting("prefit"):
                    assembly.prefit(candidate.model, reader, candidate.score)
                else:
                    regressor_for(candidate.model, reader.design.layout, reader.training, 0)
        designs = [d for r in readers.values() for d in (r.design, r.spread) if d]
        used = {name: value for design in designs for name, value in design.captured.items()}
        complete = np.unique(np.concatenate([r.trained for r in readers.values()]))
        return replace(self, namespace=used, hidden=tuple(reader.hidden)), complete

    def check_options(self) -> None:
        """Refuse what is wrong whatever the data."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.options["alpha"] = list(options.alphas(self.options["alpha"]).values)
        options.clip(self.options["clip"])
        by, shift = self.options["by"], self.options["shift"]
        for candidate in self.candidates:
            candidate.score.tails(self.options["side"])
            if candidate.method:
                assembly.check_combination(candidate.method, candidate.score, by=by, shift=shift)

    def fit(self, frame: pd.DataFrame, candidate: Candidate, seed: int) -> Fit:
        return Fit(
            frame,
            self.formula,
            method=candidate.method or "auto",
            model=candidate.model,
            score=candidate.score,
            random_state=seed,
            progress=False,
            namespace=self.namespace,
            **self.options,
        )
