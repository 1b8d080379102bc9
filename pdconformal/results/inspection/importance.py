"""`Fit.importance`: leave-one-covariate-out inference (Lei et al. 2018, section 6.2).

    D_j = |y - mu_-j(x)| - |y - mu(x)|,   with mu_-j fitted without every term that uses predictor j

Both models are fitted to one half of the rows. Given those, the D_j of the other half are
independent, so the sign test gives an exact interval for their median.
"""

from __future__ import annotations

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pandas as pd
from scipy import stats

from pdconformal.core.capture import captured
from pdconformal.core.rows import Array
from pdconformal.core.runner import FitRunner
from pdconformal.display import markup
from pdconformal.display.inspection import ImportanceTable
from pdconformal.errors import ConformalError, counted
from pdconformal.fitting.predictor import Predictor
from pdconformal.fitting.setup import build_problem, read_frame
from pdconformal.methods.engines.held_out import fit_all
from pdconformal.scores import Absolute


def importance(predictor: Predictor, alpha: float) -> pd.DataFrame:
    design, problem = predictor.design, predictor.problem
    if predictor.has_classes:
        raise ConformalError(
            f"importance compares absolute errors, and {predictor.response_name!r} has classes. "
            "To see what a predictor adds, compare the formulas with and without it."
        )
    if predictor.options.needs.fitted_model:
        raise ConformalError(
            "importance refits the model without each predictor, and this one was fitted "
            "elsewhere. Pass an unfitted model to df.conformal.fit."
        )
    names = list(design.predictors)
    if not names:
        raise ConformalError("The formula has no predictors to leave out.")
    held = problem.splitter.hold_out(Fraction(1, 2))
    if predictor.options.was_selected:  # only its calibration rows had no part in the choice
        held = np.isin(np.arange(len(problem)), predictor.pool.source)
    formulas = [design.formula_without(()), *(design.formula_without([name]) for name in names)]
    titles = ["The fit with every predictor", *(f"The fit without {name!r}" for name in names)]
    options = replace(predictor.options, method=None, score=Absolute(), by=None, shift=None)
    runner = FitRunner(options.n_jobs, options.progress)
    options = replace(options, n_jobs=1, progress=False, drawn={})
    frame, namespace = predictor.reader.frame[design.trained], design.captured

    def errors(number: int) -> Array:
        """The absolute errors on the held rows, of one formula fitted to the others."""
        with captured():  # the fit has said what there is to say of the data
            training = np.flatnonzero(~held)
            reader, adapter = read_frame(frame, formulas[number], options, namespace, training)
            batch = reader.read(frame[held])
        model = fit_all(build_problem(reader, adapter, options))
        pred = reader.design.response.undo(model(batch.rows).pred)
        return batch.spread(np.abs(batch.responses - pred))

    full, *reduced = runner.fit(errors, len(formulas), titles.__getitem__, keep=False)
    # A cluster gives one value, its mean.
    excess = pd.DataFrame(np.transpose(reduced) - full[:, None])
    excess = excess.groupby(problem.rows.unit[held]).mean()
    found = [
        _sign_test(values.dropna().to_numpy(), alpha, len(names)) for _, values in excess.items()
    ]
    table = pd.DataFrame(found, columns=["importance", "lower", "upper", "p_value"])
    table.insert(0, "predictor", pd.Series(names, dtype=object))
    table = table.sort_values("importance", ascending=False, kind="stable", ignore_index=True)
    name, unit = str(predictor.response_name), problem.units.noun
    over = counted(len(excess), f"held-out {unit}")
    if unit == "cluster":
        over += ", each by its mean"
    if predictor.options.shift is not None:
        over += ", with no regard to shift="
    caption = [
        f"What each predictor adds to the prediction of {name}",
        f"Importance is the median rise in absolute error without it, in the units of {name}, "
        f"over {over}. The intervals hold all together with probability "
        f"{markup.percent(1 - alpha)}, for models fitted to the other rows, if the {unit}s are "
        "independent.",
        "Correlated predictors share their credit, so each can seem idle beside the others.",
    ]
    return ImportanceTable.of(table, name=name, caption=caption)


def _sign_test(values: Array, alpha: float, tests: int) -> tuple[float, float, float, float]:
    """The median, its interval, and the p-value of its being 0 or less. Bonferroni's for `tests`.

    The p-value is doubled, so that it is at most alpha just when the interval lies above 0.
    """
    ordered, n = np.concatenate([[-np.inf], np.sort(values), [np.inf]]), len(values)
    p_values = np.minimum(1, 2 * tests * stats.binom.cdf(np.arange(n + 1), n, 0.5))
    k = int((p_values <= alpha).sum())
    median = np.median(values) if n else np.nan
    return median, ordered[k], ordered[n + 1 - k], p_values[(values <= 0).sum()]
