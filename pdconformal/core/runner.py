"""`FitRunner`: runs many fits, with workers, a progress bar, gathered warnings and named errors."""

from __future__ import annotations

import sys
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import cloudpickle
import joblib
import numpy as np

from pdconformal.core import limits
from pdconformal.core.capture import captured
from pdconformal.errors import ConformalError, counted, in_words, warn

T = TypeVar("T")
Namer = Callable[[int], str]  # what to call a numbered job in an error

_shared_bar: ContextVar[Progress | None] = ContextVar("shared_bar", default=None)


@contextmanager
def one_bar(progress: Progress) -> Iterator[None]:
    """Count the steps of every call that this thread makes on one bar, which they leave open."""
    token = _shared_bar.set(progress)
    try:
        yield
    finally:
        _shared_bar.reset(token)


class PredictionError(ConformalError):
    """A fitted model failed on some rows, and may yet predict the others."""


class Call:
    """The record of one call by the user. It has one bar, and each kind of warning once."""

    def __init__(self, progress: bool | None) -> None:
        self.n_fits = 0
        self.progress = _shared_bar.get() or Progress(progress)
        self.warning_counts: Counter[str] = Counter()
        self.warning_examples: dict[str, str] = {}


class FitRunner:
    """Runs numbered jobs for one fit or study. Each thread has its own `Call`."""

    def __init__(self, n_jobs: int | None = None, progress: bool | None = None) -> None:
        if n_jobs is not None and (not isinstance(n_jobs, int | np.integer) or n_jobs == 0):
            raise ConformalError(
                f"n_jobs={n_jobs!r} is not a number of workers. Use 2, say, or -1 for all cores."
            )
        if not isinstance(progress, bool | np.bool_ | None):
            raise ConformalError(f"progress={progress!r} must be True, False or None.")
        self.n_jobs, self.progress = n_jobs, progress
        self._calls: dict[int, Call] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return FitRunner, (self.n_jobs, self.progress)

    @contextmanager
    def call(self) -> Iterator[Call]:
        """The current call. The outermost use closes its bar and gives its warnings."""
        thread = threading.get_ident()
        if thread in self._calls:
            yield self._calls[thread]
            return
        call = self._calls[thread] = Call(self.progress)
        try:
            yield call
        finally:
            del self._calls[thread]
            if call.progress is not _shared_bar.get():
                call.progress.close()
        for kind, count in call.warning_counts.items():
            warn(f"{counted(count, 'fit')} gave this {call.warning_examples[kind]}")

    def fit(self, job: Callable[[int], T], count: int, name: Namer, keep: bool = True) -> list[T]:
        """Run `count` fits, on workers if there are any. `keep`: the results will be held."""
        results: list[T] = []
        with self.call() as call, closing(self.each(job, count, name)) as outcomes:
            for result in outcomes:
                if keep and not results and count > 20:
                    limits.check_models(count, len(cloudpickle.dumps(result)))
                results.append(result)
            call.n_fits += count
        return results

    def fit_once(self, job: Callable[[], T], name: str) -> T:
        return self.fit(lambda _: job(), 1, lambda _: name)[0]

    def each(self, job: Callable[[int], T], count: int, name: Namer) -> Generator[T]:
        """Yield job(0), job(1), ..., on workers if there are any. Use it within `call`."""
        if count > 1 and joblib.effective_n_jobs(self.n_jobs) > 1:
            outcomes = _on_workers(job, count, name, self.n_jobs)
        else:
            outcomes = (_attempt(job, number) for number in range(count))
        with self.call() as call, closing(outcomes):
            call.progress.expect(count)
            for number, (result, error, caught) in enumerate(outcomes):
                if error is not None:
                    raise ConformalError(f"{name(number)} failed. {in_words(error)}") from error
                call.warning_counts.update(caught.keys())
                call.warning_examples = caught | call.warning_examples
                call.progress.advance()
                yield result

    def predict(self, job: Callable[[int], T], count: int, name: Namer) -> list[T]:
        """Ask `count` fitted models, in this thread, leaving warnings and printing alone."""
        results = []
        for number in range(count):
            try:
                results.append(job(number))
            except Exception as error:
                raise PredictionError(f"{name(number)} failed. {in_words(error)}") from error
        return results

    def expect(self, steps: int) -> None:
        """Make room on the bar for the steps to come. Use it within `call`."""
        with self.call() as call:
            call.progress.expect(steps)

    def counted(self, steps: Sequence[T]) -> Iterator[T]:
        """Yield each of some steps, and move the bar when it is done. Use it within `call`."""
        with self.call() as call:
            progress = call.progress
        progress.expect(len(steps))
        for step in steps:
            yield step
            progress.advance()

    def count_solved_fits(self, count: int) -> None:
        """Count fits that a shortcut has made."""
        with self.call() as call:
            call.n_fits += count
            call.progress.advance(count)


