"""The Python API as applications use it.

A test that takes `ort` runs on both modules, so ONNX Runtime confirms what it expects of Pumice.
"""

import gc
import json
import logging
import os
import queue
import subprocess
import sys
import textwrap
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pumice
import pumice.errors
import pytest

from .compare import assert_same, errors_of, open_session
from .graphs import f32, i64, parse, text

CPU = "CPUExecutionProvider"
PATIENCE = 60
X = f32([[1, -2], [-3, 4], [5, 6]])
SIGNS = parse("(float[N, 2] x) => (float[N, 2] neg, float[N, 2] abs) { neg = Neg(x) abs = Abs(x) }")
BYTES = SIGNS.SerializeToString()
LOOP = parse("""(int64 trips, float[256, 256] x) => (float[256, 256] slow, float[256, 256] quick) {
    quick = Neg(x)
    slow = Loop(trips, "", x) <
        body = trip (int64 at, bool go, float[256, 256] old) => (bool on, float[256, 256] new) {
            on = Identity(go)
            new = MatMul(old, x)
        }
    >
}""")
EYE = np.eye(256, dtype=np.float32)
SHORT = {"trips": i64(2), "x": EYE}
# This takes many minutes.
ENDLESS = {"trips": i64(3_000_000), "x": EYE}


@pytest.fixture(params=[onnxruntime, pumice], ids=["onnxruntime", "pumice"])
def ort(request: pytest.FixtureRequest) -> Any:
    """Give each module in turn."""
    return request.param


@pytest.fixture
def session(ort: Any) -> Any:
    """Open `SIGNS`."""
    return open_session(ort, SIGNS)


def assert_signs(outputs: Any, x: Any = X) -> None:
    """Check the outputs of `SIGNS`."""
    assert_same(outputs, [-x, abs(x)])


def echo(ort: Any, declared: str, value: Any) -> Any:
    """Pass a value through a model whose input and output have the `declared` type."""
    model = parse(f"({declared} x) => ({declared} y) {{ y = Identity(x) }}")
    (output,) = open_session(ort, model).run(None, {"x": value})
    return output


def described(arguments: Any) -> list[tuple[str, str, list[Any]]]:
    """List what `NodeArg`s hold."""
    return [(argument.name, argument.type, argument.shape) for argument in arguments]


def python(script: str, model: onnx.ModelProto, folder: Path, **environment: str) -> str:
    """Run a script in a new process, beside `model.onnx`, and return what it prints."""
    onnx.save(model, folder / "model.onnx")
    source = "import numpy as np\nimport pumice\n" + textwrap.dedent(script)
    ended = subprocess.run(
        [sys.executable, "-c", source],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


# The module


def test_the_version_starts_with_onnx_runtimes(ort: Any) -> None:
    assert ort.__version__.split(".")[:2] == ["1", "32"]


def test_the_cpu_is_the_last_provider_and_the_device_follows_the_providers(ort: Any) -> None:
    providers = ort.get_available_providers()
    assert providers[-1] == CPU
    assert ort.get_device()[:3] == ("GPU" if "ROCMExecutionProvider" in providers else "CPU")


@pytest.mark.parametrize("name", ["GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"])
def test_an_enum_has_onnx_runtimes_names_and_numbers(name: str) -> None:
    ours = getattr(pumice, name)
    for key, theirs in getattr(onnxruntime, name).__members__.items():
        member = getattr(ours, key)
        assert (member.name, member.value, int(member)) == (key, theirs.value, theirs.value)
        assert ours(theirs.value) == member


def test_each_exception_of_onnx_runtime_has_a_namesake() -> None:
    def names(module: Any) -> set[str]:
        classes = {name: item for name, item in vars(module).items() if isinstance(item, type)}
        return {name for name, item in classes.items() if issubclass(item, Exception)}

    assert names(errors_of(onnxruntime)) - names(pumice.errors) == set()


def test_the_default_severity_is_from_0_to_4(ort: Any) -> None:
    ort.set_default_logger_severity(4)
    ort.set_default_logger_severity(2)
    with pytest.raises(RuntimeError, match="everity"):
        ort.set_default_logger_severity(5)


# Options

SESSION_OPTIONS = {
    "enable_cpu_mem_arena": False,
    "enable_mem_pattern": False,
    "enable_mem_reuse": False,
    "inter_op_num_threads": 2,
    "intra_op_num_threads": 2,
    "log_severity_level": 3,
    "log_verbosity_level": 1,
    "logid": "détecteur",
    "profile_file_prefix": "trace",
    "use_deterministic_compute": True,
}
RUN_OPTIONS = {
    "log_severity_level": 3,
    "log_verbosity_level": 1,
    "logid": "frame",
    "only_execute_path_to_fetches": True,
}


def test_options_have_onnx_runtimes_defaults() -> None:
    others = ["enable_profiling", "optimized_model_filepath", "use_per_session_threads"]
    ours, theirs = pumice.SessionOptions(), onnxruntime.SessionOptions()
    for name in [*SESSION_OPTIONS, *others]:
        assert_same(getattr(ours, name), getattr(theirs, name))
    for name in ("graph_optimization_level", "execution_mode", "execution_order"):
        assert getattr(ours, name).name == getattr(theirs, name).name
    for name in [*RUN_OPTIONS, "terminate"]:
        assert_same(getattr(pumice.RunOptions(), name), getattr(onnxruntime.RunOptions(), name))


def test_a_session_runs_with_and_reports_the_options_it_was_given(ort: Any) -> None:
    given = SESSION_OPTIONS | {"execution_mode": ort.ExecutionMode.ORT_PARALLEL}
    given["graph_optimization_level"] = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = open_session(ort, SIGNS, **given)
    assert {name: getattr(session.get_session_options(), name) for name in given} == given
    assert_signs(session.run(None, {"x": X}))


def test_a_run_takes_options_which_keep_their_values(ort: Any, session: Any) -> None:
    options = ort.RunOptions()
    for name, value in RUN_OPTIONS.items():
        setattr(options, name, value)
    options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    assert_signs(session.run(output_names=None, input_feed={"x": X}, run_options=options))
    assert {name: getattr(options, name) for name in RUN_OPTIONS} == RUN_OPTIONS
    assert options.get_run_config_entry("memory.enable_memory_arena_shrinkage") == "cpu:0"


@pytest.mark.parametrize("threads", [-1, 0, 3])
def test_any_number_of_threads_is_taken(ort: Any, threads: int) -> None:
    assert_signs(open_session(ort, SIGNS, intra_op_num_threads=threads).run(None, {"x": X}))


def test_a_configuration_entry_keeps_its_last_value_and_need_not_be_known(ort: Any) -> None:
    options = ort.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "1")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("application.own", "x")
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    with pytest.raises(RuntimeError, match="absent"):
        options.get_session_config_entry("absent")
    assert_signs(ort.InferenceSession(BYTES, options).run(None, {"x": X}))


