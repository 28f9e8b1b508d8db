"""Holds camera pre-processing against FFmpeg's colour conversion and OpenCV's scaling."""

import argparse
import itertools
import sys
import tempfile
from pathlib import Path

import av
import cv2
import numpy as np
import onnx
from numpy.typing import NDArray

from . import samples
from .command import Command, add_arguments
from .layout import Tensors

Image = NDArray[np.uint8]
Crop = tuple[int, int, int, int]

WIDTH, HEIGHT, GREY = 160, 128, 114
MEAN, STD = np.array(samples.IMAGENET)
CROPS: list[Crop] = [(0, 0, 600, 400), (171, 33, 97, 351), (310, 190, 51, 30)]
# In levels of 255. FFmpeg converts in 8-bit fixed point and truncates; a wrong matrix is off by 20.
TOLERANCES = {"rgb": 0.01, "bgr": 0.01} | {
    f"{layout}_{matrix}{span}": 3.0
    for layout in ("nv12", "yuyv")
    for matrix in ("bt601", "bt709")
    for span in ("", "_full")
}


def encode(photo: Image, form: str) -> tuple[Image, Image]:
    """Return a frame as a decoder would give it, and the RGB picture that it stands for."""
    if form in ("rgb", "bgr"):
        return (photo if form == "rgb" else photo[..., ::-1]), photo
    matrix = "itu709" if "709" in form else "itu601"
    span = "JPEG" if form.endswith("full") else "MPEG"
    is_yuyv = form.startswith("yuyv")
    planar = av.VideoFrame.from_ndarray(photo, "rgb24").reformat(
        format="yuv422p" if is_yuyv else "yuv420p", dst_colorspace=matrix, dst_color_range=span
    )
    picture = planar.reformat(
        format="rgb24", src_colorspace=matrix, src_color_range=span, interpolation="POINT"
    )
    if is_yuyv:
        packed = planar.reformat(format="yuyv422", src_color_range=span, dst_color_range=span)
        return packed.to_ndarray().astype(np.uint8), picture.to_ndarray().astype(np.uint8)
    rows, columns = photo.shape[:2]
    luma, chroma = np.split(planar.to_ndarray().astype(np.uint8), [rows])
    padded_rows, pitch = rows + 16, columns + 40
    frame = np.full((padded_rows * 3 // 2, pitch), 255, np.uint8)
    frame[:rows, :columns] = luma
    frame[padded_rows:][: rows // 2, :columns] = chroma.reshape(2, -1).T.reshape(-1, columns)
    return frame, picture.to_ndarray().astype(np.uint8)


def expected(picture: Image, crop: Crop, letterbox: bool) -> NDArray[np.float32]:
    """Crop and scale `picture` with OpenCV."""
    left, top, width, height = crop
    scale = min(WIDTH / width, HEIGHT / height)
    across, down = (round(width * scale), round(height * scale)) if letterbox else (WIDTH, HEIGHT)
    part = picture[top : top + height, left : left + width].astype(np.float32)
    result = np.full((HEIGHT, WIDTH, 3), GREY, np.float32)
    result[(HEIGHT - down) // 2 :, (WIDTH - across) // 2 :][:down, :across] = cv2.resize(
        part, (across, down), interpolation=cv2.INTER_LINEAR
    )
    return result


def write_identity_model(path: Path) -> None:
    """Write a model that returns the image that it is given."""
    image, seen = (
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 3, HEIGHT, WIDTH])
        for name in ("image", "seen")
    )
    node = onnx.helper.make_node("Identity", ["image"], ["seen"])
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph([node], "g", [image], [seen])), path)


def main() -> int:
    """Check every format, and return the exit status."""
    parser = argparse.ArgumentParser(prog="python -m tests.models.frames", description=__doc__)
    add_arguments(parser)
    arguments = parser.parse_args()
    pumice = Command(arguments.pumice, arguments.device)
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        write_identity_model(Path(folder, "model.onnx"))
        for form, tolerance in TOLERANCES.items():
            frame, picture = encode(np.asarray(samples.picture("coffee.png")), form)
            worst = 0.0
            for crop, letterbox in itertools.product(CROPS, (False, True)):
                inputs: Tensors = {"image": frame, "image.crop": np.array(crop, np.int32)}
                options = [
                    f"frame_format={form}",
                    f"frame_letterbox={GREY if letterbox else 'off'}",
                    "frame_model_order=bgr",
                    f"frame_mean={','.join(map(str, MEAN))}",
                    f"frame_std={','.join(map(str, STD))}",
                ]
                seen = pumice.run(Path(folder), inputs, options)["seen"]
                levels = (seen[0].transpose(1, 2, 0) * STD + MEAN) * 255
                errors = np.abs(levels[..., ::-1] - expected(picture, crop, letterbox))
                worst = float(np.max(errors, initial=worst))
            agrees = worst <= tolerance
            failures += not agrees
            print(f"{'ok' if agrees else 'WRONG':5} {form:16} off by at most {worst:.3f} of 255")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
