"""Small real data sets that ship with the package. Their credits are in CREDITS.md beside them."""

from __future__ import annotations

from importlib import resources

import pandas as pd

from pdconformal.errors import ConformalError, suggestion

NAMES = ("penguins", "mpg", "engel", "visits")


def load(name: str) -> pd.DataFrame:
    """A bundled data set. Nothing is downloaded.

    Parameters
    ----------
    name : {"penguins", "mpg", "engel", "visits"}
        - "penguins": 344 penguins near Palmer Station, with missing values (Horst, Hill and
          Gorman 2020; CC0).
        - "mpg": the fuel use of 406 cars from 1970 to 1982, with missing values (Quinlan 1993,
          UCI Machine Learning Repository; CC BY 4.0).
        - "engel": income and food expenditure of 235 households, with uneven spread (Engel
          1857; public domain).
        - "visits": counts of doctor visits, for 1,000 rows of the RAND Health Insurance
          Experiment (public domain).

    Returns
    -------
    DataFrame

    Examples
    --------
    >>> import pdconformal as pc
    >>> pc.datasets.load("engel").shape
    (235, 2)
    """
    if not isinstance(name, str) or name not in NAMES:
        raise ConformalError(f"There is no data set {name!r}. {suggestion(name, NAMES)}")
    with resources.files(__name__).joinpath(f"{name}.csv").open("rb") as file:
        return pd.read_csv(file)
