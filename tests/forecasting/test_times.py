"""Times as people have them give the right next steps, or an error with the cause."""

import numpy as np
import pandas as pd
import pytest
from pandas.tseries.holiday import USFederalHolidayCalendar

import pdconformal as pc

RANGE, BERLIN = pd.date_range, "Europe/Berlin"
WORKDAYS = pd.offsets.CustomBusinessDay(calendar=USFederalHolidayCalendar())
FREQUENCIES = "MS ME QS QE-NOV YS YE BME BMS BQE 2MS WOM-3FRI W W-WED 2W 4W D 2D B h 5h 15min bh"
TIMES = {
    **{name: RANGE("2001-01-01", periods=63, freq=name) for name in FREQUENCIES.split()},
    **{f"{p} periods": pd.period_range("2001", periods=63, freq=p) for p in "YQMWDh"},
    "business days as periods": pd.bdate_range("2001", periods=63).to_period("D"),
    "the 15th": RANGE("2001-01-01", periods=63, freq="MS") + pd.Timedelta(days=14, hours=9),
    "the 30th": pd.DatetimeIndex(
        [pd.Timestamp("2001-01-30") + pd.DateOffset(months=k) for k in range(63)]
    ),
    "Sunday to Thursday": pd.bdate_range("2001", periods=63, freq="C", weekmask="1111001"),
    "days, then a clock change": RANGE(end="2021-03-30", periods=63, tz=BERLIN),
    "days across a clock change": RANGE("2021-03-01", periods=63, tz=BERLIN),
    "UTC days in local time": RANGE("2021-03-01", periods=63, tz="UTC").tz_convert(BERLIN),
    "hours across spring": RANGE("2021-03-27", periods=63, freq="h", tz=BERLIN),
    "hours, then autumn": RANGE(end="2021-10-31 03:00", periods=63, freq="h", tz=BERLIN),
    "months in a zone": RANGE("2001", periods=63, freq="MS", tz=BERLIN),
    "years": pd.Index(np.arange(1950, 2013)),
    "every fifth year": pd.Index(np.arange(63) * 5 + 1702),
}


def frame(times):
    return pd.DataFrame({"t": times, "y": np.random.default_rng(0).normal(size=len(times))})


@pytest.mark.parametrize("name", TIMES)
@pytest.mark.one_case_in(3)
def test_the_next_steps(name):
    times = TIMES[name]
    data = frame(times[:60]).drop([7, 20, 21]).sample(frac=1, random_state=0)
    result = data.conformal.forecast("y ~ lag(y, 1)", time="t", horizon=3)
    assert result["t"].tolist() == times[60:].tolist()
    assert result.summary()["n"].iloc[0] == 59 - 3 - 2  # each gap also costs the row after it


@pytest.mark.parametrize(
    "store",
    [
        lambda t: t.dt.date,
        lambda t: t.astype("category"),
        lambda t: t.astype("datetime64[s]"),
        lambda t: t.astype("date32[pyarrow]"),
        lambda t: t.astype("timestamp[ms][pyarrow]"),
    ],
)
def test_any_storage_of_dates(store):
    data = frame(TIMES["MS"][:60])
    result = data.assign(t=store(data["t"])).conformal.forecast("y ~ 1", time="t")
    assert result["t"].tolist() == [TIMES["MS"][60]]


def test_the_index_by_default_with_its_own_holidays():
    days = RANGE(end="2021-07-07", periods=63, freq=WORKDAYS)
    result = frame(days[:60])[["y"]].set_axis(days[:60]).conformal.forecast("y ~ lag(y)", horizon=3)
    assert result["time"].dt.day.tolist() == [2, 6, 7]


def test_a_holiday_moves_the_first_working_day_of_a_month():
    days = RANGE(
        "2001-01-01",
        periods=64,
        freq=pd.offsets.CustomBusinessMonthBegin(calendar=USFederalHolidayCalendar()),
    )
    result = frame(days[:62]).conformal.forecast("y ~ lag(y)", time="t", horizon=2)
    assert result["t"].tolist() == days[62:].tolist()
    assert result.backtest()["t"].isin(days).all()


