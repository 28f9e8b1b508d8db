"""What the Python package has that ONNX Runtime's lacks, and its values on the stand-in GPU."""

import ctypes
import fcntl
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import pumice
import pumice.errors
import pytest

from .graphs import parse

CHECKOUT = Path(__file__).parents[2]
DEMO = CHECKOUT / "tests/demo/model.onnx"
STAR, SCORES = (
    onnx.numpy_helper.to_array(onnx.load_tensor(str(DEMO.parent / f"test_data_set_0/{name}_0.pb")))
    for name in ("input", "output")
)
INPUT = onnx.load(DEMO).graph.input[0].name


def open_with(model: Path | bytes, **settings: object) -> pumice.InferenceSession:
    options = pumice.SessionOptions()
    for key, value in {"device": "cpu", "threads": 1, **settings}.items():
        options.set_option(key, value)
    return pumice.InferenceSession(model, options)


def test_the_predicted_peak_is_the_least_limit() -> None:
    model = parse("(float[N, 64] x) => (float[N, N] y) { t = Transpose(x) y = MatMul(x, t) }")
    file, x = model.SerializeToString(), np.ones((512, 64), np.float32)
    peak = open_with(file).predict_peak({"x": x.shape})
    assert peak is not None
    session = open_with(file, mem_limit=peak)
    assert (session.run(None, {"x": x})[0] == 64).all()
    with pytest.raises(pumice.errors.Fail, match="limit"):
        open_with(file, mem_limit=peak // 2).reserve({"x": x.shape})


def test_reserved_memory_outlasts_a_shrink() -> None:
    session = open_with(DEMO)
    idle = session.memory_use().held
    session.reserve()
    session.shrink()
    assert session.memory_use().held > idle


def test_a_compiled_model_gives_the_same(tmp_path: Path) -> None:
    pumice.compile_model(DEMO, tmp_path / "demo.pumice", options={"device": "cpu"})
    (scores,) = open_with(tmp_path / "demo.pumice").run(None, {INPUT: STAR})
    np.testing.assert_allclose(scores, SCORES, atol=1e-5)


def test_a_calibration_table_makes_int8_work(tmp_path: Path) -> None:
    table = tmp_path / "table.json"
    samples = ({INPUT: STAR * scale} for scale in (np.float32(0.5), np.float32(1)))
    ranges = pumice.calibrate(DEMO, samples, table, "min-max", options={"device": "cpu"})
    assert ranges[INPUT] == pytest.approx(np.abs(STAR).max())
    session = open_with(DEMO, int8_enable=1, migraphx_int8_calibration_table_name=table)
    assert session.run(None, {INPUT: STAR})[0].argmax() == SCORES.argmax()


def test_a_camera_frame_is_cropped_and_scaled_in_the_graph() -> None:
    picture = np.round(STAR[0].transpose(1, 2, 0) * 255).astype(np.uint8)
    rows, columns, _ = picture.shape
    frame = np.pad(picture[..., ::-1], [(3, 5), (7, 1), (0, 0)], constant_values=200)
    crop = np.array([7, 3, columns, rows], np.int32)
    session = open_with(DEMO, frame_format="bgr")
    (scores,) = session.run(None, {INPUT: frame, f"{INPUT}.crop": crop})
    planes = picture.transpose(2, 0, 1)[None] / np.float32(255)
    np.testing.assert_allclose(scores, open_with(DEMO).run(None, {INPUT: planes})[0], atol=1e-5)


def test_a_forked_child_runs_what_its_parent_loaded(tmp_path: Path) -> None:
    for name in ("kept", "replaced"):
        onnx.save(parse("(float[N] x) => (float[N] y) { y = Neg(x) }"), tmp_path / name)
    script = """
        import multiprocessing, os, pathlib, numpy as np, pumice
        kept, replaced = pathlib.Path("kept"), pathlib.Path("replaced")
        sessions = [pumice.InferenceSession(it) for it in (kept, kept.read_bytes(), replaced)]
        replaced.write_bytes(b"another model")
        os.chdir("/")

        def negate(at):
            try:
                return sessions[at].run(None, {"x": np.float32([2])})[0].item()
            except pumice.errors.EPFail as why:
                return "changed" in str(why)

        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(*pool.map(negate, range(3)), negate(2))
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert printed.split() == ["-2.0", "-2.0", "True", "-2.0"]


def test_values_stay_on_the_gpu_between_runs(tmp_path: Path) -> None:
    onnx.save(parse("(float[N] x) => (float[N] y) { y = Add(x, x) }"), tmp_path / "double.onnx")
    script = """
        import numpy as np, pumice
        session = pumice.InferenceSession("double.onnx", providers=["ROCMExecutionProvider"])
        value = pumice.OrtValue.ortvalue_from_numpy(np.float32([1, -2]), "cuda", 0)
        for _ in range(3):
            binding = session.io_binding()
            binding.bind_ortvalue_input("x", value)
            binding.bind_output("y", "cuda")
            session.run_with_iobinding(binding)
            (value,) = binding.get_outputs()
        print(session.get_device_name(), value.device_name(), *value.numpy())
    """
    variables = {**os.environ, "ROCM_PATH": str(CHECKOUT / ".cache/stand-in")}
    command = [sys.executable, "-c", textwrap.dedent(script)]
    printed = subprocess.check_output(command, cwd=tmp_path, env=variables, text=True)
    assert printed.split() == ["rocm:0", "cuda", "8.0", "-16.0"]


def test_the_stubs_describe_the_extension_module(tmp_path: Path) -> None:
    subprocess.run(
        [sys.executable, "-m", "mypy.stubtest", "pumice._native"], cwd=tmp_path, check=True
    )


def test_an_imported_frame_gives_what_its_copy_does() -> None:
    session = open_with(DEMO, frame_format="yuyv_bt601", frame_letterbox=114)
    rows = np.random.default_rng(0).integers(256, size=(48, 100, 2), dtype=np.uint8)
    # Conda's Python has neither `os.memfd_create` nor these names.
    allow_sealing, add_seals, seal_shrink = 2, 1033, 2
    fd = ctypes.CDLL(None).memfd_create(b"frame", allow_sealing)
    os.write(fd, bytes(64) + rows.tobytes())
    fcntl.fcntl(fd, add_seals, seal_shrink)
    planes = [pumice.Plane(fd, offset=64, pitch=200)]
    with pytest.raises(pumice.errors.Error, match="AMD's GFX9 tiling"):
        session.import_frame("YUYV", (96, 48), planes, modifier=0x0200000000000901)
    frame = session.import_frame("YUYV", (96, 48), planes)
    os.close(fd)

    with frame.read() as feed:
        np.testing.assert_equal(session.run(None, feed), session.run(None, {INPUT: rows[:, :96]}))
    crop = (10, 8, 16, 32)
    with frame.read(crop) as feed:
        copied = session.run(None, {INPUT: rows, f"{INPUT}.crop": np.array(crop, np.int32)})
        np.testing.assert_equal(session.run(None, feed), copied)
    assert session.map_to_frame([[16, 0, 32, 64]], crop).tolist() == [[10, 8, 18, 40]]


def test_a_limit_on_the_error_holds(tmp_path: Path) -> None:
    samples = [{INPUT: STAR}, {INPUT: 1 - STAR}]
    pumice.calibrate(DEMO, samples, tmp_path / "table", max_error=1e-5)
    table = {"migraphx_int8_calibration_table_name": tmp_path / "table"}
    (found,) = open_with(DEMO, device="portable", int8_enable=1, **table).run(None, samples[0])
    assert np.linalg.norm(found - SCORES) <= 2e-5 * np.linalg.norm(SCORES)


def test_calibrating_needs_samples_by_name(tmp_path: Path) -> None:
    with pytest.raises(pumice.errors.InvalidArgument, match="no samples"):
        pumice.calibrate(DEMO, [], tmp_path / "table")
    with pytest.raises(TypeError, match="inputs by name"):
        pumice.calibrate(DEMO, [STAR], tmp_path / "table")  # type: ignore[list-item]


def test_no_tool_writes_over_its_model(tmp_path: Path) -> None:
    # Only a model that is compiled may be compiled in its place, whatever it is called.
    model = tmp_path / "model.pumice"
    model.write_bytes(Path(DEMO).read_bytes())
    with pytest.raises(pumice.errors.InvalidArgument, match="would replace the model"):
        pumice.calibrate(model, [{INPUT: STAR}], str(model))
    with pytest.raises(pumice.errors.InvalidArgument, match="would replace the model"):
        pumice.compile_model(model, model)
    assert model.read_bytes() == Path(DEMO).read_bytes()
