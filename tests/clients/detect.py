"""Hold the C++ detector's boxes on a video against ONNX Runtime's on OpenCV's letterbox."""

import subprocess
import sys
import tempfile
from pathlib import Path

import av
import cv2
import numpy as np
import onnxruntime

from tests.models.layout import Array
from tests.models.samples import picture

SIDE = 320


def reference(model: str, frame: Array) -> Array:
    """Give a row of class, score and corners for each box of an RGB frame."""
    rows, columns = frame.shape[:2]
    across, down = (round(side * SIDE / max(rows, columns)) for side in (columns, rows))
    left, top = (SIDE - across) // 2, (SIDE - down) // 2
    image = np.full((SIDE, SIDE, 3), 114, np.float32)
    image[top : top + down, left : left + across] = cv2.resize(frame, (across, down))
    session = onnxruntime.InferenceSession(model)
    boxes, scores, classes, _ = session.run(None, {"images": image.transpose(2, 0, 1)[None] / 255})
    corners = (boxes.reshape(-1, 2, 2) - (left, top)) * (columns / across, rows / down)
    return np.column_stack([classes, scores, corners.clip(0, (columns, rows)).reshape(-1, 4)])


def main(program: str, model: str) -> None:
    """Check a video in each sampling, with sides that are odd."""
    for pixels, size in (("yuv420p", (451, 300)), ("yuv422p", (300, 401))):
        # In grey, so that nothing depends on how chroma is interpolated.
        grey = np.asarray(picture("chelsea.png").resize(size).convert("L"))
        with tempfile.TemporaryDirectory() as folder:
            video = Path(folder, "video.y4m")
            with av.open(video, "w") as file:
                stream = file.add_stream("wrapped_avframe", pix_fmt=pixels)
                stream.width, stream.height = size
                frame = av.VideoFrame.from_ndarray(grey, "gray").reformat(
                    format=pixels, src_color_range="JPEG", dst_color_range="MPEG"
                )
                file.mux(stream.encode(frame) + stream.encode(frame))
            printed = subprocess.check_output([program, model, video, "device=cpu"], text=True)
            video.write_bytes(video.read_bytes()[:-1])
            cut = subprocess.run([program, model, video], capture_output=True, text=True)
            assert cut.returncode == 1 and "cut short" in cut.stderr, cut

        plane = frame.planes[0]
        luma = np.frombuffer(plane, np.uint8).reshape(-1, plane.line_size)[: size[1], : size[0]]
        levels = ((luma.astype(np.float32) - 16) * 255 / 219).clip(0, 255)
        expected = reference(model, np.dstack([levels] * 3))
        found = np.loadtxt(printed.splitlines(), ndmin=2)
        assert len(expected) > 0
        for number in range(2):
            boxes = found[found[:, 0] == number, 1:]
            np.testing.assert_allclose(boxes[:, :2], expected[:, :2], atol=0.002)
            np.testing.assert_allclose(boxes[:, 2:], expected[:, 2:], atol=0.1)
        print(f"ok  {len(expected)} boxes in each frame of {pixels}")


if __name__ == "__main__":
    main(*sys.argv[1:])