def test_options_refuse_a_misspelt_name_and_a_wrong_type(ort: Any) -> None:
    with pytest.raises(AttributeError):
        ort.SessionOptions().intra_op_threads = 1
    with pytest.raises(TypeError):
        open_session(ort, SIGNS, intra_op_num_threads="1")


def test_an_overridden_dimension_is_reported_as_a_number(ort: Any) -> None:
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("N", 3)
    session = ort.InferenceSession(BYTES, sess_options=options)
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [3, 2]
    assert_signs(session.run(None, {"x": X}))


# Opening a session


@pytest.mark.parametrize("form", [str, Path])
def test_a_model_opens_from_a_path(ort: Any, form: Any, tmp_path: Path) -> None:
    path = tmp_path / "modèle 1.onnx"
    path.write_bytes(BYTES)
    session = ort.InferenceSession(form(path))
    assert session._model_path == str(path)
    assert_signs(session.run(None, {"x": X}))


def test_a_model_opens_from_bytes_and_has_no_path(ort: Any) -> None:
    session = ort.InferenceSession(path_or_bytes=BYTES, disabled_optimizers=["ConstantFolding"])
    assert session._model_path is None
    assert_signs(session.run(None, {"x": X}))


def test_external_data_is_beside_a_path_or_where_an_entry_says(ort: Any, tmp_path: Path) -> None:
    model, path = parse("(float[3, 2] x) => (float[3, 2] y) { y = Mul(x, w) }"), tmp_path / "m.onnx"
    model.graph.initializer.append(onnx.numpy_helper.from_array(X, "w"))
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    assert_same(ort.InferenceSession(path).run(None, {"x": X}), [X * X])

    options = ort.SessionOptions()
    key = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(key, str(tmp_path))
    assert_same(ort.InferenceSession(path.read_bytes(), options).run(None, {"x": X}), [X * X])


def test_a_subclass_has_its_own_constructor_attributes_and_run(ort: Any) -> None:
    class Counting(ort.InferenceSession):  # type: ignore[misc]
        def __init__(self, name: str, *, start: int) -> None:
            self.runs = start
            super().__init__({"signs": BYTES}[name], providers=[CPU])

        def run(self, x: Any) -> Any:
            self.runs += 1
            return super().run(None, {"x": x})

    session = Counting("signs", start=4)
    assert_signs(session.run(X))
    assert session.runs == 5


def test_a_session_takes_attributes_and_is_freed_with_its_last_reference(ort: Any) -> None:
    session = open_session(ort, SIGNS)
    session.label = "mine"
    outputs, reference = session.run(None, {"x": X}), weakref.ref(session)
    del session
    gc.collect()
    assert reference() is None
    assert_signs(outputs)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"providers": []},
        {"providers": (CPU,)},
        {"providers": [(CPU, {"enable_cpu_mem_arena": False})]},
        {"providers": [CPU], "provider_options": [{"arena_extend_strategy": "kSameAsRequested"}]},
    ],
    ids=["none", "empty", "tuple", "pair", "options"],
)
def test_providers_are_names_or_pairs(ort: Any, arguments: dict[str, Any]) -> None:
    session = ort.InferenceSession(BYTES, **arguments)
    assert session.get_providers() == session._providers == [CPU]
    assert session.get_provider_options() == session._provider_options == {CPU: {}}
    assert_signs(session.run(None, {"x": X}))


@pytest.mark.parametrize("name", ["OpenVINOExecutionProvider", "NoSuchProvider"])
@pytest.mark.parametrize("rest", [[], [CPU]], ids=["alone", "first"])
def test_a_missing_provider_gets_a_warning_and_the_cpu(
    ort: Any, name: str, rest: list[str]
) -> None:
    with pytest.warns(UserWarning, match=name):
        session = ort.InferenceSession(BYTES, providers=[(name, {"device_type": "GPU"}), *rest])
    assert session.get_providers() == [CPU]
    assert_signs(session.run(None, {"x": X}))


def test_set_providers_keeps_the_model_and_its_options(ort: Any) -> None:
    session = open_session(ort, SIGNS, logid="kept")
    session.disable_fallback()
    session.set_providers([CPU], [{}])
    session.enable_fallback()
    assert (session.get_providers(), session.get_session_options().logid) == ([CPU], "kept")
    assert_signs(session.run(None, {"x": X}))


