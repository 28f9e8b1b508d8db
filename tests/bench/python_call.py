"""Time the Python package beside ONNX Runtime's: one call, classical models, and two threads.

Every session has one thread. Times are in microseconds. In the second table each Python thread does
the same work on its own session, so a slowdown of 1 is side by side, and 2 is one after the other.
"""

import argparse
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import lightgbm
import numpy as np
import onnx
import onnxmltools
import onnxruntime
import pumice
import skl2onnx
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from tests.python.compare import Feed, assert_same, open_session
from tests.python.graphs import parse

from . import console
from .timing import Timer, interleave

RUNTIMES = {"ours": pumice, "theirs": onnxruntime}
BATCH = 1000
Case = tuple[onnx.ModelProto, Feed]


def noise(*shape: int) -> Any:
    """Draw f32 from the normal distribution, the same for each shape."""
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def dense(rows: int, width: int) -> Case:
    """Make two layers of a perceptron."""
    model = parse(f"""(float[N, {width}] x) => (float[N, {width}] y) {{
        product = MatMul(x, w)
        hidden = Relu(product)
        y = MatMul(hidden, w)
    }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(noise(width, width) / width, "w"))
    return model, {"x": noise(rows, width)}


def tiny() -> dict[str, Case]:
    """Make models whose time is nearly all that of the call."""
    inputs, outputs = (", ".join(f"float[4] {side}{at}" for at in range(8)) for side in "xy")
    nodes = " ".join(f"y{at} = Neg(x{at})" for at in range(8))
    return {
        "relu": (parse("(float[4] x) => (float[4] y) { y = Relu(x) }"), {"x": noise(4)}),
        "relu_dynamic": (parse("(float[N] x) => (float[N] y) { y = Relu(x) }"), {"x": noise(4)}),
        "eight_inputs": (
            parse(f"({inputs}) => ({outputs}) {{ {nodes} }}"),
            {f"x{at}": noise(4) for at in range(8)},
        ),
        "perceptron": dense(1, 16),
    }


def classical() -> dict[str, Case]:
    """Train classifiers of three classes, and give each one row and `BATCH` rows."""
    rows = noise(2 * BATCH, 20)
    labels = np.digitize(rows @ noise(20) + rows[:, 0] * rows[:, 1], [-2, 2])
    words = np.random.default_rng(0).zipf(1.3, (2 * BATCH, 30)) % 5000
    documents = np.array([" ".join(f"Word{word}" for word in line) for line in words], object)

    forest = RandomForestClassifier(100, max_depth=10, random_state=0)
    boosted = lightgbm.LGBMClassifier(n_estimators=100, n_jobs=1, random_state=0, verbose=-1)
    reader = make_pipeline(TfidfVectorizer(ngram_range=(1, 2), min_df=2), LogisticRegression())
    for estimator, given in ((forest, rows), (boosted, rows), (reader, documents)):
        estimator.fit(given[BATCH:], labels[BATCH:])

    # Without the locale, ONNX Runtime needs en_US.UTF-8 to be installed.
    options = {TfidfVectorizer: {"locale": "C.UTF-8"}}
    types = [("X", FloatTensorType([None, rows.shape[1]]))]
    models = {
        "forest": (skl2onnx.to_onnx(forest, rows), rows),
        "lightgbm": (onnxmltools.convert_lightgbm(boosted, initial_types=types), rows),
        "tfidf": (skl2onnx.to_onnx(reader, documents, options=options), documents),
    }
    return {
        f"{name} x{size}": (model, {"X": given[:size]})
        for name, (model, given) in models.items()
        for size in (1, BATCH)
    }


def repeat(run: Callable[[], object], count: int) -> float:
    """Return the mean milliseconds of a call, since reading the clock for each would show."""
    start = time.perf_counter()
    for _ in range(count):
        run()
    return (time.perf_counter() - start) * 1000 / count


def together(runs: Sequence[Callable[[], object]], count: int) -> float:
    """Repeat each call on a thread of its own; return the milliseconds of one of each."""
    start = time.perf_counter()
    with ThreadPoolExecutor(len(runs)) as pool:
        list(pool.map(partial(repeat, count=count), runs))
    return (time.perf_counter() - start) * 1000 / count


def calls(case: Case) -> dict[str, Callable[[], object]]:
    """Open a session on each runtime, and check that they agree."""
    model, feed = case
    runs: dict[str, Callable[[], object]] = {
        who: partial(open_session(ort, model).run, None, feed) for who, ort in RUNTIMES.items()
    }
    assert_same(runs["ours"](), runs["theirs"](), tolerance=1e-5)
    return runs


def main() -> int:
    """Print the tables, and return the exit status."""
    parser = argparse.ArgumentParser(prog="python -m tests.bench.python_call", description=__doc__)
    console.add_timing_options(parser)
    arguments = parser.parse_args()
    # onnxmltools declares one label for any batch, and ONNX Runtime would warn in every run.
    onnxruntime.set_default_logger_severity(3)

    def microseconds(timers: dict[str, Timer]) -> dict[str, float]:
        times = interleave(timers, arguments.rounds, arguments.seconds)
        return {name: milliseconds * 1000 for name, milliseconds in times.items()}

    cases = tiny() | classical()
    table = console.Table("Model", "Pumice", "ONNX Runtime", "Ratio")
    for name, case in cases.items():
        cost = microseconds({who: partial(repeat, run) for who, run in calls(case).items()})
        table.row(name, cost["ours"], cost["theirs"], cost["ours"] / cost["theirs"])

    print()
    table = console.Table("Model", "One thread", "Two threads", "Slowdown", "ONNX Runtime's")
    for name, case in {"dense": dense(64, 512), "forest": cases[f"forest x{BATCH}"]}.items():
        both = [calls(case), calls(case)]
        timers: dict[str, Timer] = {
            f"{who} {threads}": partial(together, [runs[who] for runs in both[:threads]])
            for threads in (1, 2)
            for who in RUNTIMES
        }
        cost = microseconds(timers)
        slowdowns = (cost[f"{who} 2"] / cost[f"{who} 1"] for who in RUNTIMES)
        table.row(name, cost["ours 1"], cost["ours 2"], *slowdowns)
    return 0


if __name__ == "__main__":
    sys.exit(main())
