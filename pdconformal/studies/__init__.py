"""Method studies: one trial, repeated on splits of a frame or on simulated data.

The files, from the front door down:

    comparison, simulation     where the rows of each repeat come from
    selection                  a comparison, and the fit of its winner
    study, summary             the result
    runner                     the repeats: seeds, workers, limits, warnings
    trial                      one candidate on the rows of one repeat, and how well it did
    setup                      the options and shared rows; the formulas, methods, models and scores
"""

from pdconformal.studies.comparison import choose_folds, compare
from pdconformal.studies.selection import select
from pdconformal.studies.simulation import simulate
from pdconformal.studies.study import Study

__all__ = ["Study", "choose_folds", "compare", "select", "simulate"]
