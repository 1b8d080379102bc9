"""The engine of every study: seeded repeats, on workers if asked, with warnings gathered."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd

from pdconformal.core.capture import Caught, captured
from pdconformal.core.rows import Array
from pdconformal.core.runner import FitRunner, one_bar
from pdconformal.data.option_columns import clusters_if_given, effective_rows
from pdconformal.errors import ConformalError, listing, warn
from pdconformal.studies.setup import StudySetup
from pdconformal.studies.summary import differences_from_best
from pdconformal.studies.trial import Measured, RepeatData, Trial

MAX_REPEATS = 100_000  # over all sample sizes
MAX_RESULT_ROWS = 2_000_000
MAX_ROWS = 10_000_000  # in one simulated frame
MAX_ROWS_READ = 10_000_000_000  # rows, times repeats, times candidates
MAX_FITS = 20_000_000


class Repeat(NamedTuple):
    """One data set or split. Its seeds depend only on the study's seed, its number and its n."""

    seed: int
    number: int
    n: int  # of training rows; 0 unless a simulation chooses it

    def __str__(self) -> str:
        return f"repeat {self.number}" + (f" (n={self.n})" if self.n else "")

    def rng(self, stream: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.number, self.n, stream])

    @property
    def fit_seed(self) -> int:
        return int(self.rng(1).integers(2**31 - 1))


def check_size(setup: StudySetup, repeats: int, rows: Sequence[int]) -> None:
    """Refuse a study that could not finish. `rows` has the size of each kind of repeat."""
    trials = repeats * len(setup.candidates)
    results = trials * len(rows) * len(setup.options.alphas.values)
    _refuse("run {} repeats", repeats * len(rows), MAX_REPEATS)
    _refuse("give {} rows of results", results, MAX_RESULT_ROWS)
    _refuse("read {} rows of data", trials * sum(rows), MAX_ROWS_READ)


def _refuse(what: str, asked: int, limit: int) -> None:
    if asked > limit:
        raise ConformalError(
            f"This study would {what.format(f'{asked:,}')}, and the limit is {limit:,}. Use "
            "fewer repeats, rows or methods; 1,000 repeats give coverage to about 0.001."
        )


class _RepeatOutcome(NamedTuple):
    rows: list[dict[str, Any]]
    warnings: list[tuple[str, Caught]]  # each with the title of its candidate
    n_fits: int


def _run_repeat(
    setup: StudySetup, draw: Callable[[Repeat], RepeatData], repeat: Repeat, is_alone: bool
) -> _RepeatOutcome:
    """Every candidate gets the same rows and the same seed."""
    with captured() as caught:
        data = draw(repeat)
    trials, warnings = [], [("make_data", warning) for warning in caught]
    for candidate in setup.candidates:
        # The workers go to the repeats or, if there is only one, to its refits.
        n_jobs = candidate.options.n_jobs if is_alone else 1
        options = replace(candidate.options, seed=repeat.fit_seed, n_jobs=n_jobs, progress=False)
        try:
            with captured() as caught:
                trials.append(Trial(candidate, data, options, setup.namespace))
        except ConformalError as error:
            raise ConformalError(f"With {candidate.title}: {error}") from error.__cause__
        warnings += [(candidate.title, warning) for warning in caught]
    scored = np.all([trial.scorable for trial in trials], axis=0)
    measured = [level for trial in trials for level in trial.measure(scored)]
    if is_alone:  # only the test rows are left to give standard errors
        cluster = clusters_if_given(setup.options.cluster, data.test)
        for alpha in setup.options.alphas.values:
            rivals = [level for level in measured if level.row["alpha"] == alpha]
            _add_errors(rivals, None if cluster is None else cluster[scored])
    size = {"n": repeat.n} if repeat.n else {}
    rows = [{"repeat": repeat.number, **level.row, **size} for level in measured]
    return _RepeatOutcome(rows, warnings, sum(trial.found.n_fits for trial in trials))


def _add_errors(rivals: list[Measured], cluster: Array | None) -> None:
    """Give the rows of a lone repeat what standard errors over its test rows need."""
    errors = differences_from_best(np.array([level.losses for level in rivals]), cluster).error
    for (row, _), error in zip(rivals, errors, strict=True):
        if cluster is not None:
            row["n_effective"] = effective_rows(cluster)
        if len(rivals) > 1:
            row["difference_se"] = error


def run(
    setup: StudySetup,
    draw: Callable[[Repeat], RepeatData],
    repeats: int,
    sizes: Sequence[int] = (0,),
) -> pd.DataFrame:
    """A row for each size, repeat, candidate and alpha, in that order."""
    total, seed = repeats * len(sizes), setup.options.seed
    runner = FitRunner(setup.options.n_jobs, setup.options.progress)

    def repeat(k: int) -> Repeat:
        # Sizes take turns, so that a fault at any size shows early and the bar keeps good time.
        return Repeat(seed, k // len(sizes), sizes[k % len(sizes)])

    outcomes: list[_RepeatOutcome] = []
    each = runner.each(
        lambda k: _run_repeat(setup, draw, repeat(k), total == 1),
        total,
        lambda k: f"The study's {repeat(k)}",
    )
    try:
        with (
            runner.call() as call,
            one_bar(call.progress),  # which counts the fits that this thread makes
            closing(each),
        ):
            progress = call.progress
            progress.repeats = total if joblib.effective_n_jobs(runner.n_jobs) == 1 else 1
            for outcome in each:
                outcomes.append(outcome)
                progress.repeats, progress.total = 1, progress.done * total // len(outcomes)
                if len(outcomes) == len(sizes):
                    _refuse("make {} fits", repeats * sum(o.n_fits for o in outcomes), MAX_FITS)
    except ConformalError as error:
        cause = error.__cause__  # the user's own exception, if there is one, not our wrapping
        raise error from cause.__cause__ if isinstance(cause, ConformalError) else cause
    _warn(outcomes)
    by_size = (outcomes[start :: len(sizes)] for start in range(len(sizes)))
    return pd.DataFrame([row for part in by_size for outcome in part for row in outcome.rows])


def _warn(outcomes: list[_RepeatOutcome]) -> None:
    """Each kind of warning once, with who gave it and in how many repeats."""
    kinds: dict[str, list[tuple[int, str, str]]] = defaultdict(list)
    for k, outcome in enumerate(outcomes):
        for title, warning in outcome.warnings:
            kinds[warning.kind[:50]].append((k, title, warning.text))
    for found in kinds.values():
        repeats, titles, texts = zip(*found, strict=True)
        warn(
            f"In {len(set(repeats)):,} of {len(outcomes):,} repeats, from "
            f"{listing(dict.fromkeys(titles))}: {texts[0]}"
        )
