"""Exact solvers for the lasso, the elastic net, kernel ridge, Gaussian processes and neighbours.

`choice.py` picks one. `lasso.py`, `kernel.py` and `neighbours.py` hold the mathematics, on plain
arrays, behind the interface in `base.py`. `designs.py` and `forms.py` join them to a formula.
"""

from pdconformal.models.exact.choice import solver_for

__all__ = ["solver_for"]
