"""Forecasts of time series, with intervals that correct themselves.

times           a column -> dates, periods or integers
calendar        dates, periods or integers -> consecutive period numbers
frequency       the same, for the periods that freq= gives
spacing         why the times do not fit their calendar
lags            lag(), trend() and season() in a formula -> columns
panel           a frame on the grid of periods and series, with its future
history         the formula's rows on that grid
schedule        the first origin, and the rows of each refit
rolling         forecasts from every origin, each by a fit to its own past
least_squares   those fits for least squares, by updating one factorisation
calibration     past errors -> the widths of the intervals
data_checks     why a series is too short, or has no interval
forecaster      all of it, in order
"""
