"""Strings, sequences, maps and optionals, through NVIDIA's client and through `--remote`."""

import json
import struct
from typing import Any

import numpy as np
import onnx
from tritonclient.utils import InferenceServerException

from tests.models.layout import Tensors

from . import networks
from .harness import (
    CLASSIFIER,
    JSON_LENGTH,
    STAND_IN,
    Case,
    binary_request,
    inputs_of,
    request,
    wanted,
)

REPORTS = np.array([["the fan is very loud"], ["door left open"]], object)


def texts(array: Any) -> Any:
    """Give nested lists of `str`, since the client gives `bytes` for binary data."""
    decode = np.frompyfunc(lambda it: it.decode() if isinstance(it, bytes) else it, 1, 1)
    return np.asarray(decode(array)).tolist()


def binary_strings(shape: list[int], data: bytes) -> tuple[bytes, dict[str, str]]:
    """Write a request for `networks.words` whose binary data may be wrong."""
    tensor = {"name": "x", "datatype": "BYTES", "shape": shape}
    head = json.dumps({"inputs": [tensor | {"parameters": {"binary_data_size": len(data)}}]})
    return head.encode() + data, {JSON_LENGTH: str(len(head))}


class ValuesCase(Case):
    def setUp(self) -> None:
        super().setUp()
        for make in (networks.words, networks.repeat, networks.maybe, networks.lookup):
            onnx.save(make(), self.models / f"{make.__name__}.onnx")
        for name, element in (("floats", networks.FLOAT), ("lines", networks.STRING)):
            onnx.save(networks.sequence(element), self.models / f"{name}.onnx")
        (self.models / "classifier.onnx").symlink_to(CLASSIFIER)


class Values(ValuesCase):
    def answer(self, client: Any, model: str, inputs: Tensors, *names: str) -> dict[str, Any]:
        """Give the outputs as lists, which must be the same in JSON and in binary."""
        names = names or tuple(it["name"] for it in client.get_model_metadata(model)["outputs"])
        answers = []
        for binary in (False, True):
            result = client.infer(model, inputs_of(inputs, binary), outputs=wanted(names, binary))
            given = (output["name"] for output in result.get_response()["outputs"])
            answers.append({name: texts(result.as_numpy(name)) for name in given})
        self.assertEqual(*answers)
        return answers[0]

    def test_strings_come_back_as_they_went_at_any_rank(self) -> None:
        client = self.client("--strict")
        strings = np.array(["", 'a "b" \\', "größe 🙂", "\0\n", "NaN", "x" * 70_000], object)
        for shape, size in [((2, 3), 6), ((), 1), ((0, 4), 0)]:
            x = strings[:size].reshape(shape)
            self.assertEqual(self.answer(client, "words", {"x": x}), {"y": x.tolist()})
        inputs = inputs_of({"x": np.array([b"\xff\xfe"], object)}, True)
        self.assertEqual(client.infer("words", inputs).as_numpy("y").tolist(), [b"\xff\xfe"])
        with self.assertRaisesRegex(InferenceServerException, "400.*not UTF-8"):
            client.infer("words", inputs, outputs=wanted(["y"], False))

    def test_a_classifier_gives_labels_and_its_maps_as_values_and_keys(self) -> None:
        client = self.client()
        described = client.get_model_metadata("classifier")
        self.assertEqual(
            [(it["name"], it["datatype"]) for it in described["inputs"] + described["outputs"]],
            [
                ("report", "BYTES"),
                ("output_label", "BYTES"),
                ("output_probability", "FP32"),
                ("output_probability.keys", "BYTES"),
            ],
        )
        expected = [{"name": "report", "data_type": "TYPE_STRING", "dims": [-1, 1]}]
        self.assertEqual(client.get_model_config("classifier")["input"], expected)
        labels, rows, keys = self.answer(client, "classifier", {"report": REPORTS}).values()
        self.assertEqual(labels, ["noise", "access"])
        self.assertEqual([keys[np.argmax(row)] for row in rows], labels)
        for name, alone in (("output_label", labels), ("output_probability.keys", keys)):
            answer = self.answer(client, "classifier", {"report": REPORTS}, name)
            self.assertEqual(answer, {name: alone})

    def test_a_map_is_given_as_values_and_keys(self) -> None:
        client, keys = self.client(), np.array(["c", "a"], object)
        given: Tensors = {"x": np.array([3, 1], np.float32), "x.keys": keys}
        self.assertEqual(self.answer(client, "lookup", given), {"y": [[1, 0, 3]]})
        with self.assertRaisesRegex(InferenceServerException, "400.*1 keys for 2 values"):
            self.answer(client, "lookup", given | {"x.keys": keys[:1]})

    def test_a_sequence_is_its_elements_and_their_shapes(self) -> None:
        client, shapes = self.client(), np.array([[2] + 11 * [-1], [1] + 11 * [-1]])
        for model, x in [
            ("floats", np.array([1, 2, 3], np.float32)),
            ("lines", np.array(["a", "bc", ""], object)),
        ]:
            answer = self.answer(client, model, {"x": x, "x.shapes": shapes})
            self.assertEqual(answer, {"y": x.tolist(), "y.shapes": shapes.tolist()})

    def test_an_optional_may_be_left_out_and_its_flag_still_holds(self) -> None:
        client, x, yes, no = self.client(), np.ones(1, np.float32), np.array(True), np.array(False)
        self.assertTrue(all(it["optional"] for it in client.get_model_config("maybe")["input"]))
        absent: list[Tensors] = [{}, {"x.present": no}, {"x": x, "x.present": no}]
        for given in absent:
            self.assertEqual(self.answer(client, "maybe", given), {"y.present": False})
        for given in ({"x": x}, {"x": x, "x.present": yes}):
            self.assertEqual(self.answer(client, "maybe", given), {"y": [1], "y.present": True})
        self.assertEqual(self.answer(client, "maybe", {}, "y"), {})
        with self.assertRaisesRegex(InferenceServerException, "400.*no input is given for `x`"):
            self.answer(client, "maybe", {"x.present": yes})

    def test_wrong_strings_are_refused_and_spans_never_show(self) -> None:
        server, one = self.serve(), struct.pack("<I", 1) + b"a"
        for body, headers, reason in [
            (request("x", "BYTES", [2], ["a"]), {}, "has 2 elements, but `data` has 1"),
            (request("x", "BYTES", [1], ["a", "b"]), {}, "has 1 elements, but `data` has 2"),
            (request("x", "BYTES", [1], [1]), {}, "expected strings"),
            (request("x", "INT64", [1], [0]), {}, "expected string of any shape"),
            (request("x.text", "UINT8", [1], [0]), {}, "it has `x` (string of any shape)"),
            (request("x", "BYTES", [], ["a"], outputs=[{"name": "y.text"}]), {}, "no output"),
            (*binary_strings([2], one), "has 2 strings, but the data has 1"),
            (*binary_strings([1], one + b"\0"), "ends within string 1"),
            (*binary_strings([1], b"\xff" * 9), "ends within string 0"),
        ]:
            with self.subTest(reason):
                self.assert_refused(server.infer("words", body, headers), 400, reason)
        self.assertEqual(server.metric("pumice_buffered_bytes"), 0)

    def test_the_limits_on_sizes_hold_for_strings(self) -> None:
        server = self.serve("--max-tensor", "256KiB", "--max-buffered", "4MiB")
        most = (256 << 10) - 8
        for strings, status in [
            (["a" * most], 200),
            (["a" * most + "a"], 413),
            ([""] * 40_000, 413),
        ]:
            in_json = request("x", "BYTES", [len(strings)], strings)
            for message in ((in_json, None), binary_request({"x": np.array(strings, object)})):
                self.assertEqual(server.infer("words", *message).status, status)
        self.assert_refused(
            server.infer("words", bytes(most + 1), {JSON_LENGTH: "0"}), 413, "tensor"
        )
        self.assertEqual(
            server.infer("words", request("x", "BYTES", [], ['":' * 20_000])).status, 200
        )
        # The copies share one text in memory, and would take 20 GB in the reply.
        for binary in (False, True):
            asked = {"binary_data_output": binary}
            body = request("x", "BYTES", [1], ["a" * 200_000], parameters=asked)
            self.assert_refused(server.infer("repeat", body), 413, "--max-buffered")
        self.assert_serves(server)


