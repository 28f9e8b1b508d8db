"""Triton's layout: a folder for each model, with one for each version."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from tritonclient.utils import InferenceServerException

from . import networks
from .harness import Case, inputs_of

ONE = inputs_of({"x": np.ones(512, np.float32)}, True)
CONFIG = """# As Triton's documents write it.
name: "scale.v1"
platform: "onnxruntime_onnx"
max_batch_size : 0
input [ { name: "x" data_type: TYPE_FP32 dims: [ -1 ] } ]
output [ { name: "y", data_type: TYPE_FP32, dims: [ -1 ], label_filename: "a#.txt" } ]
instance_group [ { count: 2 kind: KIND_GPU gpus: [ 0 ] } ]
dynamic_batching { }
parameters { key: "intra_op_thread_count" value: { string_value: "0" } }
parameters [ { key: "threads" value { string_value: "7" } } ]
"""
NAME = "scale.v1"


class Repository(Case):
    def setUp(self) -> None:
        super().setUp()
        self.model = self.models / NAME
        for version in (1, 2, 10):
            self.store(version)
        # Neither is a version.
        for name in ("011", "warmup"):
            (self.model / name).mkdir()

    def store(self, version: int, file: str = "model.onnx") -> Path:
        """Save a model that multiplies by its version, with its weights beside it."""
        path = self.model / str(version) / file
        path.parent.mkdir(parents=True, exist_ok=True)
        onnx.save(networks.scale(version), path, save_as_external_data=True, location="w.bin")
        return path

    def configure(self, more: str) -> None:
        (self.model / "config.pbtxt").write_text(CONFIG + more)

    def assert_versions(self, client: Any, *versions: int) -> None:
        """Check all the ways in which a client learns which versions are served."""
        names = [str(version) for version in versions]
        self.assertEqual(client.get_model_metadata(NAME)["versions"], names)
        index = [entry for entry in client.get_model_repository_index() if entry["name"] == NAME]
        self.assertEqual(index, [{"name": NAME, "version": it, "state": "READY"} for it in names])
        for name in ("1", "2", "3", "10", "11", "01", "latest"):
            self.assertEqual(client.is_model_ready(NAME, name), name in names)
        for asked, name in [("", names[-1]), *zip(names, names, strict=True)]:
            result = client.infer(NAME, ONE, model_version=asked)
            self.assertEqual(result.get_response()["model_version"], name)
            self.assertEqual(result.as_numpy("y")[0], int(name))
        self.assertEqual(client.get_model_metadata(NAME, names[0])["versions"], names[:1])

    def test_the_highest_version_is_served_unless_a_policy_says_otherwise(self) -> None:
        client = self.client("--strict")
        self.assert_versions(client, 10)
        with self.assertRaisesRegex(InferenceServerException, r"404.*not loaded, only \[10\]"):
            client.infer(NAME, ONE, model_version="2")
        for policy, versions in [
            ("", [10]),
            ("version_policy: { all: {}}", [1, 2, 10]),
            ("version_policy { latest { num_versions: 2 } }", [2, 10]),
            ("version_policy: { specific: { versions: [2, 1, 3]}}", [1, 2]),
        ]:
            self.configure(policy)
            client.load_model(NAME)
            self.assert_versions(client, *versions)
        asked = {"backend": "onnxruntime", "version_policy": {"all": {}}}
        client.load_model(NAME, config=json.dumps(asked))
        self.assert_versions(client, 1, 2, 10)
        self.assertEqual(client.get_model_config(NAME, "2")["version_policy"], {"all": {}})

    def test_a_load_takes_up_new_versions_only_if_all_of_them_work(self) -> None:
        self.configure("version_policy { latest { num_versions: 2 } }")
        client = self.client("--load", NAME)
        (self.model / "11").mkdir()
        with self.assertRaisesRegex(InferenceServerException, f"400] {NAME}/11 has no model.onnx"):
            client.load_model(NAME)
        self.assert_versions(client, 2, 10)
        self.store(11)
        client.load_model(NAME)
        self.assert_versions(client, 10, 11)
        client.unload_model(NAME, unload_dependents=True)
        self.assertFalse(client.is_model_ready(NAME, "11"))
        entry = {"name": NAME, "state": "UNAVAILABLE", "reason": "unloaded"}
        self.assertIn(entry, client.get_model_repository_index())

    def test_the_file_may_be_compiled_a_folder_or_named_otherwise(self) -> None:
        client = self.client()
        self.store(11, "model.onnx/model.onnx")
        client.load_model(NAME)
        self.assert_versions(client, 11)
        source = self.store(12)
        self.succeed("compile", source, "--arch", "cpu", "-o", source.with_suffix(".pumice"))
        source.write_text("not a model")
        client.load_model(NAME)
        self.assert_versions(client, 12)
        self.store(13, "other.onnx")
        self.configure('default_model_filename: "other.onnx"')
        client.load_model(NAME)
        self.assert_versions(client, 13)

    def test_a_config_that_cannot_be_followed_fails_the_load(self) -> None:
        client = self.client()
        for more, reason in [
            ("input [ {", "config.pbtxt: line 11: expected"),
            ("sequence_batching { }", "`sequence_batching` is unsupported"),
            ("version_policy { specific { versions: 3 } }", "no version that its policy takes"),
            ("version_policy { latest { num_versions: many } }", "`many` for a number"),
            ('default_model_filename: "../../double.onnx"', "not the plain name"),
        ]:
            self.configure(more)
            with self.assertRaisesRegex(InferenceServerException, f"400.*{reason}"):
                client.load_model(NAME)
        self.assert_versions(client, 10)

    def test_a_file_comes_before_a_folder_and_other_folders_are_no_models(self) -> None:
        shutil.copy(self.models / "double.onnx", self.models / f"{NAME}.onnx")
        (self.models / "weights/1").mkdir(parents=True)
        client = self.client("--strict")
        self.assertEqual(client.get_model_metadata(NAME)["versions"], ["1"])
        self.assertNotIn("weights", [it["name"] for it in client.get_model_repository_index()])

    def test_options_lie_over_the_config_and_a_remote_run_takes_the_served_version(self) -> None:
        self.configure(
            'parameters { key: "fp16_enable" value { string_value: "1" } }'
            'parameters { key: "keep_f32" value { string_value: "Add" } }'
        )
        (self.models / f"{NAME}.options").write_text("keep_f32=Mul\noptimize=0")
        (self.model / "10/model.options").write_text("optimize=1")
        server, saved = self.serve(), self.folder / "y.npy"
        parameters = server.ask("GET", f"/v2/models/{NAME}/config").json["parameters"]
        found = {key: value["string_value"] for key, value in parameters.items()}
        self.assertEqual(found, {"fp16_enable": "1", "keep_f32": "Mul", "optimize": "1"})
        self.store(11)
        self.succeed("run", NAME, "--remote", server.url, "--fill-mode", "ones", "-o", saved)
        self.assertEqual(np.load(saved)[0], 10)
