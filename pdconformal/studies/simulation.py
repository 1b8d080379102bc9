"""`pc.simulate`: a study on fresh data in every repeat."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.settings import one_or_several, whole_number
from pdconformal.data.option_columns import cluster_codes
from pdconformal.errors import ConformalError
from pdconformal.results.keywords import with_keyword_hints
from pdconformal.studies.runner import MAX_ROWS, Repeat, check_size, run
from pdconformal.studies.setup import StudySetup
from pdconformal.studies.study import Study
from pdconformal.studies.summary import StudyKind
from pdconformal.studies.trial import RepeatData

MakeData = Callable[[int, np.random.Generator], pd.DataFrame]


@with_keyword_hints
def simulate(
    make_data: MakeData,
    formula: str | Sequence[str] | Mapping[Any, str],
    *,
    n: int | Sequence[int] = 100,
    methods: Any = None,
    repeats: int = 200,
    n_test: int = 200,
    alpha: float | Sequence[float] = 0.1,
    model: Any = None,
    models: Any = None,
    score: Any = "absolute",
    scores: Any = None,
    side: str = "both",
    by: Hashable | list[Hashable] | None = None,
    cluster: Hashable | None = None,
    shift: Hashable | Callable[[pd.DataFrame], Any] | None = None,
    sample_weight: Hashable | None = None,
    missing: str = "auto",
    clip: tuple[float | None, float | None] | str | None = None,
    empty: bool = True,
    random_state: int | None = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Study:
    """Measure coverage, width and cost on data that you generate.

    Each repeat calls ``make_data(n + n_test, rng)`` once. Every method trains on the first `n`
    rows, or the whole clusters that come nearest to that, and is tested on the rest.

    Parameters
    ----------
    make_data : function of (rows, rng)
        Returns a DataFrame with that many rows. It must draw only from `rng`, a NumPy
        ``Generator``, or the study cannot be repeated.
    formula : str, list or dict
        As in R: ``"y ~ x1 + log(x2) + g"``. Several must have the same response.
    n : int or list of int, default 100
        The numbers of training rows.
    methods : list or dict, optional
        Names such as ``"split"``, or settings such as ``pc.CVPlus(folds=5)``. A dict gives them
        your own labels. The default is split and CV+, with full, jackknife+ and JaB where the
        model needs no refits for them.
    repeats : int, default 200
        Data sets for each `n`.
    n_test : int, default 200
        Test rows in each repeat.
    models, scores : list or dict, optional
        Several models or scores, each run with every method.
    alpha, model, score, side, by, cluster, shift, sample_weight, missing, clip
        As for ``df.conformal.fit``.
    random_state : int or None, default 0
        Seeds the data and the methods. More repeats or sizes leave the others' numbers alone.
    n_jobs : int, optional
        Workers for the repeats, as in joblib. The numbers do not depend on it.
    progress : bool, optional
        Force the progress bar on or off. By default it appears after two seconds.

    Returns
    -------
    Study
        A DataFrame with one row for each `n`, repeat, method and alpha, and with ``.summary()``
        and ``.plot()``.

    Examples
    --------
    >>> import pandas as pd
    >>> import pdconformal as pc
    >>> def line(rows, rng):
    ...     x = rng.normal(size=rows)
    ...     return pd.DataFrame({"x": x, "y": 2 * x + rng.normal(size=rows)})
    >>> study = pc.simulate(line, "y ~ x", n=[20, 100], methods=["split", "full"], repeats=30)
    >>> study.summary()[["n", "method", "repeats", "guarantee"]]
         n method  repeats  guarantee
    0   20  split       30        0.9
    1   20   full       30        0.9
    2  100  split       30        0.9
    3  100   full       30        0.9
    """
    if not callable(make_data):
        raise ConformalError(
            f"make_data must be a function make_data(rows, rng), not {type(make_data).__name__}. "
            "To study a frame that you have, use df.conformal.compare(formula)."
        )
    repeats, n_test = whole_number("repeats", repeats), whole_number("n_test", n_test)
    sizes = _sizes(n, n_test)
    setup = StudySetup.of(
        formula,
        methods=methods,
        model=model,
        models=models,
        score=score,
        scores=scores,
        alpha=alpha,
        side=side,
        by=by,
        cluster=cluster,
        shift=shift,
        sample_weight=sample_weight,
        missing=missing,
        clip=clip,
        empty=empty,
        random_state=random_state,
        n_jobs=n_jobs,
        progress=progress,
    )
    check_size(setup, repeats, [size + n_test for size in sizes])

    first = Repeat(setup.options.seed, 0, max(sizes))  # default methods must be quick at that size
    try:
        frame = _generate(make_data, first, n_test)
    except ConformalError as error:
        raise ConformalError(f"The study's {first} failed. {error}") from error.__cause__
    try:
        setup, _ = setup.checked(frame)
    except ConformalError as error:
        raise ConformalError(f"{error} (On the data of {first}.)") from error.__cause__

    def draw(repeat: Repeat) -> RepeatData:
        rows = frame if repeat == first else _generate(make_data, repeat, n_test)
        trains = np.arange(len(rows)) < repeat.n
        if cluster is not None:  # the first clusters, as many as come nearest to n rows
            codes = cluster_codes(cluster, rows, np.ones(len(rows), bool))[0]
            trains = codes <= np.abs(np.cumsum(np.bincount(codes))[:-1] - repeat.n).argmin()
        training = rows[trains]
        return RepeatData(
            training, np.ones(len(training), bool), setup.disputed_rows(training), rows[~trains]
        )

    table = run(setup, draw, repeats, sizes)
    return Study.of(table, about=StudyKind("simulate", setup.formulas, "data sets"))


def _sizes(n: Any, n_test: int) -> list[int]:
    given = n if isinstance(n, range) else one_or_several(n)  # a range may be huge
    if not 0 < len(given) <= 1000:
        raise ConformalError(
            f"n= has {len(given):,} sizes. Give from 1 to 1,000, as in n=[20, 100]."
        )
    sizes = list(dict.fromkeys(whole_number("n", size, 2) for size in given))
    if max(sizes) + n_test > MAX_ROWS:
        raise ConformalError(
            f"n + n_test is {max(sizes) + n_test:,} rows, and the limit is {MAX_ROWS:,}. Use fewer."
        )
    return sizes


def _generate(make_data: MakeData, repeat: Repeat, n_test: int) -> pd.DataFrame:
    rows = repeat.n + n_test
    call = f"make_data({rows}, rng)"
    try:
        frame = make_data(rows, repeat.rng())
    except Exception as error:
        raise ConformalError(f"{call} raised {type(error).__name__}: {error}") from error
    if not isinstance(frame, pd.DataFrame):
        what = "None" if frame is None else f"a {type(frame).__name__}"
        raise ConformalError(
            f"{call} returned {what}. It must return one DataFrame, with the response and the "
            "predictors as columns."
        )
    if len(frame) != rows:
        raise ConformalError(
            f"{call} returned {len(frame):,} rows. It must return as many as it is asked for: "
            f"{repeat.n:,} to train on and {n_test:,} to test on."
        )
    return frame