@pytest.mark.parametrize(
    "arguments", [([3],), ([CPU], [{}, {}]), ([(CPU, {})], [{}]), ([CPU], [3])]
)
def test_set_providers_refuses_a_malformed_list(session: Any, arguments: tuple[Any, ...]) -> None:
    with pytest.raises(ValueError, match="provider"):
        session.set_providers(*arguments)


def test_an_optimised_model_is_saved_and_opens_again(ort: Any, tmp_path: Path) -> None:
    path = str(tmp_path / "optimised.onnx")
    open_session(ort, SIGNS, optimized_model_filepath=path)
    assert_signs(ort.InferenceSession(path).run(None, {"x": X}))


# What a session says of its model


@pytest.mark.parametrize(
    ("declared", "kind", "shape"),
    [
        ("float[batch, ?, 3]", "tensor(float)", ["batch", None, 3]),
        ("double[0]", "tensor(double)", [0]),
        ("int64", "tensor(int64)", []),
        ("string[]", "tensor(string)", []),
        ("bool[1]", "tensor(bool)", [1]),
        ("uint8[1]", "tensor(uint8)", [1]),
        ("float16[1]", "tensor(float16)", [1]),
        ("bfloat16[1]", "tensor(bfloat16)", [1]),
        ("float8e4m3fn[1]", "tensor(float8e4m3fn)", [1]),
        ("int4[2]", "tensor(int4)", [2]),
        ("seq(float[N])", "seq(tensor(float))", []),
        ("optional(int32[2])", "optional(tensor(int32))", [2]),
        ("optional(seq(string[N]))", "optional(seq(tensor(string)))", []),
        ("map(int64, float)", "map(int64,tensor(float))", []),
        ("seq(map(string, float))", "seq(map(string,tensor(float)))", []),
    ],
)
def test_an_input_has_a_name_type_and_shape(ort: Any, declared: str, kind: str, shape: Any) -> None:
    model = parse(f"(float[1] x, {declared} other) => (float[1] y) {{ y = Neg(x) }}")
    inputs = open_session(ort, model).get_inputs()
    assert described(inputs) == [("x", "tensor(float)", [1]), ("other", kind, shape)]


def test_outputs_are_described_in_the_models_order(ort: Any) -> None:
    model = parse("""(float[N, 2] x) => (seq(map(int64, float)) z, float[N, 2] a, seq(float[]) s) {
        a = Neg(x)
        s = SequenceConstruct(a)
        z = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1]>(x)
    }""")
    assert described(open_session(ort, model).get_outputs()) == [
        ("z", "seq(map(int64,tensor(float)))", []),
        ("a", "tensor(float)", ["N", 2]),
        ("s", "seq(tensor(float))", []),
    ]


def test_a_node_arg_prints_its_fields(ort: Any, session: Any) -> None:
    (x,) = session.get_inputs()
    assert isinstance(x, ort.NodeArg)
    assert str(x) == "NodeArg(name='x', type='tensor(float)', shape=['N', 2])"


def test_the_metadata_is_the_models(ort: Any) -> None:
    model = onnx.load_from_string(BYTES)
    model.producer_name, model.domain, model.model_version = "maker", "org.example", 2**40
    model.doc_string, model.graph.doc_string = "of the model", "of the graph"
    custom = {"character": "a\né\n東", "empty": ""}
    onnx.helper.set_model_props(model, custom)
    meta = open_session(ort, model).get_modelmeta()
    assert (meta.producer_name, meta.domain, meta.version) == ("maker", "org.example", 2**40)
    assert (meta.description, meta.graph_description) == ("of the model", "of the graph")
    assert (meta.graph_name, meta.custom_metadata_map) == ("model", custom)


def test_an_initializer_that_is_an_input_is_overridden_for_one_run(ort: Any) -> None:
    model = parse("""(float[N, 2] x, float[2] gain) => (float[N, 2] y)
    <float[2] gain = {2, 3}, float fixed = {1}> {
        more = Add(gain, fixed)
        y = Mul(x, more)
    }""")
    session = open_session(ort, model)
    assert [x.name for x in session.get_inputs()] == ["x"]
    assert described(session.get_overridable_initializers()) == [("gain", "tensor(float)", [2])]
    for given, factor in (({}, [3, 4]), ({"gain": f32([0, -2])}, [1, -1]), ({}, [3, 4])):
        assert_same(session.run(None, {"x": X} | given), [X * f32(factor)])
    with pytest.raises(errors_of(ort).InvalidArgument, match="fixed"):
        session.run(None, {"x": X, "fixed": f32(0)})


# Inputs and outputs

