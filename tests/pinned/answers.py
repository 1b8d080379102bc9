"""Turns a case's result into a few numbers for each column, and keeps them in `answers.jsonl`."""

import json
import warnings
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn

import pdconformal as pc

FILE = Path(__file__).with_name("answers.jsonl")
SCIKIT_LEARN = ".".join(sklearn.__version__.split(".")[:2])
BOUNDS = ["pred", "lower", "upper"]


def answer(case):
    """Run a case, and give a digest of each column of its result, by the column's name."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # wording is not pinned
        return {name: digest(values) for name, values in columns(case.call()).items()}


def columns(result):
    """What is pinned of a result, by name. Costs and wording are left out."""
    if isinstance(result, dict):
        return {
            f"{part} {name}".strip(): values
            for part, value in result.items()
            for name, values in columns(value).items()
        }
    if isinstance(result, pc.Forecast):
        ahead = result.drop(columns="width")
        return columns({"": ahead, "backtest": result.backtest()[BOUNDS]})
    if isinstance(result, pc.Study):
        measures = ["method", "guarantee", "coverage", "mean_width", "interval_score", "mean_size"]
        measures += ["mean_bound", "crps"]
        return {name: result[name] for name in measures if name in result}
    if isinstance(result, pc.IntervalFrame):
        return columns(result[BOUNDS]) | columns(result.summary()[["method", "guarantee"]])
    if isinstance(result, pc.SetFrame):
        sets = result["labels"].map(lambda labels: "|".join(sorted(labels)), na_action="ignore")
        found = {"pred": result["pred"], "labels": sets}
        return found | columns(result.summary()[["method", "guarantee"]])
    if isinstance(result, pd.DataFrame):
        return {str(name): values for name, values in result.items()}
    return {"": pd.Series(np.ravel(result))}


def digest(values):
    """A short column whole; of a longer one, three rows and a checksum of them all.

    The checksum of numbers is a mean whose weights rise with the position, so that it notices rows
    that change places. It is followed by the count of rows, and by a hash of where the missing and
    infinite ones are, if there are any.
    """
    is_number = pd.api.types.is_numeric_dtype(values)
    if is_number:
        numbers = values.to_numpy(dtype=float, na_value=np.nan)
        items = [rounded(number) for number in numbers]
    else:
        items = ["nan" if pd.isna(value) else str(value) for value in values]
    if len(items) <= 4:
        return items
    shown = [items[0], items[len(items) // 2], items[-1]]
    if not is_number:
        return [*shown, f"{len(items)} {text_hash(items)}"]
    finite = np.isfinite(numbers)
    mean = np.mean(np.where(finite, numbers, 0) * np.linspace(0.5, 1.5, len(items)))
    shape = str(len(items))
    if not finite.all():
        shape += " " + text_hash(item if isinstance(item, str) else "" for item in items)
    return [*shown, rounded(mean), shape]


def rounded(number):
    """Ten significant digits. JSON has no NaN or infinity, so those become text."""
    return float(f"{number:.10g}") if np.isfinite(number) else str(number)


def text_hash(texts):
    return f"{zlib.crc32(','.join(texts).encode()):08x}"


def differences(found, pinned, tolerance):
    """The columns of two answers that disagree, each with what it was and what it is."""
    return {
        name: f"{pinned.get(name)} is now {found.get(name)}"
        for name in pinned | found
        if not agree(found.get(name, []), pinned.get(name, []), tolerance)
    }


def agree(found, pinned, tolerance):
    """Whether two digests are the same. The tolerance is a share of the largest pinned number."""
    size = max((abs(item) for item in pinned if isinstance(item, float)), default=0)
    return found == pytest.approx(pinned, abs=tolerance * size + 1e-12)


def read():
    """Each case's line, by name."""
    lines = map(json.loads, FILE.read_text("utf-8").splitlines())
    return {line["case"]: line for line in lines}


def write(lines):
    texts = [json.dumps(lines[name], separators=(",", ":")) + "\n" for name in sorted(lines)]
    FILE.write_text("".join(texts), "utf-8", newline="\n")
