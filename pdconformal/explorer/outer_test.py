"""The explorer's honest check: the same choice, refitted without some rows and tested on them."""

from __future__ import annotations

from collections.abc import Callable, Hashable

import numpy as np
import pandas as pd

from pdconformal.core.binomial import clopper_pearson
from pdconformal.core.capture import captured
from pdconformal.core.rows import Array
from pdconformal.core.splitter import draw_test_share
from pdconformal.data.clusters import clusters_if_given, effective_rows
from pdconformal.data.weights import check_column_name
from pdconformal.display import markup
from pdconformal.errors import ConformalError, counted
from pdconformal.fitting.predictor import Predictor
from pdconformal.formula import column

KEPT_NUMBERS = 2**25  # of predictions, for each fit


def draw_tested(frame: pd.DataFrame, share: float, cluster: Hashable | None, seed: int) -> Array:
    """A mask of the rows to test on, which are whole clusters if there are any."""
    unit = np.arange(len(frame))
    if cluster is not None:
        check_column_name(cluster, "cluster")
        unit = pd.factorize(column(frame, cluster, "cluster"), use_na_sentinel=False)[0]
    return draw_test_share(np.random.default_rng(seed), unit, share)


class OuterTest:
    """`fit(subset=...)` fits the choice to some of the frame's rows. Warnings are dropped."""

    def __init__(self, fit: Callable[..., Predictor], frame: pd.DataFrame, tested: Array) -> None:
        self.failure = ""
        try:
            with captured():
                self.predictor = fit(subset=np.flatnonzero(~tested))
                self.batch = self.predictor.reader.read(frame[tested])
                self.kept = self.predictor.keep_sets(self.batch, KEPT_NUMBERS)
        except ConformalError as error:
            self.failure = f"It could not be run. {error}"
        else:
            self.cluster = clusters_if_given(self.predictor.options.cluster, frame[tested])

    def words(self, alpha: float) -> str:
        if self.failure:
            return self.failure
        with captured():
            (level,) = self.predictor.intervals(self.batch, [alpha], self.kept).bounds
        y = np.asarray(self.batch.observed)
        known = self.batch.usable & ~np.isnan(y)
        n = int(known.sum())
        if not n:
            return "No complete row was left to test on."
        share = ((level.lower <= y) & (y <= level.upper)).sum() / n
        worth = n if self.cluster is None else effective_rows(self.cluster[known])
        low, high = clopper_pearson(share * worth, worth)
        return (
            f"Refitted to {counted(self.predictor.n, 'row')}, it covers {share:.1%} of the other "
            f"{n:,} (95% limits {low:.0%} to {high:.0%}), with mean width "
            f"{markup.number(level.width[known].mean())}."
        )