ELEMENTS = {"bool": "bool", "float16": "float16", "float32": "float", "float64": "double"}
ELEMENTS |= {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
ELEMENTS |= {"longlong": "int64", "ulonglong": "uint64"}


@pytest.mark.parametrize("kind", ELEMENTS)
def test_each_element_type_goes_in_and_out(ort: Any, kind: str) -> None:
    x = np.array([0, 1, 100], kind)
    assert_same(echo(ort, f"{ELEMENTS[kind]}[N]", x), x)


LAYOUTS = {
    "fortran": np.asfortranarray(X),
    "strided": np.tile(X, 2)[::2, 1:3],
    "reversed": X[::-1, ::-1],
    "broadcast": np.broadcast_to(X[0], (4, 2)),
    "read_only": np.frombuffer(X.tobytes(), np.float32).reshape(3, 2),
    "unaligned": np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(3, 2),
    "subclass": X.view(np.recarray),
    "empty": X[:0],
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_an_array_of_any_layout_is_read(session: Any, name: str) -> None:
    assert_signs(session.run(None, {"x": LAYOUTS[name]}), np.array(LAYOUTS[name]))


SAME_ON_BOTH = {
    "zero_dimensions": ("float", f32(2), f32(2)),
    "any_rank": ("float[]", X[None], X[None]),
    "nested_list": ("float[N, 2]", [[1, 2.5]], f32([[1, 2.5]])),
    "list_of_rows": ("float[N, 2]", list(X), X),
    "list_of_integers": ("int32[N]", [1, -2], np.array([1, -2], np.int32)),
    "list_of_booleans": ("bool[N]", [True, False], np.array([True, False])),
    "list_for_f16": ("float16[N]", [1.5], np.array([1.5], np.float16)),
    "empty_list": ("float[N]", [], f32([])),
    "objects": ("string[N]", text(["", "é\0東", "🦊"]), text(["", "é\0東", "🦊"])),
    "strided_objects": ("string[N]", text(["a", "b", "c"])[::-2], text(["c", "a"])),
    "objects_that_are_numbers": ("string[N]", text([1, 2.5]), text(["1", "2.5"])),
    "unicode": ("string[N, 1]", np.array([["a"], [""], ["é東🦊"]]), text([["a"], [""], ["é東🦊"]])),
    "padded_bytes": ("string[N]", np.array([b"a", "é".encode()], "S3"), text(["a", "é"])),
    "list_of_strings": ("string[N]", ["a", "éé"], text(["a", "éé"])),
    "scalar_string": ("string", np.array("é"), text("é")),
    "sequence": ("seq(float[N])", [X[0], X[:, 1]], [X[0], X[:, 1]]),
    "empty_sequence": ("seq(float[N])", [], []),
    "optional": ("optional(float[N])", X[0], X[0]),
    "absent_optional": ("optional(float[N])", None, None),
    "optional_sequence": ("optional(seq(int64[N]))", [i64([1])], [i64([1])]),
}
# ONNX Runtime refuses scalars. It ignores the byte order, reads past bytes that fill their element,
# and takes the `repr` of a bytes object.
PUMICE_ALONE = {
    "numpy_scalar": ("float", np.float32(2), f32(2)),
    "big_endian": ("float[N, 2]", X.astype(">f4"), X),
    "unpadded_bytes": ("string[N]", np.array([b"abc", b"def"]), text(["abc", "def"])),
    "bytes_objects": ("string[N]", text(["é".encode()]), text(["é"])),
}


@pytest.mark.parametrize("name", SAME_ON_BOTH)
def test_an_input_is_converted(ort: Any, name: str) -> None:
    declared, given, expected = SAME_ON_BOTH[name]
    assert_same(echo(ort, declared, given), expected)


@pytest.mark.parametrize("name", PUMICE_ALONE)
def test_pumice_converts_an_input_that_onnx_runtime_refuses_or_misreads(name: str) -> None:
    declared, given, expected = PUMICE_ALONE[name]
    assert_same(echo(pumice, declared, given), expected)


def test_a_scalar_input_takes_a_vector_of_one(ort: Any) -> None:
    model = parse("(float[N, 2] x, float gain) => (float[N, 2] y) { y = Mul(x, gain) }")
    assert_same(open_session(ort, model).run(None, {"x": X, "gain": f32([2])}), [X * 2])


def test_a_map_comes_out_sorted_by_key(ort: Any) -> None:
    session = open_session(ort, parse("(map(string, float) x) => (map(string, float) x) {}"))
    assert_same(session.run(None, {"x": {"b": 0.5, "a": 2}}), [{"a": 2.0, "b": 0.5}])


def test_an_optional_input_may_be_left_out(ort: Any) -> None:
    model = parse("(optional(float[N]) x) => (bool y) { y = OptionalHasElement(x) }")
    assert_same(open_session(ort, model).run(None, {}), [np.array(False)])


def test_an_unused_input_is_needed_by_run_but_not_by_a_binding(ort: Any) -> None:
    model = parse("(float[N, 2] x, seq(float) unused) => (float[N, 2] y) { y = Neg(x) }")
    session = open_session(ort, model)
    assert_same(session.run(None, {"x": X, "unused": []}), [-X])
    with pytest.raises(ValueError, match="unused"):
        session.run(None, {"x": X})
    assert_same(run_bound(session, {"x": X}, "y").copy_outputs_to_cpu(), [-X])


def test_outputs_come_in_the_order_asked_for(session: Any) -> None:
    assert_signs(session.run([], {"x": X}))
    assert_same(session.run(["abs"], {"x": X}), [abs(X)])
    assert_same(session.run(("abs", "neg", "abs"), {"x": X}), [abs(X), -X, abs(X)])


def test_an_output_is_writable_and_outlasts_later_runs(session: Any) -> None:
    first = session.run(None, {"x": X})
    session.run(None, {"x": X * 2})
    assert_signs(first)
    assert all(output.flags.writeable and output.flags.c_contiguous for output in first)


def test_writing_to_an_output_changes_neither_an_input_nor_a_weight() -> None:
    model = parse(
        "(float[2] x) => (float[2] y, float[2] w) <float[2] w = {7, 8}> { y = Identity(x) }"
    )
    session, x = open_session(pumice, model), f32([1, 2])
    for output in session.run(None, {"x": x}):
        output[:] = 0
    assert_same(session.run(None, {"x": x}), [f32([1, 2]), f32([7, 8])])


@pytest.mark.filterwarnings("ignore:.* provider")
def test_what_means_nothing_to_the_cpu_is_passed_over(ort: Any) -> None:
    for providers in (CPU, [(CPU, {"device_id": -1, "device_type": "CPU", "device": "cuda"})]):
        session = ort.InferenceSession(BYTES, providers=providers)
        assert_signs(session.run(None, {"x": X, "unknown": None}))


def test_a_run_keeps_no_reference_to_its_input(session: Any) -> None:
    x = X.copy()
    reference = weakref.ref(x)
    outputs = session.run(None, {"x": x})
    del x
    assert reference() is None
    assert_signs(outputs)


def test_an_output_that_would_fail_is_not_computed_unless_asked_for() -> None:
    model = parse("""(float[N] x, int64[1] at) => (float[N] good, float[1] bad) {
        good = Neg(x)
        bad = Gather(x, at)
    }""")
    session, feed = open_session(pumice, model), {"x": X[0], "at": i64([5])}
    assert_same(session.run(["good"], feed), [-X[0]])
    with pytest.raises(pumice.errors.InvalidArgument):
        session.run(None, feed)
    assert_same(session.run(["good"], feed), [-X[0]])


def test_an_output_that_would_take_long_is_not_computed_unless_asked_for() -> None:
    session, options = open_session(pumice, LOOP), pumice.RunOptions()
    guard = threading.Timer(PATIENCE / 3, setattr, (options, "terminate", True))
    guard.start()
    try:
        assert_same(session.run(["quick"], ENDLESS, options), [-EYE])
    finally:
        guard.cancel()


# Mistakes


@pytest.mark.parametrize(
    ("graph", "error", "word"),
    [
        ("(float[N] x, int64[N] i) => (float[N] y) { y = Add(x, i) }", "Fail", "Add"),
        ("(float[N] x) => (float[N] y) { y = com.microsoft.Absent(x) }", "Fail", "Absent"),
        ("(float[N] x) => (float[N] y) { y = Absent(x) }", "InvalidGraph", "Absent"),
        ("(float[N] x) => (float[N] y) { y = Cast(x) }", "InvalidGraph", "Cast"),
        ("(float[N] x) => (float[N] y) { y = Neg(nowhere) }", "InvalidArgument", "nowhere"),
    ],
    ids=["types", "custom_operator", "standard_operator", "attribute", "undefined_name"],
)
def test_a_wrong_graph_is_refused_at_load(ort: Any, graph: str, error: str, word: str) -> None:
    # Pumice has one class for all of these.
    with pytest.raises(getattr(errors_of(ort), "Fail" if ort is pumice else error), match=word):
        open_session(ort, parse(graph))


def test_what_is_not_a_model_is_refused(ort: Any, tmp_path: Path) -> None:
    errors, path = errors_of(ort), tmp_path / "model.onnx"
    with pytest.raises(errors.NoSuchFile, match=r"model\.onnx"):
        ort.InferenceSession(path)
    path.write_bytes(BYTES[: len(BYTES) // 2])
    for source in (path, path.read_bytes(), b"<html>Not found</html>"):
        with pytest.raises(errors.InvalidProtobuf):
            ort.InferenceSession(source)
    with pytest.raises(errors.InvalidArgument):
        ort.InferenceSession(b"")
    with pytest.raises(TypeError):
        ort.InferenceSession(SIGNS)


WRONG_RUNS: dict[str, tuple[Any, dict[str, Any], Any, str | None]] = {
    "missing_input": (None, {}, ValueError, "x"),
    "misspelt_input": (None, {"z": X}, ValueError, "x"),
    "extra_input": (None, {"x": X, "extra": X}, "InvalidArgument", "extra"),
    "unknown_output": (["absent"], {"x": X}, "InvalidArgument", "absent"),
    "input_as_output": (["x"], {"x": X}, "InvalidArgument", "x"),
    "name_for_names": ("neg", {"x": X}, TypeError, None),
    "f64_for_f32": (None, {"x": X.astype(np.float64)}, "InvalidArgument", None),
    "strings_for_f32": (None, {"x": X.astype(str)}, "InvalidArgument", None),
    "wrong_rank": (None, {"x": X[0]}, "InvalidArgument", "x"),
    "wrong_size": (None, {"x": X.T}, "InvalidArgument", "x"),
    "ragged_list": (None, {"x": [[1, 2], [3]]}, RuntimeError, None),
    "object": (None, {"x": object()}, RuntimeError, "object"),
}


@pytest.mark.parametrize("name", WRONG_RUNS)
def test_a_wrong_run_raises_and_leaves_the_session_usable(
    ort: Any, session: Any, name: str
) -> None:
    outputs, feed, error, word = WRONG_RUNS[name]
    expected = getattr(errors_of(ort), error) if isinstance(error, str) else error
    with pytest.raises(expected, match=word and rf"\b{word}\b"):
        session.run(outputs, feed)
    assert_signs(session.run(None, {"x": X}))


@pytest.mark.parametrize(
    ("operator", "error"), [("Add", "Fail"), ("Reshape", "Fail"), ("Gather", "InvalidArgument")]
)
def test_a_node_that_fails_in_a_run_is_named(ort: Any, operator: str, error: str) -> None:
    model = parse(f"(int64[N] a, int64[M] b) => (int64[] y) {{ [culprit] y = {operator}(a, b) }}")
    session = open_session(ort, model)
    with pytest.raises(getattr(errors_of(ort), error), match="culprit"):
        session.run(None, {"a": i64([1, 2]), "b": i64([3, 4, 5])})


def test_a_sequence_refuses_an_array_and_elements_of_another_type(ort: Any) -> None:
    with pytest.raises(errors_of(ort).InvalidArgument):
        echo(ort, "seq(float[N])", X)
    with pytest.raises((RuntimeError, errors_of(ort).InvalidArgument)):
        echo(ort, "seq(float[N])", [X[0], i64([1])])


def test_a_string_that_is_not_unicode_is_refused(ort: Any) -> None:
    with pytest.raises(UnicodeEncodeError):
        echo(ort, "string[N]", text(["\ud800"]))


# OrtValue and DLPack


def test_a_value_describes_itself(ort: Any) -> None:
    value = ort.OrtValue.ortvalue_from_numpy(X, "cpu", 0)
    assert (value.shape(), value.data_type(), value.element_type()) == ([3, 2], "tensor(float)", 1)
    assert (value.device_name(), value.tensor_size_in_bytes()) == ("cpu", 24)
    assert (value.has_value(), value.is_tensor()) == (True, True)
    assert (value.is_tensor_sequence(), value.is_sparse_tensor()) == (False, False)


def test_a_value_shares_its_arrays_memory(ort: Any, session: Any) -> None:
    x = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(x)
    assert value.data_ptr() == value.numpy().ctypes.data == x.ctypes.data
    x *= 2
    assert_signs(session.run(None, {"x": value}), X * 2)
    value.update_inplace(X[::-1])
    assert_same(x, X[::-1])
    assert_same(np.asarray(value), x)


def test_a_value_keeps_its_array_alive(ort: Any) -> None:
    x = X.copy()
    reference, value = weakref.ref(x), ort.OrtValue.ortvalue_from_numpy(x)
    del x
    assert reference() is not None
    del value
    assert reference() is None


def test_a_value_of_a_strided_array_has_its_elements(ort: Any) -> None:
    value = ort.OrtValue.ortvalue_from_numpy(X.T)
    assert_same(value.numpy(), X.T)


@pytest.mark.parametrize("element", [np.float32, onnx.TensorProto.FLOAT])
def test_a_value_is_made_from_a_shape_and_filled(ort: Any, element: Any) -> None:
    value = ort.OrtValue.ortvalue_from_shape_and_type([3, 2], element)
    value.update_inplace(X)
    assert_same(value.numpy(), X)
    with pytest.raises(RuntimeError):
        value.update_inplace(X[:2])
    with pytest.raises(RuntimeError):
        ort.OrtValue.ortvalue_from_shape_and_type([-1], element)


def test_a_value_gives_bits_the_onnx_type_that_it_is_told(ort: Any) -> None:
    bits = (X.view(np.uint32) >> 16).astype(np.uint16)
    value = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)
    assert value.data_type() == "tensor(bfloat16)"
    model = parse("(bfloat16[N, 2] x) => (float[N, 2] y) { y = Cast<to = 1>(x) }")
    assert_same(open_session(ort, model).run(None, {"x": value}), [X])


@pytest.mark.parametrize("kind", ["float32", "float16", "int64", "uint8", "bool"])
def test_dlpack_shares_memory_in_both_directions(ort: Any, kind: str) -> None:
    x = abs(X).astype(kind)
    value = ort.OrtValue.from_dlpack(x)
    back = np.from_dlpack(value)
    assert value.data_ptr() == back.ctypes.data == x.ctypes.data
    assert value.__dlpack_device__() == x.__dlpack_device__()
    assert_same(back, x)


def test_dlpack_keeps_its_source_alive_for_as_long_as_it_is_used(ort: Any) -> None:
    x = X.copy()
    reference, back = weakref.ref(x), np.from_dlpack(ort.OrtValue.from_dlpack(x.__dlpack__()))
    del x
    assert reference() is not None
    assert_same(back, X)
    del back
    assert reference() is None


def test_values_from_one_run_feed_the_next(ort: Any, session: Any) -> None:
    (first,) = session.run_with_ort_values(["neg"], {"x": ort.OrtValue.ortvalue_from_numpy(X)})
    second = session.run_with_ort_values(None, {"x": first})
    assert all(isinstance(value, ort.OrtValue) for value in second)
    assert_signs([value.numpy() for value in second], -X)
    assert np.from_dlpack(first).ctypes.data == first.data_ptr()


def test_a_value_holds_a_sequence_or_strings(ort: Any) -> None:
    model = parse("""(float[N, 2] x) => (seq(float[N, 2]) pair, string[N, 2] spelt) {
        pair = SequenceConstruct(x, x)
        spelt = Cast<to = 8>(x)
    }""")
    feed = {"x": ort.OrtValue.ortvalue_from_numpy(X[:1])}
    pair, spelt = open_session(ort, model).run_with_ort_values(None, feed)
    assert (pair.is_tensor_sequence(), pair.is_tensor()) == (True, False)
    assert pair.data_type() == "seq(tensor(float))"
    assert_same(echo(ort, "seq(float[N, 2])", pair), [X[:1], X[:1]])
    assert_same(spelt.numpy(), text([["1", "-2"]]))


def test_a_large_input_is_not_copied(tmp_path: Path) -> None:
    model = parse("(float[N, M] x) => (float[1, 1] y) { y = ReduceMax(x) }")
    script = """
        def peak():
            return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024

        session = pumice.InferenceSession("model.onnx")
        session.run(None, {"x": np.ones((64, 64), np.float32)})
        x = np.ones((4096, 8192), np.float32)
        before = peak()
        for given in (x, pumice.OrtValue.ortvalue_from_numpy(x), pumice.OrtValue.from_dlpack(x)):
            assert session.run(None, {"x": given})[0] == 1
        x.flags.writeable = False
        assert session.run(None, {"x": x})[0] == 1
        print((peak() - before) / x.nbytes)
    """
    assert float(python(script, model, tmp_path)) < 0.25


# IOBinding


def run_bound(session: Any, inputs: dict[str, Any], *outputs: str) -> Any:
    """Bind arrays and the names of outputs, run, and return the binding."""
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    for name in outputs:
        binding.bind_output(name)
    session.run_with_iobinding(binding)
    return binding


def test_bound_outputs_come_in_the_order_of_binding(session: Any) -> None:
    binding = run_bound(session, {"x": X}, "abs", "neg")
    assert_same(binding.copy_outputs_to_cpu(), [abs(X), -X])
    assert_same([value.numpy() for value in binding.get_outputs()], [abs(X), -X])


def test_an_output_has_no_value_before_the_first_run(ort: Any, session: Any) -> None:
    binding = ort.IOBinding(session)
    binding.bind_output("neg", "cpu")
    assert [value.has_value() for value in binding.get_outputs()] == [False]


def test_a_run_reads_and_writes_bound_addresses(ort: Any, session: Any) -> None:
    x, y, binding = X.copy(), np.zeros_like(X), session.io_binding()
    place = {"device_type": "cpu", "device_id": 0, "shape": X.shape}
    binding.bind_input(name="x", element_type=np.float32, buffer_ptr=x.ctypes.data, **place)
    binding.bind_output(
        "neg", element_type=onnx.TensorProto.FLOAT, buffer_ptr=y.ctypes.data, **place
    )
    for factor in (1, 2):
        x[:] = X * factor
        binding.synchronize_inputs()
        session.run_with_iobinding(binding, ort.RunOptions())
        binding.synchronize_outputs()
        assert_same(y, -X * factor)
    assert binding.get_outputs()[0].data_ptr() == y.ctypes.data


def test_a_run_reads_and_writes_bound_values(ort: Any, session: Any) -> None:
    x = ort.OrtValue.ortvalue_from_numpy(X.copy())
    y = ort.OrtValue.ortvalue_from_shape_and_type(X.shape, np.float32)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", x)
    binding.bind_ortvalue_output("neg", y)
    for factor in (1, 2):
        x.update_inplace(X * factor)
        session.run_with_iobinding(binding)
        assert_same(y.numpy(), -X * factor)


def test_a_fetched_output_follows_later_runs_and_a_copy_does_not(session: Any) -> None:
    binding = run_bound(session, {"x": X}, "neg")
    (fetched,), copies = binding.get_outputs(), binding.copy_outputs_to_cpu()
    binding.bind_cpu_input("x", X * 2)
    session.run_with_iobinding(binding)
    assert_same(fetched.numpy(), -X * 2)
    assert_same(copies, [-X])


def test_an_output_that_is_bound_again_takes_a_new_shape(session: Any) -> None:
    binding = run_bound(session, {"x": X}, "neg", "abs")
    binding.bind_cpu_input("x", X[:1])
    binding.bind_output("abs")
    binding.bind_output("neg")
    session.run_with_iobinding(binding)
    assert_signs(binding.copy_outputs_to_cpu(), X[:1])


def test_clearing_a_binding_forgets_its_outputs_or_inputs(session: Any) -> None:
    binding = run_bound(session, {"x": X}, "neg")
    binding.clear_binding_outputs()
    binding.bind_output("abs")
    session.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), [abs(X)])
    binding.clear_binding_inputs()
    with pytest.raises(RuntimeError, match=r"\bx\b"):
        session.run_with_iobinding(binding)


@pytest.mark.parametrize(
    ("inputs", "outputs"),
    [({"absent": X}, ["neg"]), ({"x": X}, ["absent"]), ({"x": X}, []), ({"x": i64(X)}, ["neg"])],
    ids=["unknown_input", "unknown_output", "no_output", "wrong_type"],
)
def test_a_wrong_binding_is_a_runtime_error(session: Any, inputs: Any, outputs: Any) -> None:
    with pytest.raises(RuntimeError):
        run_bound(session, inputs, *outputs)


def test_a_bound_output_that_is_too_small_is_refused_and_not_overrun(
    ort: Any, session: Any
) -> None:
    y, binding = np.zeros_like(X), session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_output("neg", ort.OrtValue.ortvalue_from_numpy(y[:1]))
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)
    assert not y[1:].any()


