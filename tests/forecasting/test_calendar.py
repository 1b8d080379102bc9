"""A poor guess at the calendar is refused with advice that works, and freq= overrules it."""

import io
import re

import numpy as np
import pandas as pd
import pytest

import pdconformal as pc
from tests.forecasting.test_times import BERLIN, FREQUENCIES, RANGE, TIMES, WORKDAYS, frame

MONTHS = RANGE("2013", periods=73, freq="MS")


def refusal(df, formula="y ~ 1", **options):
    with pytest.raises(pc.ConformalError) as error:
        df.conformal.forecast(formula, **{"time": "t"} | options)
    return str(error.value)


def after_running(df, message, words):
    """The frame after the code at the end of the message's line that has these words."""
    names = {"df": df.copy(), "pd": pd}
    exec(re.search(rf"{words}.*?: (df.*)", message)[1], names)
    return names["df"]


def converted(df, message):
    (code,) = re.findall(r"onvert it with (pd\..*?\))(?:\.(?: |$)|, where)", message)
    return df.assign(t=eval(code, {"df": df, "pd": pd, "zone": BERLIN}))


def next_times(df, horizon=1, **options):
    return df.conformal.forecast("y ~ 1", time="t", horizon=horizon, **options)["t"].tolist()


@pytest.mark.parametrize(
    ("times", "form"),
    [
        *(
            (MONTHS, form)
            for form in ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%b-%y", "%B %Y", "%m/%Y"]
        ),
        *((TIMES["D"], form) for form in ["%d/%m/%Y", "%Y/%m/%d", "%d-%b-%y", "%b %d, %Y"]),
        (TIMES["5h"], "%d/%m/%Y %H:%M"),
        (TIMES["days across a clock change"], "%Y-%m-%d %H:%M:%S%z"),
    ],
)
def test_the_advice_for_text_gives_the_dates(times, form):
    df = frame(times[:-1].strftime(form))
    assert next_times(converted(df, refusal(df))) == [times[-1]]


def test_a_formula_gives_the_same_advice_for_text():
    df = frame(MONTHS.strftime("%d/%m/%Y"))
    with pytest.raises(pc.ConformalError, match="dates as text") as error:
        df.conformal.split("y ~ t")
    assert converted(df, str(error.value))["t"].tolist() == MONTHS.tolist()


def test_text_that_reads_two_ways_gets_both():
    message = refusal(frame(TIMES["D"][:12].strftime("%d/%m/%Y")))
    assert "is 12 January 2001" in message and "is 01 December 2001" in message


@pytest.mark.parametrize("times", [MONTHS, TIMES["QS"], TIMES["MS"] + pd.Timedelta(days=4)])
def test_months_that_were_read_as_days(times):
    df = frame(pd.to_datetime(times[:-1].strftime("%d/%m/%Y"), format="%m/%d/%Y"))
    message = refusal(df)
    assert "the day and the month are swapped" in message
    assert next_times(converted(df, message)) == [times[-1]]


def test_years_that_were_read_as_days():
    text = frame(MONTHS[:-1].strftime("%b-%y")).to_csv()
    days = np.array([f"0001-{month:%m-%y}" for month in MONTHS[:-1]], "datetime64[s]")
    options = re.search(r"no year.*such as (.*)\.", refusal(frame(days)))[1]
    df = eval(f"pd.read_csv(file, {options})", {"pd": pd, "file": io.StringIO(text)})
    assert next_times(df) == [MONTHS[-1]]


@pytest.mark.parametrize("stray", ["2204-03-01", "9999-12-31", "1900-01-01", "0001-01-01"])
@pytest.mark.parametrize("freq", [None, "D"])
def test_a_stray_date_is_named(stray, freq):
    times = TIMES["D"].to_numpy("datetime64[s]", copy=True)
    times[50] = stray
    assert f"{stray} (row 50) is far" in refusal(frame(times), freq=freq)


def test_a_last_row_after_a_long_gap_needs_freq():
    df = frame(RANGE("2020", periods=400)).drop(range(370, 399))
    assert re.search(r"row 399.*freq=", refusal(df))
    assert next_times(df, freq="D") == [pd.Timestamp("2021-02-04")]


def sales(times):
    return pd.DataFrame({"t": times, "y": np.random.default_rng(0).poisson(1, len(times))})


