"""NVIDIA's client, unmodified, and the requests that Triton's documents describe."""

import gzip
import json
from typing import Any

import numpy as np
import onnx
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

from tests.models.cache import CACHE
from tests.models.layout import Tensors, check_match, read_tensors

from . import networks
from .harness import FOREVER, JSON_LENGTH, Case, Reply, inputs_of, request, wanted


class Tritonclient(Case):
    def assert_answers(self, client: Any, model: str, inputs: Tensors, expected: Tensors) -> None:
        for binary in (False, True):
            result = client.infer(
                model, inputs_of(inputs, binary), outputs=wanted(expected, binary)
            )
            for name, array in expected.items():
                self.assertEqual("data" not in result.get_output(name), binary)
                np.testing.assert_array_equal(result.as_numpy(name), array, name, strict=True)

    def test_real_models_give_every_bit_of_a_local_run_in_json_and_in_binary(self) -> None:
        names = ("resnet18", "minilm", "silero")
        for name in names:
            (self.models / f"{name}.onnx").symlink_to(CACHE / "models" / name / "model.onnx")
        client = self.client("--strict")
        listed = {model["name"]: model["state"] for model in client.get_model_repository_index()}
        for name in names:
            self.assertEqual(listed[name], "READY")
            for index in (0, 1):
                data_set = CACHE / "models" / name / f"test_data_set_{index}"
                inputs = read_tensors(data_set, "input")
                local = self.run_locally(name, inputs)
                check_match(local.values(), read_tensors(data_set, "output"))
                self.assert_answers(client, name, inputs, local)
            described = client.get_model_metadata(name)
            self.assertEqual([port["name"] for port in described["inputs"]], list(inputs))
            self.assertEqual([port["name"] for port in described["outputs"]], list(local))

    def test_each_type_keeps_its_extremes_at_any_rank(self) -> None:
        client, extremes = self.client(), {}
        for name in networks.ECHOED:
            dtype = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(name))
            values: list[Any] = [True, False] * 3
            if dtype.kind == "f":
                tiny = np.finfo(dtype).smallest_subnormal
                values = [np.finfo(dtype).max, tiny, 0.1, np.nan, np.inf, -np.inf]
            elif dtype.kind != "b":
                values = [np.iinfo(dtype).max, np.iinfo(dtype).min, 1] * 2
            extremes[name] = np.array(values, dtype)
        for shape, size in [((2, 3), 6), ((), 1), ((0, 4), 0)]:
            inputs = {name: array[:size].reshape(shape) for name, array in extremes.items()}
            expected = {f"{name}_out": array for name, array in inputs.items()}
            self.assert_answers(client, "echo", inputs, expected)

    def test_the_server_and_its_models_are_described(self) -> None:
        client = self.client()
        self.assertTrue(client.is_server_live() and client.is_server_ready())
        self.assertIn("binary_tensor_data", client.get_server_metadata()["extensions"])
        self.assertEqual(
            client.get_model_metadata("double", "1"),
            {
                "name": "double",
                "versions": ["1"],
                "platform": "onnx_onnxv1",
                "inputs": [{"name": "x", "datatype": "FP32", "shape": [-1]}],
                "outputs": [{"name": "y", "datatype": "FP32", "shape": [-1]}],
            },
        )
        self.assertEqual(client.get_model_config("zeros")["input"][0]["data_type"], "TYPE_INT64")
        self.assertTrue(client.is_model_ready("double"))
        self.assertFalse(client.is_model_ready("double", "2") or client.is_model_ready("absent"))

    def test_models_come_and_go(self) -> None:
        client, name = self.client(), 'new "größe" 100%'
        onnx.save(networks.double(), self.models / f"{name}.onnx")
        entry = {"name": name, "state": "UNAVAILABLE", "reason": "unloaded"}
        self.assertIn(entry, client.get_model_repository_index())
        client.load_model(name)
        x = np.arange(3, dtype=np.float32)
        self.assert_answers(client, name, {"x": x}, {"y": 2 * x})
        client.unload_model(name)
        self.assertIn(entry, client.get_model_repository_index())
        with self.assertRaisesRegex(InferenceServerException, "404.*unloaded"):
            client.infer(name, inputs_of({"x": x}, True))
        with self.assertRaisesRegex(InferenceServerException, "400.*refused"):
            client.load_model(name, config="{}", files={"file:1/model.onnx": b"x"})

    def test_ids_compression_and_deadlines_work_and_other_extensions_are_refused(self) -> None:
        client, x = self.client(), np.arange(5000, dtype=np.float32)
        inputs = inputs_of({"x": x}, True)
        for coding in ("gzip", "deflate"):
            result = client.infer(
                "double", inputs, request_id=coding, request_compression_algorithm=coding
            )
            self.assertEqual(result.get_response()["id"], coding)
            np.testing.assert_array_equal(result.as_numpy("y"), 2 * x)
        with self.assertRaisesRegex(InferenceServerException, "504.*deadline of 50ms"):
            client.infer("count", inputs_of({"n": np.array(FOREVER)}, True), timeout=50_000)
        with self.assertRaisesRegex(InferenceServerException, "400.*classification"):
            client.infer(
                "double", inputs, outputs=[triton.InferRequestedOutput("y", class_count=1)]
            )
        with self.assertRaisesRegex(InferenceServerException, "400.*sequence_id"):
            client.infer("double", inputs, sequence_id=1)

    def test_a_callers_own_parameters_are_ignored_whatever_their_names(self) -> None:
        own = {"device": "phone", "threads": 3, "mem_limit": 1, "classification": "secret"}
        x = np.ones(1, np.float32)
        result = self.client().infer("double", inputs_of({"x": x}, True), parameters=own)
        self.assertEqual(result.as_numpy("y"), 2)
        server, body = self.serve(), json.loads(request("x", "FP32", [1], [1]))
        body["parameters"] = {"sequence_id": 0, "timeout": None, "priority": 1}
        body["inputs"][0]["parameters"] = own
        body["outputs"] = [{"name": "y", "parameters": own | {"classification": 0}}]
        self.assertEqual(server.infer("double", json.dumps(body)).json["outputs"][0]["data"], [2])
        for path in ("index", "models/double/unload"):
            reply = server.ask("POST", f"/v2/repository/{path}", json.dumps({"parameters": own}))
            self.assertEqual(reply.status, 200)

    def test_only_the_outputs_that_are_named_are_computed(self) -> None:
        onnx.save(networks.count_and_double(), self.models / "both.onnx")
        client, x = self.client("--workers", 1), np.ones(1, np.float32)
        endless: Tensors = {"n": np.array(FOREVER), "x": x}
        with self.assertRaisesRegex(InferenceServerException, "504"):
            client.infer(
                "both", inputs_of(endless, True), outputs=wanted("y", True), timeout=50_000
            )
        self.assert_answers(client, "both", endless, {"twice": 2 * x})
        expected: Tensors = {"twice": 2 * x, "y": np.array(3, np.float32)}
        self.assert_answers(client, "both", endless | {"n": np.array(3)}, expected)