def test_a_bound_address_needs_a_type_and_a_shape(session: Any) -> None:
    with pytest.raises(ValueError, match="shape"):
        session.io_binding().bind_output("neg", buffer_ptr=X.ctypes.data)


def test_a_binding_belongs_to_its_session(ort: Any, session: Any) -> None:
    binding = run_bound(session, {"x": X}, "neg")
    with pytest.raises(ValueError, match="session"):
        open_session(ort, SIGNS).run_with_iobinding(binding)


# Threads, and stopping a run


def test_threads_share_a_session(session: Any) -> None:
    batches = [np.tile(X, (count, 1)) * count for count in range(1, 200)]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda x: session.run(None, {"x": x}), batches)
        for outputs, x in zip(results, batches, strict=True):
            assert_signs(outputs, x)


def test_terminate_refuses_runs_until_it_is_unset(ort: Any, session: Any) -> None:
    options = ort.RunOptions()
    options.terminate = True
    with pytest.raises(errors_of(ort).Fail, match="terminate"):
        session.run(None, {"x": X}, options)
    options.terminate = False
    assert_signs(session.run(None, {"x": X}, options))


def bound_run(session: Any, options: Any) -> None:
    """Run `ENDLESS` through a binding."""
    binding = session.io_binding()
    for name, array in ENDLESS.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("slow")
    session.run_with_iobinding(binding, options)