@pytest.mark.parametrize("name", ["D", "B", "W-WED", "ME", "15min", "Sunday to Thursday"])
def test_periods_without_sales_are_zeros_or_unknown(name):
    whole = sales(TIMES[name]).assign(y=lambda d: d["y"].mask(d.index.isin([0, 62]), 1), note="a")
    df = whole[whole["y"] > 0]
    message = refusal(df)
    assert f"{63 - len(df)} of 63 have no row" in message
    zeros = after_running(df, message, "zeros").conformal.forecast("y ~ 1", time="t")
    assert zeros["pred"].item() == pytest.approx(whole["y"].mean())
    assert "absent" not in repr(zeros)

    freq = eval(re.search("pass freq=(.*)", message)[1])
    unknown = df.conformal.forecast("y ~ 1", time="t", freq=freq)
    assert unknown["pred"].item() == pytest.approx(df["y"].mean())
    assert unknown["t"].item() == zeros["t"].item()
    for shown in " ".join(repr(unknown).split()), unknown._repr_html_():
        assert f"absent or have no response ({63 - len(df)} of 63)" in shown

    assert next_times(after_running(df, message, "closed")) == [len(df) + 1]


@pytest.mark.parametrize("in_index", [False, True])
def test_one_sparse_series_among_full_ones(in_index):
    days = RANGE("2023", periods=100)
    slow = sales(days).query("y > 0").assign(store="slow")
    df = pd.concat([slow, *(frame(days).assign(store=name) for name in "abcdefgh")])
    df = df.set_index(["store", "t"]) if in_index else df
    message = refusal(df, series="store")
    assert "for 'slow'" in message
    df = after_running(df, message, "so first") if in_index else df
    filled = after_running(df, message, "zeros").query("store == 'slow'")
    assert filled["t"].tolist() == RANGE(slow["t"].min(), slow["t"].max()).tolist()
    assert filled["y"].sum() == slow["y"].sum()


def test_uneven_times_can_be_rounded():
    df = frame(MONTHS[:-1] + pd.to_timedelta(np.arange(72) * 7 % 25, "D"))
    assert next_times(after_running(df, refusal(df), "round")) == [pd.Period("2019-01")]


@pytest.mark.parametrize(
    ("times", "form"),
    [(RANGE("2023", "2023-11-01"), "%Y%m%d"), (RANGE("2023", periods=61, freq="h"), "%Y%m%d%H")],
)
def test_dates_as_numbers_within_one_year(times, form):
    df = frame(times[:-1].strftime(form).astype(int))
    assert next_times(converted(df, refusal(df))) == [times[-1]]


def test_numbers_that_only_look_like_dates():
    df = frame(np.arange(200001, 200041))
    assert "freq=1" in refusal(df)
    assert next_times(df, freq=1) == [200041]


def test_one_saturday_is_no_opening_day():
    df = frame(pd.bdate_range("2023-01-02", periods=250).union([pd.Timestamp("2023-03-04")]))
    assert "The only ones are 2023-03-04 (row 45)" in refusal(df)
    assert next_times(df.drop(45)) == [pd.Timestamp("2023-12-18")]


def test_a_month_that_is_always_absent_is_not_forecast():
    assert "2013-08-01" in refusal(frame(MONTHS[MONTHS.month != 8]))


def test_a_shop_that_closes_early_on_saturdays():
    hours = RANGE("2023-01-02", periods=24 * 7 * 9, freq="h")
    closing = np.array([17, 17, 17, 17, 17, 13, 0])[hours.day_of_week]
    hours = hours[(hours.hour >= 9) & (hours.hour < closing)]
    df = pd.DataFrame({"t": hours, "y": 100 * hours.day_of_week + hours.hour})
    result = df[:-50].drop(range(60, 68)).conformal.forecast("y ~ season()", time="t", horizon=50)
    assert result["t"].tolist() == hours[-50:].tolist()
    np.testing.assert_allclose(result["pred"], df["y"][-50:])


def test_hours_that_are_absent_by_chance_are_not_closed():
    hours = RANGE("2023-01-02", periods=24 * 22, freq="h")
    df = frame(hours[: 24 * 15]).drop(range(24, 24 * 14, 7))  # the same ones in both weeks
    assert next_times(df.drop(range(25, 150, 14)), horizon=48) == hours[360:408].tolist()


