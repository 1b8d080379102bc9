"""How quickly things appear in a notebook: python -m tests.benchmarks.displays"""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.browser import lab

STEPS = 20

DATA = """
import numpy as np, pandas as pd, pdconformal as pc
rng = np.random.default_rng(0)
df = pd.DataFrame({{"x": rng.uniform(0, 10, {n}), "g": rng.choice(["a", "b", "c"], {n})}})
df["y"] = df["x"] + 3 * (df["g"] == "b") + rng.normal(size={n})
"""

FIRST_DISPLAY = """
import time
r = df.conformal.jackknife_plus("y ~ x + g")
for _ in range(2):
    start = time.perf_counter()
    r._repr_html_(), repr(r)  # Jupyter asks for both
    print(time.perf_counter() - start)
"""

# A chart that differs in more than its bounds is built again, so change something that is not seen.
REDRAW = """
show = explorer.chart.show
explorer.chart.show = lambda chart: show(chart | {"usermeta": {"at": explorer.alpha.value}})
"""

# From the key press to the first frame after the chart has changed, and after the words have.
STEP = """async (output, key) => {
    const start = performance.now();
    const painted = (selector, options) => new Promise(done => new MutationObserver((_, self) => {
        self.disconnect();
        requestAnimationFrame(() => setTimeout(() => done(performance.now() - start)));
    }).observe([...output.querySelectorAll(selector)].pop(), options));
    const times = [
        painted(".pdconformal-chart", { attributeFilter: ["data-drawn"] }),
        painted(".widget-html-content:not(:empty)", { childList: true }),
    ];
    const press = new KeyboardEvent("keydown", { key, bubbles: true });
    output.querySelector(".noUi-handle").dispatchEvent(press);
    return Promise.all(times);
}"""


def first_display(n):
    script = DATA.format(n=n) + FIRST_DISPLAY
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    return map(float, done.stdout.split())


def step_times(output):
    times = []
    for k in range(STEPS + 4):
        output.page.wait_for_timeout(200)
        times.append(output.evaluate(STEP, "ArrowRight" if k < STEPS / 2 + 2 else "ArrowLeft"))
    return times[4:]  # the first few warm the browser up


def main():
    for n in (500, 1_000_000):
        first, second = first_display(n)
        print(f"{n:>9,} rows: first display {first:.2f} s in a new process, then {second:.2f} s")
    if reason := lab.lacking():
        sys.exit(f"The slider cannot be timed: {reason}.")
    start = DATA.format(n=500) + 'explorer = df.conformal.explore("y ~ x + g")\nexplorer'
    with (
        tempfile.TemporaryDirectory() as home,
        lab.notebook(Path(home), [start, REDRAW]) as book,
    ):
        output, medians = book.run(0), []
        output.locator(".pdconformal-chart[data-drawn]").wait_for()
        for k, name in enumerate(["slider step", "redrawing"]):
            if k:
                book.run(k)
                output.scroll_into_view_if_needed()
            chart, words = zip(*step_times(output), strict=True)
            medians.append(statistics.median(chart))
            print(
                f"{name:>19}: chart {medians[-1]:.0f} ms ({min(chart):.0f} to {max(chart):.0f}), "
                f"words {statistics.median(words):.0f} ms"
            )
    print(f"A step for 500 rows is {medians[-1] / medians[0]:.1f} times as fast as redrawing.")


if __name__ == "__main__":
    main()
