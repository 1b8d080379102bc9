"""`Study`: the tidy result of `compare`, `choose_folds` and `simulate`."""

from __future__ import annotations

import pandas as pd

from .summary import About, summarise


class Study(pd.DataFrame):
    """One row for each repeat, method and alpha (and `n`, model and score).

    It is a real DataFrame, and frames derived from it are plain ones. Its columns are:

    - `repeat`, `n`, `method`, `model`, `score`, `alpha`: which trial the row is.
    - `coverage`, `mean_width`, `median_width`, `interval_score`: over the test rows. With a
      one-sided bound there is also `mean_bound`.
    - `guarantee`: the proven lower bound on coverage, or NaN.
    - `n_fits`, `seconds`: the cost of fitting and predicting, for all alphas together.
    - `n_test`: the test rows scored. Of these, `n_unseen` had a level or group that training
      lacked, `n_infinite` an infinite interval and `n_empty` an empty one.
    - `n_dropped`, `n_missing`: training rows and test rows left out for missing values.

    Examples
    --------
    >>> import pdconformal as pc
    >>> engel = pc.datasets.load("engel")
    >>> study = engel.conformal.compare("foodexp ~ income", methods=["split", "full"], repeats=5)
    >>> len(study)
    10
    """

    _metadata = ["_about"]
    _about: About

    @property
    def _constructor(self) -> type[pd.DataFrame]:
        return pd.DataFrame

    def summary(self) -> pd.DataFrame:
        """Means over the repeats, with their standard errors.

        Returns
        -------
        DataFrame
            One row for each method and alpha (and `n`, model and score). `coverage`,
            `mean_width` and `interval_score` each have a standard error, `coverage_se` and so
            on, and `se_over` says what those measure: over splits of one data set, they do not
            cover sampling of the data. `median_width` is the median over the repeats, and stays
            finite when a few intervals are not. `guarantee` is the least. `n_fits`, `seconds`
            and `n_dropped` are means, and the other counts are totals.

        Examples
        --------
        >>> import pdconformal as pc
        >>> engel = pc.datasets.load("engel")
        >>> study = engel.conformal.compare("foodexp ~ income", methods=["split", "full"])
        >>> study.summary()[["method", "repeats", "guarantee", "se_over"]]
          method  repeats  guarantee      se_over
        0  split       20        0.9  splits only
        1   full       20        0.9  splits only
        """
        return summarise(self, self._about)


def study(table: pd.DataFrame, about: About) -> Study:
    result = Study(table)
    result._about = about
    return result
