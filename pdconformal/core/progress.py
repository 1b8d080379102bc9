"""The progress bar of one call."""

from __future__ import annotations

import time
from typing import Any

QUIET_SECONDS = 2.0


class Progress:
    """Counts steps. `show` is True, False, or None for a bar that appears after two seconds."""

    def __init__(self, show: bool | None) -> None:
        self.show, self.started = show, time.monotonic()
        self.done = self.total = 0
        self.bar: Any = None

    def expect(self, steps: int) -> None:
        self.total += steps

    def advance(self) -> None:
        """Count one step that was expected, and show the bar once it is due."""
        self.done += 1
        if self.bar is not None:
            self.bar.total = self.total
            self.bar.update()
        elif self.show or (self.show is None and self.done < self.total and self._is_slow()):
            from tqdm.auto import tqdm

            self.bar = tqdm(
                desc="pdconformal", total=self.total, initial=self.done, unit="step", leave=False
            )

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()

    def _is_slow(self) -> bool:
        return time.monotonic() - self.started > QUIET_SECONDS
