"""What the checks look at: the training rows, and a sample of the new ones.

Rows are only ever thinned at random, or by a column other than the one that a test permutes. That
keeps exchangeable rows exchangeable, so every test keeps its level.
"""

from __future__ import annotations

import datetime
import re
import zlib
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from pdconformal.core.bands import Tail
from pdconformal.core.capture import captured
from pdconformal.core.rows import Array
from pdconformal.data.batch import Batch
from pdconformal.data.option_columns import is_dated
from pdconformal.errors import ConformalError
from pdconformal.fitting.predictor import Predictor
from pdconformal.formula import numbers
from pdconformal.formula.misread_files import row_number_columns
from pdconformal.formula.text import spells_a_date
from pdconformal.methods import Full, Holdout

#: The most training rows, and the most new rows, that are compared.
MOST_COMPARED = 20_000
_MOST_CELLS = 2_000_000  # of the copy of the new rows
_MOST_REGRESSORS = 100


def stream(seed: int, purpose: str) -> np.random.Generator:
    """Each check has its own random numbers, so the order in which they run does not matter."""
    return np.random.default_rng([seed, zlib.crc32(f"checks: {purpose}".encode())])


def thinned(positions: Array, most: int, rng: np.random.Generator) -> Array:
    if len(positions) <= most:
        return positions
    return positions[np.sort(rng.choice(len(positions), most, replace=False))]


def one_of_each(codes: Array, rng: np.random.Generator) -> Array:
    """The position of one row, drawn at random, for each code but -1."""
    order, chosen = rng.permutation(len(codes)), np.full(codes.max(initial=-1) + 2, -1)
    chosen[codes[order]] = order
    return np.sort(chosen[:-1][chosen[:-1] >= 0])