@pytest.mark.parametrize(
    "run",
    [lambda session, options: session.run(None, ENDLESS, options), bound_run],
    ids=["run", "bound"],
)
def test_python_and_other_runs_go_on_during_a_run_and_can_stop_it(
    ort: Any, run: Callable[[Any, Any], None]
) -> None:
    session, options = open_session(ort, LOOP), ort.RunOptions()
    with ThreadPoolExecutor(1) as pool:
        endless = pool.submit(run, session, options)
        try:
            with pytest.raises(TimeoutError):
                endless.result(0.2)
            assert_same(session.run(None, SHORT), [EYE, -EYE])
        finally:
            options.terminate = True
        with pytest.raises((errors_of(ort).Fail, RuntimeError), match="terminate"):
            endless.result(PATIENCE)


def test_an_asynchronous_run_calls_back_with_outputs_or_an_error(ort: Any) -> None:
    session = open_session(ort, SIGNS, intra_op_num_threads=2)
    calls: queue.Queue[Any] = queue.Queue()

    def callback(outputs: Any, user_data: Any, error: str) -> None:
        calls.put((outputs, user_data, error, threading.get_ident()))

    session.run_async(None, {"x": X}, callback, "first")
    outputs, user_data, error, thread = calls.get(timeout=PATIENCE)
    assert (user_data, error) == ("first", "")
    assert thread != threading.get_ident()
    assert_signs(outputs)

    session.run_async(["absent"], {"x": X}, callback, "second")
    outputs, user_data, error, _ = calls.get(timeout=PATIENCE)
    assert (outputs, user_data) == ([], "second")
    assert "absent" in error