@pytest.mark.parametrize("given", ["column", "index", "periods"])
@pytest.mark.parametrize("season", ["season()", "season(5)", "lag(season(), 1) + season()"])
def test_holidays_are_not_periods_and_the_season_is_the_weekday(given, season):
    days = RANGE("2022", "2023-07-11", freq=WORKDAYS)
    y = np.where(days.day_of_week == 4, 110, 100)
    times = days.to_period("D") if given == "periods" else days
    df, options = pd.DataFrame({"t": times, "y": y})[:-7], {"time": "t", "freq": WORKDAYS}
    if given == "index":
        df, options = df[["y"]].set_axis(days[:-7].rename("t")), {}
    result = df.conformal.forecast(f"y ~ lag(y, 1) + {season}", horizon=7, **options)
    assert result["t"].tolist() == times[-7:].tolist()
    np.testing.assert_allclose(result["pred"], y[-7:])
    assert result.summary()["n"].item() == len(df) - 1 and "absent" not in repr(result)


@pytest.mark.parametrize("freq", [*FREQUENCIES.split(), "SMS", pd.DateOffset(months=1)])
@pytest.mark.one_case_in(3)
def test_any_frequency_overrules_the_guess(freq):
    times = RANGE("2001-01-01", periods=93, freq=freq)
    assert next_times(frame(times[1:90:2]), horizon=3, freq=freq) == times[90:].tolist()


@pytest.mark.parametrize(
    ("name", "freq"),
    [
        *((name, name) for name in ["MS", "QE-NOV", "W", "D", "B", "h", "bh"]),
        *((f"{name} periods", name) for name in "QMWD"),
        ("hours across spring", "h"),
        ("days across a clock change", "D"),
    ],
)
def test_the_frequency_that_would_be_guessed_changes_nothing(name, freq):
    df, formula = frame(TIMES[name]).drop(9), "y ~ season()"
    options = {"time": "t", "start": 53, "alpha": 0.2}
    guessed, given = (df.conformal.forecast(formula, freq=f, **options) for f in (None, freq))
    pd.testing.assert_frame_equal(guessed.backtest(), given.backtest())


@pytest.mark.parametrize(
    ("name", "freq", "words"),
    [
        ("D", "B", r"2001-01-06 \(row 5, and 17 more\) is not on freq='B'"),
        ("ME", "MS", r"2001-01-31 \(row 0, and 62 more\) is not on"),
        ("years", 2, r"1951 \(row 1, and 30 more\) is not on"),
        ("years", "YS", "give their step"),
        ("M periods", "D", "shorter than their own periods"),
        ("D", "fortnightly", "freq='fortnightly' cannot be used"),
        ("D", "-1D", "must step forward"),
        ("D", "ms", "the limit is"),
    ],
)
def test_a_frequency_that_does_not_fit(name, freq, words):
    assert re.search(words, refusal(frame(TIMES[name]), freq=freq))


@pytest.mark.parametrize("label", ["Monday", "Sunday", "period"])
@pytest.mark.parametrize("last_year", [2020, 2023])
def test_the_weeks_of_a_season_follow_the_year(label, last_year):
    weeks = pd.period_range(f"{last_year - 8}-02-01", f"{last_year + 1}-01-15", freq="W")
    christmases = pd.PeriodIndex([f"{year}-12-25" for year in range(2010, 2025)], freq="W")
    y = np.where(weeks.isin(christmases), 150, 100)
    times = {"Monday": weeks.start_time, "Sunday": weeks.end_time.normalize(), "period": weeks}
    df = pd.DataFrame({"t": times[label], "y": y})
    result = df[:-8].conformal.forecast("y ~ season()", time="t", horizon=8)
    np.testing.assert_allclose(result["pred"], y[-8:])


@pytest.mark.parametrize("zone", ["America/Santiago", "America/Havana"])
@pytest.mark.parametrize("end", ["2022-09-12", "2022-11-07", "2023-03-13"])
@pytest.mark.parametrize("freq", [None, "D"])
def test_clocks_that_change_at_midnight(zone, end, freq):
    hours = RANGE(end=f"{end} 18:00", periods=24 * 250, freq="h", tz="UTC").tz_convert(zone)
    starts = hours.to_series().groupby(hours.date).min()[1:]
    df = frame(pd.DatetimeIndex(starts)[:-3])
    assert next_times(df, horizon=3, freq=freq) == starts[-3:].tolist()


def test_days_resampled_where_midnight_is_skipped():
    hours = RANGE("2022-06-01", "2022-10-01", freq="h", tz="America/Santiago")
    days = frame(hours).set_index("t").resample("D").sum()
    for known in 100, 102, 103, 120:
        result = days[:known].conformal.forecast("y ~ season()", horizon=3)
        assert result["t"].tolist() == days.index[known : known + 3].tolist()
