"""Real refits with a new row added, for full conformal where the model has no closed form.

The fit must not be able to tell which row is the new one. So the terms learn from all n + 1 rows,
a level that only one of them has is coded as the average level, and the rows are put in an order
that depends only on their values.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pdconformal.core.bands import Band
from pdconformal.core.rows import Array, Rows
from pdconformal.methods.engines.problem import Problem


def refits_with_each_row(
    problem: Problem,
    new: Rows,
    responses: Array,
    keep: Callable[[Band, Array], Array],
    name: Callable[[float], str],
    sort_key: Callable[[Array], Array] = np.asarray,
) -> Array:
    """Fit each new row at each response, and `keep` something of the n + 1 rows' band and y.

    `sort_key` gives the form in which the responses help to order the rows.
    """
    # Only these go to the workers.
    training, terms, learner = problem.rows, problem.terms, problem.learner
    splitter, size = problem.splitter, len(responses)

    def refit(number: int) -> Array:
        row, k = divmod(number, size)
        rows = training + replace(new[row : row + 1], y=responses[[k]])
        others = [sort_key(rows.y), rows.weight, rows.offset, *rows.columns.values()]
        values = terms.predictor_values(rows) + [np.asarray(v) for v in others if v is not None]
        order = splitter.order_by_value(values)
        rows = terms.learn(rows, order, min_count=2)(rows)
        return keep(learner.fit(rows[order])(rows), rows.y)

    count = len(new) * size
    return np.array(problem.runner.fit(refit, count, lambda k: name(responses[k % size]), False))
