"""How much work a call may ask for. More is refused before it starts."""

from __future__ import annotations

from pdconformal.errors import ConformalError

MAX_REFITS = 100_000
MAX_ROWS_FITTED = 2_000_000_000  # refits times training rows
MAX_PAIRS = 10_000_000_000  # (new row, candidate) pairs, where no shortcut avoids them
MAX_OPERATIONS = 1_000_000_000_000  # factorisations, times rows, times columns squared
MAX_LABEL_CELLS = 100_000_000  # rows to predict, times labels
# Patterns of missing values that training lacked, times training rows.
MAX_ROWS_RESCORED = 100_000_000
MAX_RESULT_CELLS = 250_000_000  # rows to predict, times alphas or quantiles, times columns
MAX_MODEL_BYTES = 2 * 1024**3

_CHEAPER = "Use cv_plus with 10 folds (11 fits) or split (1 fit)"


def check_refits(count: int, rows: int, method: str) -> None:
    if count > MAX_REFITS:
        raise ConformalError(
            f"{method} would fit this model {count:,} times, and the limit is {MAX_REFITS:,}. "
            f"{_CHEAPER}."
        )
    if count * rows > MAX_ROWS_FITTED:
        raise ConformalError(
            f"{method} would fit this model {count:,} times to {rows:,} rows, and the limit is "
            f"{MAX_ROWS_FITTED:,} rows over all fits. {_CHEAPER}."
        )


def check_pairs(count: int, method: str) -> None:
    if count > MAX_PAIRS:
        raise ConformalError(
            f"{method} would compute {count:,} candidate intervals for these rows, and the "
            f"limit is {MAX_PAIRS:,}. {_CHEAPER}, or predict fewer rows."
        )


def check_result_size(rows: int, levels: int, columns: int = 0) -> None:
    """Refuse too many rows at too many alphas or quantiles, each repeating the input's columns."""
    most = MAX_RESULT_CELLS // (levels * (columns + 5))  # each level adds five numbers to a row
    if levels > 1 and rows > most:
        raise ConformalError(
            f"{rows:,} rows at {levels:,} alphas or quantiles is over the limit of "
            f"{MAX_RESULT_CELLS:,} cells in one call. Ask for fewer levels, or predict at most "
            f"{most:,} rows at a time."
        )


def check_label_table(rows: int, labels: int) -> None:
    if rows * labels > MAX_LABEL_CELLS:
        raise ConformalError(
            f"{rows:,} rows by {labels:,} labels is over the limit of {MAX_LABEL_CELLS:,} p-values "
            "in one call. Predict fewer rows at a time."
        )


def check_missing_patterns(patterns: int, rows: int) -> None:
    if patterns * rows > MAX_ROWS_RESCORED:
        raise ConformalError(
            f"These rows lack {patterns:,} different sets of columns that are complete in "
            f"training, and each set is calibrated anew. With {rows:,} training rows the limit is "
            f"{MAX_ROWS_RESCORED // rows:,} sets. Predict fewer rows at a time."
        )


def check_factorisations(count: int, rows: int, columns: int) -> None:
    if count * rows * columns * min(rows, columns) > MAX_OPERATIONS:
        raise ConformalError(
            f"Least squares would be refitted {count:,} times to {rows:,} rows by {columns:,} "
            "columns: once for each row or cluster of very high leverage, often from a rare "
            "category, or for each set of knots and medians. Merge rare levels, or use cv_plus or "
            "split."
        )


def check_models(count: int, size: int) -> None:
    if count * size > MAX_MODEL_BYTES:
        raise ConformalError(
            f"Keeping {count:,} fitted models of {size / 1024**2:,.1f} MB each, with their "
            f"held-out predictions, would take {count * size / 1024**3:,.1f} GB, and the limit is "
            f"{MAX_MODEL_BYTES // 1024**3} GB. {_CHEAPER}; for a forest, jab trains only one."
        )


# The largest design matrix that will be built.


MAX_COLUMNS = 5_000
MAX_CELLS = 250_000_000  # 2 GB


def check_size(what: str, columns: int, rows: int = 0) -> None:
    """Refuse a matrix that cannot be afforded, before it is built."""
    if columns > MAX_COLUMNS:
        raise ConformalError(
            f"{what} needs at least {columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Use fewer terms or interactions, or merge rare levels."
        )
    if rows * columns > MAX_CELLS:
        raise ConformalError(
            f"{what} needs {rows:,} rows by {columns:,} columns, {rows * columns:,} cells, and "
            f"the limit is {MAX_CELLS:,}. Use fewer terms or levels, train on a sample of the "
            "rows, or predict new rows in batches."
        )
