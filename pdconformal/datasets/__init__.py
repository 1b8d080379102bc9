"""Small real data sets that ship with the package. Their credits are in CREDITS.md beside them."""

from __future__ import annotations

from importlib import resources

import pandas as pd

from pdconformal.errors import ConformalError, suggestion

NAMES = ("penguins", "mpg", "engel", "visits", "gapminder", "equipment")
_DATE_COLUMNS = {"equipment": ["month"]}


def load(name: str) -> pd.DataFrame:
    """A bundled data set. Nothing is downloaded.

    Parameters
    ----------
    name : {"penguins", "mpg", "engel", "visits", "gapminder", "equipment"}
        - "penguins": 344 penguins near Palmer Station, with missing values (Horst, Hill and
          Gorman 2020; CC0).
        - "mpg": the fuel use of 406 cars from 1970 to 1982, with missing values (Quinlan 1993,
          UCI Machine Learning Repository; CC BY 4.0).
        - "engel": income and food expenditure of 235 households, with uneven spread (Engel
          1857; public domain).
        - "visits": counts of doctor visits, for 1,000 rows of the RAND Health Insurance
          Experiment (public domain).
        - "gapminder": life expectancy, population and income of 142 countries, every five years
          from 1952 to 2007 (Gapminder, CC BY; excerpt by Jennifer Bryan, CC0).
        - "equipment": a monthly index of the turnover of the euro area's makers of electrical
          equipment, from January 1995 to May 2016 (Eurostat; public domain).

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
        return pd.read_csv(file, parse_dates=_DATE_COLUMNS.get(name))
