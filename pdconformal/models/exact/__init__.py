"""Exact solvers for the lasso, the elastic net, scaled ridge, kernel models and neighbours.

`choice.py` picks one. `lasso.py`, `ridge.py`, `kernel.py` and `neighbours.py` hold the mathematics,
on plain arrays, behind the interface in `base.py`. `algorithm.py` and `closed_forms.py` join them
to a formula.
"""

from pdconformal.models.exact.choice import solver_for

__all__ = ["solver_for"]
