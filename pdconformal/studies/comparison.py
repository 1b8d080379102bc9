"""Studies of the user's own frame: repeated outer splits, or one test frame."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array, placed
from pdconformal.core.settings import is_count, one_or_several, whole_number
from pdconformal.data.batch import as_frame, has_labels
from pdconformal.data.option_columns import check_column_name, cluster_codes
from pdconformal.errors import ConformalError
from pdconformal.formula import column
from pdconformal.methods import CVPlus
from pdconformal.sets.ranks import exact
from pdconformal.studies.runner import Repeat, check_size, run
from pdconformal.studies.setup import Candidate, SharedRows, StudySetup
from pdconformal.studies.study import Study
from pdconformal.studies.summary import StudyKind
from pdconformal.studies.trial import RepeatData

REPEATS = 20
FOLDS = (2, 5, 10, 20)


def compare(frame: pd.DataFrame, formula: Any, **options: Any) -> Study:
    return Comparison(frame, formula, **options).run("compare")


def choose_folds(frame: pd.DataFrame, formula: Any, *, folds: Any, **options: Any) -> Study:
    # The number of training rows, which bounds K, is known only once the frame has been read.
    comparison = Comparison(frame, formula, methods="cv_plus", **options)
    chosen = [
        _with_folds(candidate, K)
        for K in _fold_counts(folds, comparison.n_train, comparison.unit)
        for candidate in comparison.setup.candidates
    ]
    comparison.setup = replace(comparison.setup, candidates=chosen)
    return comparison.run("choose_folds")


def _with_folds(candidate: Candidate, K: int) -> Candidate:
    name = f"cv_plus(folds={K})"
    labels = candidate.labels | {"method": name, "folds": K}
    title = candidate.title.replace("cv_plus", name)
    options = replace(candidate.options, method=CVPlus(K))
    return replace(candidate, options=options, labels=labels, title=title)


def _fold_counts(folds: Any, n: int, unit: str) -> list[int]:
    if folds is None:
        return [K for K in FOLDS if n >= K] or [2]
    given = one_or_several(folds)
    if not given:
        raise ConformalError("folds= is empty. Use, for example, folds=[2, 5, 10, 20].")
    counts = {n if isinstance(K, str) and K == "n" else whole_number("folds", K, 2) for K in given}
    if max(counts) > n:
        raise ConformalError(
            f"folds={max(counts):,} is more than the {n:,} {unit}. Use fewer "
            "folds, or 'n' for one fold for each."
        )
    return sorted(counts)


class Comparison:
    """A checked study of a frame, and where the rows of its repeats come from."""

    def __init__(
        self,
        frame: pd.DataFrame,
        formula: Any,
        *,
        repeats: int | None,
        test: Any = None,
        test_size: Any = None,
        **shared: Any,
    ) -> None:
        default = REPEATS if test is None else 1
        self.repeats = default if repeats is None else whole_number("repeats", repeats)
        setup = StudySetup.of(formula, **shared)
        self.setup, rows = setup.checked(frame)
        self.n_rows, self.n_train = len(frame), int(rows.complete.sum())
        unit, self.unit = np.arange(self.n_train), "complete training rows"
        name = setup.options.cluster
        if name is not None:  # it is then clusters that are counted
            unit, known = cluster_codes(name, frame, rows.complete)
            self.n_train, self.unit = len(known), "training clusters"
        if test is None:
            n_test = _test_count(test_size, self.n_train, self.unit.replace("training ", ""))
            self.n_train -= n_test
            self.draw: Callable[[Repeat], RepeatData] = partial(_split, frame, rows, n_test, unit)
            self.varies = "splits only"
        else:
            tested, every = _test_frame(test, test_size, self.setup), np.ones(len(frame), bool)
            data = RepeatData(
                frame, every, rows.disputed, tested, has_labels(test), given_test=True
            )
            self.n_rows += len(data.test)
            self.draw = lambda _: data
            self.varies = "seeds only" if self.repeats > 1 else "test rows only"

    def run(self, kind: str) -> Study:
        check_size(self.setup, self.repeats, [self.n_rows])
        table = run(self.setup, self.draw, self.repeats)
        return Study.of(table, about=StudyKind(kind, self.setup.formulas, self.varies))


def _split(
    frame: pd.DataFrame, rows: SharedRows, n_test: int, unit: Array, repeat: Repeat
) -> RepeatData:
    """Test on `n_test` of the units, which are the complete rows or their clusters."""
    is_drawn = np.isin(unit, repeat.rng().permutation(unit.max() + 1)[:n_test])
    test = placed(is_drawn, rows.complete, False)
    return RepeatData(frame, ~test, rows.disputed, frame[test])


def draw_set_aside(frame: pd.DataFrame, share: float, cluster: Hashable | None, seed: int) -> Array:
    """A mask of a random share of the rows, which are whole clusters if there are any."""
    unit = np.arange(len(frame))
    if cluster is not None:
        check_column_name(cluster, "cluster")
        unit = pd.factorize(column(frame, cluster, "cluster"), use_na_sentinel=False)[0]
    place = np.random.default_rng(seed).permutation(unit.max(initial=-1) + 1)
    return (place < share * len(place))[unit]


def _test_count(size: Any, n: int, unit: str) -> int:
    size = 0.25 if size is None else size
    if isinstance(size, float | np.floating) and 0 < size < 1:
        size = math.ceil(exact(float(size)) * n)
    elif not is_count(size) or size < 1:
        raise ConformalError(
            f"test_size={size!r} must be a share between 0 and 1, such as 0.25, or a number of "
            "rows."
        )
    if n - size < 2:
        raise ConformalError(
            f"Testing on {size:,} of the {n:,} {unit} leaves too few to train on. Use more "
            "rows, or a smaller test_size."
        )
    return int(size)


def _test_frame(test: Any, test_size: Any, setup: StudySetup) -> pd.DataFrame:
    if test_size is not None:
        raise ConformalError("With test= nothing is split off, so leave out test_size=.")
    if not (isinstance(test, pd.DataFrame | dict) or hasattr(test, "to_pandas")):
        raise ConformalError(
            f"test= must be a DataFrame of test rows, not {type(test).__name__}. To test on a "
            "share of this frame, use test_size=0.25."
        )
    test = as_frame(test)
    if not len(test):
        raise ConformalError("test= has no rows. Give some, or leave it out to split this frame.")
    for name in setup.response_columns:
        if column(test, name, "Scoring test=").isna().all():
            raise ConformalError(f"test= has no value of {name!r}, so nothing can be scored.")
    return test
