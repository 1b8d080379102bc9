"""Whether a fitted model was trained on the rows that are to calibrate it.

An estimator does not keep its rows, so it is compared with copies of it that are fitted to these.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pdconformal.core.rows import Array, Rows
from pdconformal.models.solver import PointModel

Refit = Callable[[Rows], PointModel]

#: The most rows to which a copy is fitted before anything looks wrong.
MOST_REPRODUCED, FIRST_SAMPLE = 10_000, 600
#: With fewer rows, the copies' errors are too unsteady to judge by.
FEWEST = 25
#: Past this many times as many training rows, a model may rightly be far better than any copy.
MOST_TIMES = 10
#: Errors are taken to fall at least as fast as the number of training rows to this power.
LEAST_RATE = 1 / 3


def saw_rows(model: PointModel, refit: Refit, rows: Rows, n_trained: float | None) -> bool:
    """Whether it is shown to have seen them. `n_trained` is how many rows it saw, if known."""
    n, is_close = len(rows), False
    if n <= MOST_REPRODUCED and (n_trained is None or 0.9 * n < n_trained < 1.1 * n):
        predicted = model(rows)
        errors = _errors(predicted, rows, sure=1)
        distance = _distance(refit(rows)(rows), predicted)
        is_close = distance < _errors(predicted, rows).mean() / 2
        # A copy that is fitted to these rows may make the very same errors. That proves nothing if
        # they are so few that it could be chance, or if a copy would make them from any rows.
        varied = len(np.unique(predicted[errors > 1e-3 * rows.y.std()], axis=0)) > 3
        same = varied and distance < errors.mean() / 2
        if same and distance < 1e-3 * _distance(refit(rows[::2])(rows), predicted):
            return True
    if n_trained is None or n_trained > MOST_TIMES * n or n < FEWEST:
        return False
    return _errs_too_little(model, refit, rows, n_trained, is_close)


def _errs_too_little(
    model: PointModel, refit: Refit, rows: Rows, n_trained: float, is_close: bool
) -> bool:
    """Whether its errors are like a copy's in-sample errors, and too small for held-out ones.

    The first is enough if it `is_close`, row by row, to a copy that is fitted to all these rows.
    """
    order, size = np.random.default_rng(0).permutation(len(rows)), FIRST_SAMPLE
    while True:
        sample = rows[order[:size]]
        own = _errors(model(sample), sample)
        inside, outside = _errors_of_halves(refit, sample, 1)
        # Copies that barely overfit may be short of rows, and improve by leaps when given more.
        overfit = inside.mean() < 0.6 * outside.mean() and _is_positive(outside - inside, 3)
        if not overfit or own.mean() > (inside.mean() + outside.mean()) / 2:
            return False
        # It had more rows than the copies, so follow their learning curve out to its size, and
        # allow for the curve to grow steeper.
        with_a_third = _errors_of_halves(refit, sample, 3)[1]
        rate = max(LEAST_RATE, 1.3 * np.log(with_a_third.mean() / outside.mean()) / np.log(3))
        shortfall = outside * min(1, len(sample) / 2 / n_trained) ** rate - own
        if is_close or _is_positive(shortfall, 4):
            return True
        if size >= len(rows):
            return False
        size *= 4


def _errors_of_halves(refit: Refit, rows: Rows, step: int) -> tuple[Array, Array]:
    """Each row's error under a copy fitted to its own half of the rows, and to the other half.

    A copy gets one in `step` of its half. The halves are alike in their responses.
    """
    rank = rows.y.argsort(kind="stable").argsort()
    first, second = (_errors(refit(rows[rank % (2 * step) == k])(rows), rows) for k in (0, 1))
    in_first = rank % 2 == 0
    return np.where(in_first, first, second), np.where(in_first, second, first)


def _is_positive(values: Array, standard_errors: float) -> bool:
    """Whether their mean is above zero by so many standard errors."""
    return bool(values.mean() > standard_errors * values.std() / np.sqrt(len(values)))


def _distance(first: Array, second: Array) -> float:
    """The mean distance between two models' predictions, or their most unlike probabilities."""
    return float(np.abs(first - second).reshape(len(first), -1).max(axis=1).mean())


def _errors(predicted: Array, rows: Rows, sure: float = 0.9) -> Array:
    """The absolute residuals, or how far the true label's probability falls short of `sure`.

    Above 0.9, a probability says more about the number of training rows than about this row.
    """
    if predicted.ndim == 1:
        return np.abs(rows.y - predicted)
    return np.maximum(0, sure - predicted[np.arange(len(rows)), rows.y.astype(np.intp)])