def test_ctrl_c_stops_a_run_and_leaves_the_session_usable(tmp_path: Path) -> None:
    script = """
        import os, signal, threading

        # A process that is started in the background inherits an ignored SIGINT.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        session = pumice.InferenceSession("model.onnx")
        x = np.eye(256, dtype=np.float32)
        for _ in range(2):
            try:
                threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
                session.run(None, {"trips": np.array(3_000_000), "x": x})
            except KeyboardInterrupt:
                print("stopped", session.run(["slow"], {"trips": np.array(2), "x": x})[0].sum())
    """
    assert python(script, LOOP, tmp_path).splitlines() == ["stopped 256.0"] * 2


# Profiles, logs and the environment


def test_profiling_writes_a_trace_of_runs_and_nodes(ort: Any, tmp_path: Path) -> None:
    prefix = str(tmp_path / "trace")
    session = open_session(ort, SIGNS, enable_profiling=True, profile_file_prefix=prefix)
    for _ in range(3):
        assert_signs(session.run(None, {"x": X}))
    assert session.get_profiling_start_time_ns() > 0
    path = session.end_profiling()
    assert path.startswith(prefix)
    assert path.endswith(".json")

    events = json.loads(Path(path).read_text())
    assert all({"cat", "name", "ph", "pid", "tid", "ts", "dur"} <= set(event) for event in events)
    assert [event["name"] for event in events].count("model_run") == 3
    nodes = [event["args"] for event in events if event["cat"] == "Node"]
    assert len(nodes) >= 3
    assert all(node["op_name"] and node["provider"] == CPU for node in nodes)


