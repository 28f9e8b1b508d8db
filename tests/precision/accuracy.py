"""Hold each precision against f32 on the CPU, on real inputs. A figure under its bar fails."""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnxruntime

from tests.bench import library
from tests.models import tasks
from tests.models.command import Command, add_arguments, table_option
from tests.models.layout import Array, Tensors, read_tensors
from tests.models.published import MINILM
from tests.models.samples import bert_inputs
from tests.models.sources import tokenizer

from . import material

COUNT = 200
# For a model that is quantised already.
AS_IT_IS = "int8_enable=0"

# For each float format, the least share of ResNet-50's top classes and MiniLM's least cosine.
TOP_CLASSES = {"fp16": 0.99, "bf16": 0.92, "fp8": 0.6}
COSINES = {"fp16": 0.999, "bf16": 0.999, "fp8": 0.99}

# What was measured, its value, and the least that it may be.
Figure = tuple[str, float, float]


@dataclass
class Pumice:
    """The command that is judged, and the float formats to judge."""

    binary: Path
    device: str
    floats: Sequence[str]

    def run(self, folder: Path, inputs: Tensors, *options: str) -> Tensors:
        """Return the outputs of a folder's model. With no option it is the reference."""
        return Command(self.binary, self.device if options else "cpu").run(folder, inputs, options)

    @contextmanager
    def int8(self, folder: Path, *flags: str) -> Iterator[tuple[str, Sequence[str]]]:
        """Calibrate a folder's model with `flags`. Give a name with its speed, and the options."""
        command = Command(self.binary, self.device)
        with tempfile.TemporaryDirectory() as scratch:
            table = Command(self.binary).calibrate(folder, Path(scratch, "table"), *flags)
            options = ("int8_enable=1", table)
            share = command.median_ms(folder, options) / command.median_ms(folder)
            yield " ".join(["int8", *flags, f"in {share:.2f} of f32's time"]), options


def classes(pumice: Pumice) -> Iterator[Figure]:
    """Count how often ResNet-50's top class is that of f32."""
    folder = material.resnet50()
    batches = np.split(material.crops(material.JUDGED_ON, COUNT), 10)

    def top(run: Callable[[Tensors], Array]) -> Array:
        return np.concatenate([run({"input": batch}).argmax(axis=1) for batch in batches])

    def ours(model: Path, *options: str) -> Array:
        return top(lambda inputs: pumice.run(model, inputs, *options)["logits"])

    expected = ours(folder)
    for name in pumice.floats:
        agreement = (ours(folder, f"{name}_enable=1") == expected).mean()
        yield f"resnet50 top class, {name}", agreement, TOP_CLASSES[name]

    # Without VNNI its quickest kernels saturate.
    settings = onnxruntime.SessionOptions()
    settings.add_session_config_entry("session.x64quantprecision", "1")
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    peer = onnxruntime.InferenceSession(folder / "qdq/model.onnx", settings)
    theirs = (top(lambda inputs: peer.run(None, inputs)[0]) == expected).mean()
    yield "resnet50 top class, ONNX Runtime's QDQ file in ONNX Runtime", theirs, 0
    with pumice.int8(folder) as (name, options):
        yield f"resnet50 top class, {name}", (ours(folder, *options) == expected).mean(), 0.9


def cosines(found: Array, expected: Array) -> Array:
    """Give the cosine between each pair of rows."""
    lengths = np.linalg.norm(found, axis=1) * np.linalg.norm(expected, axis=1)
    each: Array = (found * expected).sum(axis=1) / lengths
    return each


def tables(pumice: Pumice) -> Iterator[Figure]:
    """Run ResNet-50 from each table that ONNX Runtime wrote, and from its QDQ file."""
    folder, inputs = material.resnet50(), {"input": material.crops(material.JUDGED_ON, 5)}

    def centred(model: Path, *options: str) -> Array:
        logits = pumice.run(model, inputs, *options)["logits"]
        return np.asarray(logits - logits.mean(axis=1, keepdims=True))

    expected = centred(folder)
    for name in ("calibration.flatbuffers", "calibration.json", "calibration.cache"):
        found = centred(folder, "int8_enable=1", table_option(folder / name))
        yield f"resnet50 logits' mean cosine, {name}", cosines(found, expected).mean(), 0.9
    found = centred(folder / "qdq", AS_IT_IS)
    yield "resnet50 logits' mean cosine, QDQ file", cosines(found, expected).mean(), 0.9


def embeddings(pumice: Pumice) -> Iterator[Figure]:
    """Find MiniLM's worst cosine over sentences of Python's own reference manual."""
    prose = " ".join(" ".join(topics.values()).split()).split(". ")
    plain = [text for text in dict.fromkeys(prose) if text.replace(" ", "").isalpha()]
    sentences = [text for text in plain if 30 < len(text) < 140][:COUNT]
    tasks.expect(len(sentences), COUNT)
    tokenize = tokenizer(MINILM)
    inputs = bert_inputs([tokenize(text) for text in sentences])

    def embed(model: str, *options: str) -> Array:
        hidden = pumice.run(tasks.folder(model), inputs, *options)["last_hidden_state"]
        return np.asarray((hidden * inputs["attention_mask"][..., None]).sum(axis=1))

    expected = embed("minilm")
    for name in pumice.floats:
        worst = cosines(embed("minilm", f"{name}_enable=1"), expected).min()
        yield f"minilm least cosine, {name}", worst, COSINES[name]
    yield (
        "minilm least cosine, minilm_q8",
        cosines(embed("minilm_q8", AS_IT_IS), expected).min(),
        0.9,
    )


