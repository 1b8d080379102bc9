"""Forecasts of time series, with intervals that correct themselves.

times               a column -> dates, periods or integers; and why they do not fit a calendar
calendar            those, or freq= -> consecutive period numbers
lags                lag(), trend() and season() in a formula -> columns
panel               a frame on the grid of periods and series, with its future
history             the formula's rows on that grid
schedule            when the backtest fits a model
by_series           the backtest of a model of one series: state_space, or automatic
regression          that of a regression: pooling, least_squares_path and recursion
calibration         past errors -> the widths of the intervals
totals              the same for a sum over several steps
data_checks         why a series is too short, or has no interval
forecaster          all of it, in order
"""
