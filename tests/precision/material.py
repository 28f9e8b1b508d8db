"""Real crops, and real networks as ONNX Runtime's own tools calibrate and quantise them."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from tests.models.cache import CACHE, make_folder
from tests.models.layout import Array
from tests.models.samples import IMAGENET, picture, planes
from tests.models.tasks import folder

from .quantized import add_qdq, add_samples, as_samples

# No picture is in both lists.
CALIBRATED_ON = ("motorcycle_right.png", "ihc.png", "camera.png", "brick.png", "retina.jpg")
JUDGED_ON = ("chelsea.png", "coffee.png", "astronaut.png", "rocket.jpg", "coins.png")
CALIBRATION_CROPS = 20
DETR_SIZE = (480, 640)


def crops(names: Sequence[str], count: int, shape: tuple[int, int] = (224, 224)) -> Array:
    """Cut seeded squares out of the pictures in turn, as ImageNet inputs."""
    random, pictures = np.random.default_rng(0), [picture(name) for name in names]
    cut = []
    for index in range(count):
        image = pictures[index % len(pictures)]
        side = int(min(image.size) * random.uniform(0.5, 1))
        left, top = (int(random.integers(size - side + 1)) for size in image.size)
        cut.append(planes(image.crop((left, top, left + side, top + side)), shape, IMAGENET))
    return np.stack(cut)


def resnet50() -> Path:
    """Return a folder with the model for any batch, its samples, its tables, and `qdq/`."""

    def fill(to: Path) -> None:
        model = onnx.load(folder("resnet50") / "model.onnx")
        for port in (*model.graph.input, *model.graph.output):
            port.type.tensor_type.shape.dim[0].dim_param = "batch"
        del model.graph.value_info[:]
        onnx.save(model, to / "model.onnx")
        images = crops(CALIBRATED_ON, CALIBRATION_CROPS)
        add_samples(to, images)

        augmented = to / "augmented.onnx"
        calibrator = quantization.create_calibrator(
            to / "model.onnx", augmented_model_path=augmented
        )
        calibrator.collect_data(as_samples(images))
        quantization.write_calibration_table(calibrator.compute_data(), to)
        augmented.unlink()

        add_qdq(to, images, crops(JUDGED_ON, 1))
        shutil.copytree(to / "qdq/test_data_set_0", to / "test_data_set_0")

    return make_folder(CACHE / "precision/resnet50", fill)


def detr() -> Path:
    """Return a folder with the model and its samples."""

    def fill(to: Path) -> None:
        (to / "model.onnx").symlink_to(folder("detr") / "model.onnx")
        (to / "samples").mkdir()
        for index, image in enumerate(crops(CALIBRATED_ON, 10, DETR_SIZE)):
            np.save(to / f"samples/{index}.npy", image[None])

    return make_folder(CACHE / "precision/detr", fill)


def minilm_q8() -> Path:
    """Return the folder of the published, dynamically quantised MiniLM."""
    return folder("minilm_q8")
