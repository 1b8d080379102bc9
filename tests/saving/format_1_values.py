"""The values and frames that went into some files of format-1/, to compare with what comes out."""

import datetime as dt
import math
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd

DAYS = pd.date_range("2021-03-01", periods=36, freq="D", name="day").as_unit("us")
INDIA = dt.timezone(dt.timedelta(hours=5.5))


def cycle(values, dtype=None):
    return pd.Series(list(values) * (len(DAYS) // len(values)), dtype=dtype)


#: For each file, the variables that its formula uses.
VARIABLES = {
    "scalars": {
        "knot": np.float32(0.5),
        "power": np.int64(2),
        "flag": np.True_,
        "level": np.str_("a"),
        "top": math.inf,
        "price": Decimal("0.25"),
        "third": Fraction(1, 3),
        "maths": math,
    },
    "containers": {
        "some": {"a", "b"},
        "others": frozenset(["c"]),
        "doses": {1: 0.5, 2: 4.0, 3: 1.0},
        "first": slice(0, 2),
        "names": np.array(["d", None], dtype=object),
        "knots": pd.array([-0.5, 0.0, 0.5], dtype="Float64"),
        "costs": pd.Series([1.0, 3.0, 2.0], index=[1, 2, 3], name="cost"),
        "middle": pd.Interval(-0.25, 0.75, closed="left"),
    },
    "times": {
        "launch": pd.Timestamp("2021-03-10 12:00"),
        "summer": pd.Timestamp("2021-03-28 03:00", tz="Europe/Paris"),
        "noon": dt.datetime(2021, 3, 20, 12, tzinfo=INDIA),
        "holiday": dt.date(2021, 3, 17),
        "opening": dt.time(9, 30),
        "week": pd.Timedelta(days=7),
        "delay": dt.timedelta(days=2, seconds=3, microseconds=4),
        "april": pd.Period("2021-04", "M"),
        "epoch": np.datetime64("2021-03-05"),
    },
}

#: For each file, the predictors that it was fitted to.
FRAMES = {
    "columns": pd.DataFrame(
        {
            "mixed": cycle([1, "1a", None, 2.5, np.nan, pd.NA], object),
            "days": cycle([dt.date(2021, 3, 1), pd.NaT, dt.date(2021, 5, 1), dt.date(2022, 1, 1)]),
            "decimal": cycle([Decimal("1.10"), Decimal("2.25")]),
            "band": pd.cut(cycle([1, 5, 9]), [0, 3, 6, 10]),
            "month": pd.Series(DAYS.to_period("M")).mask(np.arange(36) == 3),
            "sparse": cycle([0, 0, 1.5, 0], pd.SparseDtype(float, 0)),
            "boolean": cycle([True, None, False], "boolean"),
            "string": cycle(["a", None, "b", "b"], "string[python]"),
            "arrow": cycle([1, None, 3, 7], "int32[pyarrow]"),
        }
    ).set_axis(DAYS.to_period("D")),
    "zones": pd.DataFrame(
        {
            "fixed": DAYS.tz_localize(INDIA)[np.arange(36) * 5 % 36],
            "utc": DAYS.tz_localize("UTC")[np.arange(36) * 7 % 36],
            "stamps": pd.Series(
                DAYS.tz_localize("Asia/Tokyo")[np.arange(36) * 11 % 36], dtype=object
            ),
            "duration": (DAYS - DAYS[0])[np.arange(36) * 13 % 36],
        }
    ).set_axis(pd.date_range("2021-03-01", periods=36, tz="America/New_York", unit="us")),
}
