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

# A chart that differs in more than its data is built again, so change something that is not seen.
REDRAW = """
show = explorer.chart.show
explorer.chart.show = lambda chart: show(chart | {"usermeta": {"alpha": explorer.alpha.value}})
"""

# From the key press to the first frame after the chart has changed.
STEP = """async (output, key) => {
    const chart = output.querySelector(".pdconformal-chart");
    const changed = new Promise(done => new MutationObserver((_, observer) => {
        observer.disconnect();
        done();
    }).observe(chart, { attributeFilter: ["data-drawn"] }));
    const start = performance.now();
    const press = new KeyboardEvent("keydown", { key, bubbles: true });
    output.querySelector(".noUi-handle").dispatchEvent(press);
    await changed;
    await new Promise(done => requestAnimationFrame(() => setTimeout(done)));
    return performance.now() - start;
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
    cells = [DATA.format(n=500) + 'explorer = df.conformal.explore("y ~ x + g")\nexplorer', REDRAW]
    with tempfile.TemporaryDirectory() as home, lab.notebook(Path(home), cells) as book:
        output = book.run(0)
        output.locator(".pdconformal-chart[data-drawn]").wait_for()
        found = {"slider step": step_times(output)}
        book.run(1)
        output.scroll_into_view_if_needed()
        found["redrawing"] = step_times(output)
    for name, times in found.items():
        middle = statistics.median(times)
        print(f"{name:>14}: median {middle:.0f} ms ({min(times):.0f} to {max(times):.0f})")
    step, redraw = map(statistics.median, found.values())
    print(f"A step for 500 rows is {redraw / step:.1f} times as fast as redrawing.")


if __name__ == "__main__":
    main()
