"""The largest design matrix that will be built."""

from pdconformal.errors import ConformalError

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