def text(pumice: Pumice) -> Iterator[Figure]:
    """See whether the OCR pair reads a page as it does in f32."""

    def reads(option: str) -> bool:
        try:
            tasks.read_page(lambda model, inputs: pumice.run(tasks.folder(model), inputs, option))
        except ValueError as error:
            print(f"{option}: {error}", file=sys.stderr)
            return False
        return True

    for name in pumice.floats:
        yield f"OCR reads the same text, {name}", reads(f"{name}_enable=1"), 1


def likely_boxes(logits: Array) -> Array:
    """Give a row of DETR's queries that have found something, and a row of their classes."""
    odds = np.exp(logits[0].astype(np.float64))
    return np.argwhere(odds[:, :-1] > 0.7 * odds.sum(axis=1, keepdims=True)).T


def boxes(pumice: Pumice) -> Iterator[Figure]:
    """Find the share of DETR's detections with the same class and box, to 1% of the picture."""
    folder = tasks.folder("detr")
    photos = [read_tensors(data_set, "input") for data_set in sorted(folder.glob("test_data_*"))]

    def detect(*options: str) -> dict[tuple[int, int, int], Array]:
        found = {}
        for photo, inputs in enumerate(photos):
            outputs = pumice.run(folder, inputs, *options)
            for query, label in likely_boxes(outputs["logits"]).T:
                found[photo, query, label] = outputs["pred_boxes"][0, query]
        return found

    expected = detect()
    for name in pumice.floats:
        found = detect(f"{name}_enable=1")
        same = sum(abs(found[key] - expected[key]).max() < 0.01 for key in found.keys() & expected)
        yield f"detr's {len(expected)} boxes, {name}", same / len(found | expected), 1


def detector(pumice: Pumice) -> Iterator[Figure]:
    """Find the share of DETR's detections that int8 makes too, in crops that it has not seen."""
    folder = material.detr()
    photos = material.crops(material.JUDGED_ON, COUNT, material.DETR_SIZE)

    def detect(device: str, *options: str) -> list[tuple[Array, Array]]:
        settings = dict(option.partition("=")[::2] for option in (f"device={device}", *options))
        runtime = library.Runtime(pumice.binary.with_name("libpumice.so").resolve(), settings)
        context, found = library.Context(runtime, runtime.open(folder / "model.onnx"), {}), []
        for photo in photos:
            context.bind({"pixel_values": photo[None]})
            logits, shapes = context.run()
            queries, labels = likely_boxes(logits)
            centres, sides = np.split(shapes[0, queries], 2, axis=1)
            found.append((labels, np.hstack([centres - sides / 2, centres + sides / 2])))
        return found

    expected = detect("cpu")
    for flags, least in (([], 0.9), (["--max-error=0.12"], 0.95)):
        with pumice.int8(folder, *flags) as (name, options):
            pairs = zip(expected, detect(pumice.device, *options), strict=True)
        kept = [
            ((found_labels == label) & (overlaps(box, found_boxes) > 0.5)).any()
            for (labels, boxes), (found_labels, found_boxes) in pairs
            for label, box in zip(labels, boxes, strict=True)
        ]
        yield f"detr's {len(kept)} boxes, {name}", float(np.mean(kept)), least


def overlaps(box: Array, others: Array) -> Array:
    """Give the intersection over the union of a box with each of some others, all as corners."""
    common = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])).clip(0)
    areas = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(axis=1)
    shares: Array = common.prod(axis=1) / (areas - common.prod(axis=1))
    return shares


CHECKS = {each.__name__: each for each in (classes, tables, embeddings, text, boxes, detector)}
# The detector takes minutes.
QUICK_CHECKS = [name for name in CHECKS if name != "detector"]


def main() -> int:
    """Print each figure, and return the exit status."""
    parser = argparse.ArgumentParser(prog="python -m tests.precision.accuracy", description=__doc__)
    floats = ["fp16", "bf16", "fp8"]
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=QUICK_CHECKS)
    parser.add_argument("--floats", nargs="*", choices=floats, default=floats)
    add_arguments(parser)
    arguments = parser.parse_args()
    pumice, failed = Pumice(arguments.pumice, arguments.device, arguments.floats), False
    for check in arguments.checks:
        for name, value, least in CHECKS[check](pumice):
            verdict = "ok" if value >= least else "FAILED"
            print(f"{verdict if least else '':8}{value:<10.6f}{name}", flush=True)
            failed |= verdict != "ok"
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