def test_without_profiling_there_is_no_trace(session: Any) -> None:
    assert session.end_profiling() == ""


def test_a_warning_goes_to_logging_and_not_to_standard_error(
    caplog: pytest.LogCaptureFixture, capfd: pytest.CaptureFixture[str]
) -> None:
    options = pumice.SessionOptions()
    options.add_session_config_entry("pumice.keep_f32", "Neg")
    pumice.InferenceSession(BYTES, options)
    (record,) = (record for record in caplog.records if "keep_f32" in record.getMessage())
    assert (record.name, record.levelno) == ("pumice", logging.WARNING)
    assert capfd.readouterr().err == ""


COUNT_TRIPS = """
    try:
        session = pumice.InferenceSession("model.onnx")
        for trips in (2, 20):
            session.run(None, {"trips": np.array(trips), "x": np.eye(256, dtype=np.float32)})
            print(trips)
    except Exception as error:
        print(error)
"""


@pytest.mark.parametrize("options", ["max_loop_trips=10", "threads=1;max_loop_trips=10"])
def test_the_environment_gives_options(options: str, tmp_path: Path) -> None:
    ran, error = python(COUNT_TRIPS, LOOP, tmp_path, PUMICE_OPTIONS=options).split("\n", 1)
    assert ran == "2"
    assert "max_loop_trips" in error


def test_an_empty_variable_gives_no_options(tmp_path: Path) -> None:
    assert python(COUNT_TRIPS, LOOP, tmp_path, PUMICE_OPTIONS="").split() == ["2", "20"]


@pytest.mark.parametrize(
    ("options", "word"),
    [("thraeds=1", "thraeds"), ("threads=many", "many"), ("device=cpu;threads", "threads")],
)
def test_a_wrong_option_in_the_environment_is_named(
    options: str, word: str, tmp_path: Path
) -> None:
    error = python(COUNT_TRIPS, LOOP, tmp_path, PUMICE_OPTIONS=options)
    assert "PUMICE_OPTIONS" in error
    assert word in error
    assert not error.startswith("2\n")