class TrainingEvidence:
    """The training rows. Positions count among them, not among the rows of `frame`."""

    def __init__(self, predictor: Predictor) -> None:
        self.reader = reader = predictor.reader
        options, self.rows = predictor.options, predictor.rows
        self.frame, self.predictors = reader.frame, reader.design.predictors
        self.trained = reader.trained_at  # where they are in the frame
        self.y, self.scores = _response_columns(predictor), _held_out_scores(predictor)
        self.by = reader.group_columns
        self.cluster, self.seed = options.cluster, options.seed
        # A flexible model may learn a group or a period from the predictors, as a forest does. Its
        # held-out errors then hide the dependence, so the response itself is examined too. But
        # under `shift` the predictors are expected to move, and the response with them.
        self.memorises = not (
            predictor.adapter.linear or options.needs.fitted_model or reader.shift
        )

    def __len__(self) -> int:
        return len(self.trained)

    @cached_property
    def variables(self) -> dict[Variable, pd.Series]:
        """All but the response and row numbers, for every row of the frame."""
        skipped = {*self.reader.response_columns, *row_number_columns(self.frame)} - {
            *self.predictors
        }
        return {v: values for v, values in variables(self.frame).items() if v.name not in skipped}

    def values(self, variable: Variable, rows: Array) -> pd.Series:
        return self.variables[variable].iloc[self.trained[rows]]

    @cached_property
    def units(self) -> Array:
        """The rows that should be exchangeable: all, or under `cluster=` one of each cluster."""
        if self.rows.cluster is None:
            return np.arange(len(self))
        return one_of_each(self.rows.cluster, stream(self.seed, "units"))

    @cached_property
    def sample(self) -> Array:
        return thinned(self.units, MOST_COMPARED, stream(self.seed, "sample"))

    def errors(self, rows: Array, regressors: Array | slice = slice(None)) -> Array:
        """Several kinds of error, one in each row of the matrix, as normal scores.

        Besides the held-out scores, they are the residuals of least squares on some `regressors`,
        and their sizes. That quick fit treats the rows alike, and serves a method with no scores.
        """
        X = self.rows.X[rows][:, regressors][:, : min(_MOST_REGRESSORS, len(rows) // 4)]
        X, y = _standardised(X), _standardised(self.y[rows])
        residuals = (y - X @ np.linalg.lstsq(X, y, rcond=1e-8)[0]).round(9)
        kinds = [*residuals.T, np.abs(residuals).sum(axis=1), *(s[rows] for s in self.scores)]
        if not residuals.any():  # in an exact fit, the scores are rounding errors
            kinds = kinds[:1]
        ranks = pd.DataFrame(np.transpose(kinds + ([*y.T] if self.memorises else []))).rank()
        normal_scores = special.ndtri((ranks / (ranks.count() + 1)).to_numpy())
        return np.ascontiguousarray(_standardised(normal_scores).T)


def _response_columns(predictor: Predictor) -> Array:
    """The response, or an indicator of each of the commonest classes."""
    rows = predictor.rows
    if not predictor.has_classes:
        return rows.target[:, None]
    counts = np.bincount(rows.y.astype(np.intp))
    commonest = np.argsort(-counts, kind="stable")[: np.clip(len(counts) - 1, 1, 5)]
    return (rows.y[:, None] == commonest).astype(float)


def _held_out_scores(predictor: Predictor) -> list[Array]:
    """Each training row's signed score and two-sided score (or NaN), if they need no refit."""
    if isinstance(predictor.method, Full | Holdout):
        return []
    calibration, scores = predictor.calibration, np.full((2, predictor.n), np.nan)
    try:
        for values, both in zip(scores, (False, True), strict=True):
            values[calibration.pool.source] = calibration.scores(Tail(1, both))
    except ConformalError:  # a method need not have one list of scores
        return []
    return [*scores]


def _standardised(columns: Array) -> Array:
    """With mean 0 and variance 1, or all 0. A missing value is put at the mean."""
    known = np.isfinite(columns)
    columns = np.where(known, columns, 0.0)
    columns /= np.fmax(np.abs(columns).max(axis=0, initial=0), np.finfo(float).tiny)
    columns = (columns - columns.sum(axis=0) / np.maximum(known.sum(axis=0), 1)) * known
    spread = np.sqrt((columns**2).mean(axis=0))
    return columns / np.where(spread > 1e-13, spread, np.inf)


@dataclass(frozen=True, eq=False)
class NewEvidence:
    """A sample of the new rows that were predicted. It is a copy, so later edits do not show.

    If some have a response, it has only those, since only such rows were trained on.
    """

    frame: pd.DataFrame
    positions: Array  # in the frame that was predicted
    total: int  # that it was drawn from
    has_response: bool
    group: Array | None  # `by`, as codes
    familiar: Array  # whether a row belongs to a training cluster

    @classmethod
    def of(cls, frame: pd.DataFrame, batch: Batch, seed: int) -> NewEvidence:
        usable, rows = np.flatnonzero(batch.usable), batch.rows
        new = rows.id < 0
        known = new & ~np.isnan(batch.responses)
        eligible = np.flatnonzero(known if known.any() else new)
        most = int(np.clip(_MOST_CELLS // max(1, frame.shape[1]), 1000, MOST_COMPARED))
        chosen = thinned(eligible, most, stream(seed, "new rows"))
        group = None if rows.group is None else rows.group[chosen]
        familiar = (
            np.zeros(len(chosen), bool) if rows.cluster is None else rows.cluster[chosen] >= 0
        )
        positions, has_response = usable[chosen], bool(known.any())
        return cls(frame.take(positions), positions, len(eligible), has_response, group, familiar)

    def __len__(self) -> int:
        return len(self.positions)

    def unit_codes(self, training: TrainingEvidence) -> Array:
        """A code for each row, or for its cluster. If these are not given, all may be one."""
        if training.cluster is None:
            return np.arange(len(self))
        clusters = Variable(training.cluster).of(self.frame)
        return np.zeros(len(self), int) if clusters is None else as_codes(clusters)

    def units(self, training: TrainingEvidence) -> Array:
        """The rows that should be exchangeable with the training's `units`."""
        return one_of_each(self.unit_codes(training), stream(training.seed, "new units"))

    def unit_values(self, variable: Variable, training: TrainingEvidence) -> pd.Series | None:
        values = variable.of(self.frame)
        return None if values is None else values.iloc[self.units(training)]


# Reading any column or index level of a user's frame as labels of groups, or as times.


_TIME_NAME = re.compile(r"t|time|yr|quarter|month|week|day|period|(.* )?(year|date|timestamp)")
_LABEL_NAME = re.compile(
    r"(.* )?(id|subject|subj|patient|participant|person|cluster|group|school|site|firm|store|unit)"
    r"( (no|nr|number|code))?"
)
_DAY_FIRST = r"\s*(1[3-9]|[23]\d)[-/.]\d\d?[-/.]"


class Variable(NamedTuple):
    """A column, or a level of the index."""

    name: Hashable
    in_index: bool = False
    level: int = 0  # by which one with no name is found

    def __str__(self) -> str:
        return "the index" if self.in_index and self.name is None else repr(self.name)

    @property
    def in_code(self) -> str:
        """Its name as a user would type it."""
        return f'"{self.name}"' if isinstance(self.name, str) else repr(self.name)

    def of(self, frame: pd.DataFrame) -> pd.Series | None:
        """Its values in a frame, where a named level may have become a column, or the reverse."""
        if self.in_index and self.name is None:
            present = self.level < frame.index.nlevels
            return pd.Series(frame.index.get_level_values(self.level)) if present else None
        if list(frame.columns).count(self.name) == 1:
            return frame[self.name]
        names = list(frame.index.names)
        if names.count(self.name) == 1:
            return pd.Series(frame.index.get_level_values(names.index(self.name)))
        return None

    @property
    def has_time_name(self) -> bool:
        return bool(_TIME_NAME.fullmatch(self._words))

    @property
    def has_label_name(self) -> bool:
        return bool(_LABEL_NAME.fullmatch(self._words))

    @property
    def _words(self) -> str:
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", str(self.name))
        return spaced.strip().lower()


def variables(frame: pd.DataFrame) -> dict[Variable, pd.Series]:
    """The index's levels, if they are named or hold dates, and the columns that have one label."""
    found = {}
    for position, name in enumerate(frame.index.names):
        level = Variable(name, True, position)
        values = None if name in frame.columns else level.of(frame)
        if values is not None and (name is not None or holds_dates(values)):
            found[level] = values
    unique = ~frame.columns.duplicated(keep=False)
    return found | {Variable(k): v for (k, v), u in zip(frame.items(), unique, strict=True) if u}


def is_number(values: pd.Series) -> bool:
    return values.dtype.kind in "iuf"


def could_be_labels(values: pd.Series) -> bool:
    """Anything but numbers with fractions, to judge by the first hundred."""
    if not is_number(values):
        return True
    first = numbers(values.head(100))
    return np.array_equal(first, np.rint(first), equal_nan=True)


def could_be_times(variable: Variable, values: pd.Series) -> bool:
    """Dates, and numbers with a name such as `year`."""
    return variable.has_time_name if is_number(values) else holds_dates(values)


def holds_dates(values: pd.Series) -> bool:
    """Dates, periods, or text such as 01/31/2024, which is how a CSV file leaves them."""
    if is_dated(values):
        return True
    first = [] if is_number(values) else values.head(100).dropna().head().tolist()
    return bool(first) and all(
        isinstance(v, datetime.date) or (isinstance(v, str) and spells_a_date(v)) for v in first
    )


def as_times(values: pd.Series) -> Array:
    """Numbers as they are, dates in days, and NaN for anything else."""
    if is_number(values):
        return numbers(values)
    if not holds_dates(values):
        return np.full(len(values), np.nan)
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.to_timestamp()
    elif values.dtype.kind != "M":
        codes, distinct = pd.factorize(values)
        texts = pd.Index(distinct.astype(object).map(str))
        # The day comes first if any date shows that. If none does, the month is taken to.
        dayfirst = bool(texts.str.match(_DAY_FIRST).any())
        with captured():
            read = pd.to_datetime(
                texts, errors="coerce", format="mixed", dayfirst=dayfirst, utc=True
            )
        values = read.take(codes, fill_value=pd.NaT)
    return numbers(pd.Series(pd.DatetimeIndex(pd.to_datetime(values, utc=True))))


def shared_times(training: pd.Series, new: pd.Series) -> list[Array]:
    """The times of two frames. Text is read together, since a few dates do not show its format."""
    if training.dtype.kind != "O" or new.dtype.kind != "O" or not holds_dates(new):
        return [as_times(training), as_times(new)]
    return np.split(as_times(pd.concat([training, new])), [len(training)])


def as_codes(values: pd.Series, in_order: bool = False) -> Array:
    """A code from 0 for each distinct value, and -1 for a missing value."""
    return _factorized(values, in_order)[0]


def shared_codes(training: pd.Series, new: pd.Series) -> tuple[Array, Array]:
    """Codes that agree between two frames, which may store or spell a label differently."""
    (ours, our_labels), (theirs, their_labels) = _factorized(training), _factorized(new)
    if our_labels.dtype != their_labels.dtype or our_labels.dtype.kind not in "iufM":
        our_labels, their_labels = _spelt(our_labels), _spelt(their_labels)
    codes = pd.factorize(our_labels.append(their_labels))[0]
    known = len(our_labels)
    return np.append(codes[:known], -1)[ours], np.append(codes[known:], -1)[theirs]


def _factorized(values: pd.Series, in_order: bool = False) -> tuple[Array, pd.Index]:
    if values.dtype == np.float16:  # which no pandas index can hold
        values = values.astype(float)
    try:
        return pd.factorize(values, sort=in_order)
    except (TypeError, NotImplementedError):  # cells such as lists label nothing
        return np.full(len(values), -1), pd.Index([])


def _spelt(labels: pd.Index) -> pd.Index:
    texts = [str(label).strip().lower().removesuffix(".0") for label in labels.tolist()]
    return pd.Index(texts, dtype=object)
