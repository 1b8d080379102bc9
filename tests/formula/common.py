"""Data and shorthands for the formula tests."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from pdconformal.errors import ConformalError
from pdconformal.formula import Design

R = Path(__file__).parent / "r"
TRAIN, NEW = (pd.read_csv(R / f"{name}.csv", parse_dates=["day"]) for name in ("train", "new"))


def design(formula, frame=TRAIN, **namespace):
    return FlatDesign(formula, frame, namespace)


class FlatDesign(Design):
    """With the arrays of a frame's rows one step nearer."""

    @property
    def table(self):
        return flat(self.training)

    @property
    def layout(self):
        return self.training.rows.layout

    def read(self, frame):
        return flat(super().read(frame))


def flat(encoded):
    return SimpleNamespace(**vars(encoded), **vars(encoded.rows))


def with_x(values):
    """A frame with these values as x, and a response."""
    return pd.DataFrame({"x": values}).assign(y=lambda frame: np.arange(len(frame)) + 1.0)


def message(function, *arguments, **options):
    with pytest.raises(ConformalError) as caught:
        function(*arguments, **options)
    return str(caught.value)


def least_squares(table, new):
    """The rank of the fit to one table, and its predictions for another."""
    norms = np.linalg.norm(table.X, axis=0)
    norms[norms == 0] = 1
    y = table.y if table.offset is None else table.y - table.offset
    slopes, _, rank, _ = np.linalg.lstsq(table.X / norms, y, rcond=1e-10)
    return rank, new.X / norms @ slopes + (0 if new.offset is None else new.offset)