class RawRequests(Case):
    def setUp(self) -> None:
        super().setUp()
        shapes: dict[str, Any] = {"batch": ["b", "n", 2], "cube": ["b", "h", "w"], "pair": [2]}
        for name, shape in shapes.items():
            declared = onnx.helper.make_tensor_type_proto(networks.FLOAT, shape)
            onnx.save(networks.identity(declared), self.models / f"{name}.onnx")
        onnx.save(networks.words(), self.models / "words.onnx")
        self.server = self.serve()

    def post(self, model: str, body: bytes, **headers: str) -> Reply:
        return self.server.infer(model, body, {JSON_LENGTH: "0", **headers})

    def output(self, reply: Reply) -> Any:
        self.assertEqual(reply.status, 200, reply.body)
        parse = triton.InferenceServerClient.parse_response_body
        return parse(reply.body, header_length=reply.headers[JSON_LENGTH]).as_numpy("y").tolist()

    def test_the_body_is_the_only_input_and_its_length_gives_the_shape(self) -> None:
        x = np.arange(6000, dtype=np.float32)
        self.assertEqual(self.output(self.post("double", x.tobytes())), (2 * x).tolist())
        self.assertEqual(self.output(self.post("double", b"")), [])
        self.assertEqual(self.output(self.post("batch", x[:4].tobytes())), [[[0, 1], [2, 3]]])
        packed = self.post("pair", gzip.compress(x[:2].tobytes()), **{"Content-Encoding": "gzip"})
        self.assertEqual(self.output(packed), [0, 1])
        self.assertEqual(self.output(self.post("words", b"\1\0\0\0a")), [b"\1\0\0\0a"])

    def test_a_body_whose_shape_cannot_be_told_is_refused(self) -> None:
        for model, length, reason in [
            ("double", 5, "no whole number of f32"),
            ("pair", 12, "cannot have 3 elements"),
            ("batch", 12, "cannot have 3 elements"),
            ("cube", 16, "its shape must be given"),
            ("echo", 4, "just one tensor"),
        ]:
            self.assert_refused(self.post(model, bytes(length)), 400, reason)

    def test_the_header_does_not_hide_the_json_of_other_requests(self) -> None:
        body, path = json.dumps({"parameters": {"mem_limit": 1}}), "/v2/repository/models/pair/load"
        self.assert_refused(
            self.server.ask("POST", path, body, {JSON_LENGTH: "0"}), 403, "mem_limit"
        )