class Remote(ValuesCase):
    def test_a_remote_run_prints_and_saves_what_a_local_one_does(self) -> None:
        server, given, taken = (
            self.serve("--allow-upload"),
            self.folder / "x.npz",
            self.folder / "y.npz",
        )
        np.savez(given, report=REPORTS.astype(str))
        np.save(self.folder / "bytes.npy", REPORTS.astype(bytes))
        for model, words in [
            ("maybe", ()),
            ("maybe", ("--shape", "x=2")),
            ("lookup", ()),
            ("lines", ()),
            ("classifier", ()),
            ("classifier", ("--text", "größe", "--print-top", 2)),
            ("classifier", ("-i", self.folder / "bytes.npy")),
            ("classifier", ("-i", given)),
        ]:
            path, common = self.models / f"{model}.onnx", (*words, "--device", "cpu", "-o", taken)
            local = self.succeed("run", path, *common).splitlines()
            saved = taken.read_bytes()
            for source in (model, path):
                remote = self.succeed("run", source, "--remote", server.url, *common)
                self.assertEqual((remote.splitlines()[:-1], taken.read_bytes()), (local, saved))
        with np.load(taken) as outputs:
            self.assertEqual(outputs["output_label"].tolist(), ["noise", "access"])
            self.assertEqual(list(outputs)[1:], ["output_probability", "output_probability.keys"])

    def test_a_model_of_strings_is_tuned_and_run_on_a_gpu(self) -> None:
        server = self.serve("--device", "rocm", "--load", "classifier", env=STAND_IN)
        words = ("classifier", "--remote", server.url, "--text", "door left open")
        self.succeed("tune", *words, "-o", self.folder / "tuned.json")
        self.assertIn('"access"', self.succeed("run", *words))