@pytest.mark.parametrize(
    ("frequency", "length"), [("MS", 12), ("QE", 4), ("W", 52), ("D", 7), ("B", 5), ("h", 24)]
)
def test_the_natural_season(frequency, length):
    pattern = np.tile(np.random.default_rng(0).normal(size=length), 200)
    data = pd.DataFrame({"y": pattern[:150]}, RANGE("2001", periods=150, freq=frequency))
    result = data.drop(data.index[9]).conformal.forecast("y ~ season()", horizon=3)
    np.testing.assert_allclose(result["pred"], pattern[150:153])


def test_the_hours_of_a_day_follow_the_local_clock():
    hours = RANGE("2021-03-24", periods=150, freq="h", tz=BERLIN)
    result = pd.DataFrame({"y": hours.hour}, hours).conformal.forecast("y ~ season()", horizon=3)
    np.testing.assert_allclose(result["pred"], result["time"].dt.hour)


DAYS = pd.Series(TIMES["D"])
CLOCK = RANGE("2021-10-30", periods=63, freq="h", tz=BERLIN)


@pytest.mark.parametrize(
    ("times", "words"),
    [
        (DAYS.astype(str), r"text .* pd.to_datetime\(df\['t'\]\)"),
        ([*DAYS.astype(str), "Total"], "Drop the rows with 'Total'"),
        (TIMES["years"].astype(str), "pd.to_numeric"),
        (TIMES["Q periods"].astype(str), "PeriodIndex"),
        (TIMES["MS"].strftime("%Y%m").astype(int), "dates written as numbers"),
        (1949 + np.arange(63) / 12, "decimal years"),
        (DAYS.mask(DAYS.index == 3), "missing in 1 "),
        (DAYS.repeat(2).to_numpy(), "2001-01-01 is repeated.*series="),
        (CLOCK.tz_localize(None), "clocks went back"),
        (DAYS + pd.to_timedelta(1 * (DAYS.index == 9), "h"), "not evenly spaced.*01-10 01:00"),
        (np.arange(63) ** 2, "not evenly spaced"),
        (np.r_[:62, 10**12], r"\(row 62\) is far from the others"),
        ([time.tz_convert(str(time)[-6:]) for time in CLOCK], "mixes time zones"),
    ],
)
def test_times_that_are_refused(times, words):
    with pytest.raises(pc.ConformalError, match=words):
        frame(times).conformal.forecast("y ~ lag(y, 1)", time="t")


@pytest.mark.parametrize(
    "codes",
    [
        [10 * year + quarter for year in range(2000, 2012) for quarter in (1, 2, 3, 4)],
        pd.date_range("2020-06-01", periods=48, freq="W-MON").strftime("%G%V").astype(int),
    ],
    ids=["quarters", "weeks"],
)
def test_the_conversion_of_coded_quarters_and_weeks_leaves_no_gaps(codes):
    df = pd.DataFrame({"t": codes, "y": np.random.default_rng(0).normal(size=48)})
    with pytest.raises(pc.ConformalError, match="written as numbers") as refusal:
        df.conformal.forecast("y ~ lag(y)", time="t")
    df["t"] = eval(str(refusal.value).partition("Convert it with ")[2].removesuffix("."))
    assert df.conformal.forecast("y ~ lag(y)", time="t").summary()["n"].item() == 47


def test_one_mistyped_year_does_not_hide_another():
    days = pd.date_range("2004-01-01", periods=200).strftime("%Y-%m-%d").tolist()
    days[20], days[50] = "2104-01-21", "2204-02-20"
    frame = pd.DataFrame({"day": pd.to_datetime(days), "y": np.sin(np.arange(200))})
    with pytest.raises(pc.ConformalError, match="2204-02-20.*far from the others"):
        frame.conformal.forecast("y ~ lag(y, 1)", time="day", freq="D")