class _Attempt(NamedTuple):
    result: Any
    error: Exception | None
    warnings: dict[str, str]  # an example of each kind


def _attempt(job: Callable[[int], Any], number: int) -> _Attempt:
    with captured() as caught:
        try:
            result = job(number)
        except Exception as error:
            return _Attempt(None, error, {})
    return _Attempt(result, None, {warning.kind: warning.text for warning in caught})


def _attempt_packed(packed: np.ndarray, number: int) -> _Attempt:
    return _attempt(cloudpickle.loads(packed.data), number)


def _in_parallel(tasks: Iterator[Any], n_jobs: int | None) -> Generator[_Attempt]:
    # The multiprocessing backend gives its results only when it has them all.
    streams = joblib.parallel.get_active_backend()[0].supports_return_generator
    form = "generator" if streams else "list"
    yield from joblib.Parallel(n_jobs=n_jobs, return_as=form, max_nbytes="32K")(tasks)


def _on_workers(
    job: Callable[[int], Any], count: int, name: Namer, n_jobs: int | None
) -> Generator[_Attempt]:
    # As one array the data travels once: joblib memory-maps it, and Dask scatters it.
    packed = np.frombuffer(cloudpickle.dumps(job), dtype=np.uint8)
    tasks = (joblib.delayed(_attempt_packed)(packed, number) for number in range(count))
    # Under joblib's threading backend, libraries leave each other's warning filters in place.
    filters = list(warnings.filters)
    outcomes = _in_parallel(tasks, n_jobs)
    done = 0
    try:
        for outcome in outcomes:
            yield outcome
            done += 1
    except Exception as error:
        raise ConformalError(
            f"{name(done)} failed, or one running beside it did: its worker died or could "
            f"not answer ({type(error).__name__}). If memory ran out, lower n_jobs; "
            "n_jobs=1 shows the model's own error."
        ) from error
    finally:
        with captured():  # joblib warns of the tasks that an error cancels
            outcomes.close()
        warnings.filters = filters


# The progress bar of one call: on stderr in a terminal, and as a passing line in a notebook.


QUIET_SECONDS = 2.0

_viewer: ContextVar[Callable[[str], None] | None] = ContextVar("viewer", default=None)


class Progress:
    """How far a call has got. `show` is True, False, or None for a bar after two seconds."""

    def __init__(self, show: bool | None) -> None:
        self.show, self.started = show, time.monotonic()
        self.done = self.total = 0
        self.repeats = 1  # how many times over the steps that are expected will come
        self.bar: Any = None

    def expect(self, steps: int) -> None:
        """Make room for this many more steps, unless there is room already."""
        self.total = max(self.total, self.done + steps)

    def advance(self, steps: int = 1) -> None:
        self.expect(steps)
        self.done += steps
        if self.bar is not None:
            self.bar.total = self.total * self.repeats
            self.bar.update(steps)
        elif self.show or (self.show is None and self._is_slow()):
            self.bar = _bar(self.done, self.total * self.repeats)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()

    def _is_slow(self) -> bool:
        return self.done < self.total and time.monotonic() - self.started > QUIET_SECONDS


@contextmanager
def progress_shown_by(viewer: Callable[[str], None]) -> Iterator[None]:
    """Give each state of this thread's bars to `viewer`, as text. A finished bar is ""."""
    token = _viewer.set(viewer)
    try:
        yield
    finally:
        _viewer.reset(token)


def _bar(done: int, total: int) -> Any:
    from tqdm import tqdm

    viewer = _viewer.get() or _notebook_line()
    place = {"file": _Line(viewer), "ncols": 80, "position": 0, "ascii": False} if viewer else {}
    return tqdm(desc="pdconformal", total=total, initial=done, unit="step", leave=False, **place)


class _Line:
    """The file that tqdm writes to. It redraws the whole line each time, and blanks it at last."""

    def __init__(self, viewer: Callable[[str], None]) -> None:
        self.viewer = viewer

    def write(self, text: str) -> None:
        if text.strip("\r"):
            self.viewer(text.strip())

    def flush(self) -> None:
        pass


def _notebook_line() -> Callable[[str], None] | None:
    """An output that is rewritten in place. tqdm's widget would be saved as a broken one."""
    ipython = sys.modules.get("IPython")
    if ipython is None or not hasattr(ipython.get_ipython(), "kernel"):
        return None
    handle = ipython.display.display({"text/plain": ""}, raw=True, display_id=True)
    return lambda text: handle.update({"text/plain": text}, raw=True)
