"""Cross-conformal: the y that lie in enough of the candidate intervals of CV+.

    set = {y: 1 + #{i: |y - mu_-i(x)| <= R_i} > alpha (n + 1)}

Theorem: it covers at least what CV+ is proven to. That proof is in fact about this set, which CV+
contains.
"""

from __future__ import annotations

from pdconformal.core.theorem import Theorem
from pdconformal.methods.cv_plus import CVPlus
from pdconformal.methods.engines.calibration import Calibration
from pdconformal.sets.votes import VotedSets


class CrossConformal(CVPlus):
    """The fits of CV+, put to a vote (Vovk 2015). The set lies inside CV+, with its guarantee.

    Parameters
    ----------
    folds : int, labels, column name or scikit-learn splitter, default 10
        As for `CVPlus`.

    Examples
    --------
    >>> import pdconformal as pc
    >>> engel = pc.datasets.load("engel")
    >>> fit = engel.conformal.fit("foodexp ~ income", method=pc.CrossConformal(folds=5))
    >>> list(fit.sets({"income": 1000}).columns)
    ['lower', 'upper']
    """

    name = "cross_conformal"
    title = "cross-conformal"
    sets = VotedSets

    def theorem(self, alpha: float, calibration: Calibration) -> Theorem:
        return super().theorem(alpha, calibration)
