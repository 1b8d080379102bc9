"""Running many fits: workers, the progress bar, gathered warnings and named failures."""

from __future__ import annotations

import io
import re
import time
import warnings
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, redirect_stdout
from typing import Any, NamedTuple, TypeVar

import cloudpickle
import joblib
import numpy as np

from pdconformal.core import limits
from pdconformal.errors import ConformalError, warn

T = TypeVar("T")

QUIET_SECONDS = 2.0


class Work:
    """Runs numbered jobs on behalf of one fit or study, and counts the model fits."""

    def __init__(self, n_jobs: int | None = None, progress: bool | None = None) -> None:
        if n_jobs is not None and (not isinstance(n_jobs, int | np.integer) or n_jobs == 0):
            raise ConformalError(
                f"n_jobs={n_jobs!r} is not a number of workers. Use 2, say, or -1 for all cores."
            )
        if not isinstance(progress, bool | np.bool_ | None):
            raise ConformalError(f"progress={progress!r} must be True, False or None.")
        self.n_jobs, self.progress = n_jobs, progress
        self.n_fits = 0
        self._started = time.monotonic()
        self._bar: Any = None
        self._depth = self._done = self._total = 0
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, str] = {}

    @contextmanager
    def call(self) -> Iterator[None]:
        """Span one call by the user: it has one bar, and each kind of warning once at its end."""
        if not self._depth:
            self._started, self._done, self._total = time.monotonic(), 0, 0
            self._counts, self._examples = Counter(), {}
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
            if not self._depth and self._bar is not None:
                self._bar.close()
                self._bar = None
        if not self._depth:
            for kind, count in self._counts.items():
                warn(f"{count:,} fit{'s' * (count != 1)} gave this {self._examples[kind]}")

    def expect(self, steps: int) -> None:
        self._total += steps

    def advance(self) -> None:
        """Count one step that was expected, and show the bar once it is due."""
        self._done += 1
        if self._bar is not None:
            self._bar.total = self._total
            self._bar.update()
        elif self.progress or (
            self.progress is None
            and self._done < self._total
            and time.monotonic() - self._started > QUIET_SECONDS
        ):
            from tqdm.auto import tqdm

            self._bar = tqdm(
                desc="pdconformal", total=self._total, initial=self._done, unit="step", leave=False
            )

    def fit(
        self, job: Callable[[int], T], count: int, name: Callable[[int], str], keep: bool = True
    ) -> list[T]:
        """Run `count` fits, on workers if there are any. `keep`: the results will be held."""
        results: list[T] = []
        with closing(self.each(job, count, name, parallel=True)) as outcomes:
            for result in outcomes:
                if keep and not results and count > 20:
                    limits.check_models(count, len(cloudpickle.dumps(result)))
                results.append(result)
        self.n_fits += count
        return results

    def each(
        self, job: Callable[[int], T], count: int, name: Callable[[int], str], parallel: bool
    ) -> Generator[T]:
        """Yield job(0), job(1), ... A job that fails is an error that carries its name."""
        self.expect(count)
        if parallel and count > 1 and joblib.effective_n_jobs(self.n_jobs) > 1:
            outcomes = _on_workers(job, count, name, self.n_jobs)
        else:
            outcomes = (_attempt(job, number) for number in range(count))
        with closing(outcomes):
            for number, (result, error, caught) in enumerate(outcomes):
                if error is not None:
                    cause = f"{type(error).__name__}: " * (not isinstance(error, ConformalError))
                    raise ConformalError(f"{name(number)} failed. {cause}{error}") from error
                self._counts.update(caught.keys())
                self._examples = caught | self._examples
                self.advance()
                yield result


class _Outcome(NamedTuple):
    result: Any
    error: Exception | None
    warnings: dict[str, str]  # an example of each kind


def _attempt(job: Callable[[int], Any], number: int) -> _Outcome:
    with warnings.catch_warnings(record=True) as caught, redirect_stdout(io.StringIO()):
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", DeprecationWarning)  # meant for the libraries' authors
        try:
            result = job(number)
        except Exception as error:
            return _Outcome(None, error, {})
    texts = [f"{w.category.__name__}: {' '.join(str(w.message).split())}" for w in caught]
    return _Outcome(result, None, {re.sub(r"[-+.\de]*\d", "#", text): text for text in texts})


def _attempt_packed(packed: np.ndarray, number: int) -> _Outcome:
    return _attempt(cloudpickle.loads(packed.data), number)


def _on_workers(
    job: Callable[[int], Any], count: int, name: Callable[[int], str], n_jobs: int | None
) -> Generator[_Outcome]:
    # As one array the data travels once: joblib memory-maps it, and Dask scatters it.
    packed = np.frombuffer(cloudpickle.dumps(job), dtype=np.uint8)
    tasks = (joblib.delayed(_attempt_packed)(packed, number) for number in range(count))
    done = 0
    # Threads can leave each other's warning filters and stdout in place, so restore both.
    with warnings.catch_warnings(), redirect_stdout(io.StringIO()):
        warnings.filterwarnings("ignore", module="joblib")  # about tasks cancelled on an error
        parallel = joblib.Parallel(n_jobs=n_jobs, return_as="generator", max_nbytes="32K")
        try:
            with closing(parallel(tasks)) as outcomes:
                for outcome in outcomes:
                    yield outcome
                    done += 1
        except Exception as error:
            raise ConformalError(
                f"{name(done)} failed, or one running beside it did: its worker died or could "
                f"not answer ({type(error).__name__}). If memory ran out, lower n_jobs; "
                "n_jobs=1 shows the model's own error."
            ) from error
