"""Servers as child processes, and plain ways to talk to them."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
import unittest
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path
from typing import Any

import numpy as np
import tritonclient.http as triton
from prometheus_client.parser import text_string_to_metric_families
from tritonclient.utils import np_to_triton_dtype

from tests.models.cache import CACHE, RELEASE_BINARY, ROOT
from tests.models.layout import Tensors

from . import networks

LOOPBACK = "127.0.0.1"
JSON_LENGTH = "inference-header-content-length"
DEMO = ROOT / "tests/demo"
CLASSIFIER = ROOT / "tests/cases/text-classifier/model.onnx"
STAND_IN = {"ROCM_PATH": str(CACHE / "stand-in")}
# The longest wait for anything, so that a bug fails a test and does not hang it.
PATIENCE = 60.0
# A count that `networks.count` never reaches.
FOREVER = 2**60

Settings = Mapping[str, str]


def environment(settings: Settings | None) -> dict[str, str]:
    """Add `settings` to ours, less what would choose a token, a GPU or a supervisor."""
    unwanted = ("PUMICE_TOKEN", "ROCM_PATH", "NOTIFY_SOCKET")
    return {key: text for key, text in os.environ.items() if key not in unwanted} | {
        **(settings or {})
    }


def pumice(*words: object, env: Settings | None = None) -> subprocess.CompletedProcess[str]:
    """Run the command to its end."""
    command = [str(RELEASE_BINARY), *map(str, words)]
    return subprocess.run(
        command, capture_output=True, text=True, env=environment(env), timeout=PATIENCE, check=False
    )


def wait_until(holds: Callable[[], object]) -> None:
    """Return when `holds` does."""
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline, "it never came about"
        time.sleep(0.01)


def request(name: str, datatype: str, shape: list[int], data: object, **more: object) -> bytes:
    """Write an inference request with one input, in JSON."""
    tensor = {"name": name, "datatype": datatype, "shape": shape, "data": data}
    return json.dumps({"inputs": [tensor], **more}).encode()


def counting(n: int, **more: object) -> bytes:
    """Write a request for `networks.count`."""
    return request("n", "INT64", [], [n], **more)


def binary_request(tensors: Tensors) -> tuple[bytes, Settings]:
    """Write the body and the headers of a request whose inputs and outputs are binary."""
    body, length = triton.InferenceServerClient.generate_request_body(inputs_of(tensors, True))
    return body, {JSON_LENGTH: str(length)}


def inputs_of(tensors: Tensors, binary: bool) -> list[Any]:
    """Wrap arrays for the client."""
    return [
        triton.InferInput(
            name, list(array.shape), np_to_triton_dtype(array.dtype)
        ).set_data_from_numpy(array, binary)
        for name, array in tensors.items()
    ]


def wanted(names: Iterable[str], binary: bool) -> list[Any]:
    """Name outputs for the client."""
    return [triton.InferRequestedOutput(name, binary) for name in names]


@dataclass
class Reply:
    """A whole HTTP response."""

    status: int
    headers: dict[str, str]
    body: bytes

    @classmethod
    def of(cls, response: HTTPResponse) -> "Reply":
        """Read the rest of `response`."""
        headers = {name.lower(): text for name, text in response.getheaders()}
        return cls(response.status, headers, response.read())

    @classmethod
    def read(cls, connection: socket.socket) -> "Reply":
        """Read one from a bare socket."""
        response = HTTPResponse(connection)
        response.begin()
        return cls.of(response)

    @property
    def json(self) -> Any:
        """Parse the body."""
        return json.loads(self.body)


class Server:
    """A `pumice serve` that is listening."""

    def __init__(
        self,
        words: list[str],
        env: Settings | None = None,
        binary: Path = RELEASE_BINARY,
        launcher: Sequence[str] = (),
    ) -> None:
        self.process = subprocess.Popen(
            [*launcher, binary, "serve", *words],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=environment(env),
        )
        self.log = ""
        for line in self.process.stdout or ():
            self.log += line
            if line.startswith("listening on "):
                self.url = line.split()[-1]
                self.port = int(self.url.rpartition(":")[2])
                return
        raise AssertionError(f"the server exited with {self.wait()}: {self.log}")

    def ask(
        self, method: str, path: str, body: Any = None, headers: Settings | None = None
    ) -> Reply:
        """Make one request on a connection of its own."""
        connection = HTTPConnection(LOOPBACK, self.port, timeout=PATIENCE)
        try:
            connection.request(method, path, body, dict(headers or {}))
            return Reply.of(connection.getresponse())
        finally:
            connection.close()

    def infer(self, model: str, body: Any, headers: Settings | None = None) -> Reply:
        """Post to a model."""
        return self.ask("POST", f"/v2/models/{model}/infer", body, headers)

    def metric(self, name: str, **labels: str) -> float:
        """Sum the samples that have these labels, as Prometheus's own parser reads them."""
        families = text_string_to_metric_families(self.ask("GET", "/metrics").body.decode())
        samples = (sample for family in families for sample in family.samples)
        chosen = (s for s in samples if s.name == name and labels.items() <= s.labels.items())
        return float(sum(sample.value for sample in chosen))

    def await_metric(self, name: str, value: float, **labels: str) -> None:
        """Return when a metric has this value."""
        wait_until(lambda: self.metric(name, **labels) == value)

    def wait(self) -> int:
        """Give its exit status, once it has one."""
        if self.process.stdout and not self.process.stdout.closed:
            self.log += self.process.communicate(timeout=PATIENCE)[0]
        return self.process.returncode

    def kill(self) -> None:
        """End it without a drain."""
        self.process.kill()
        self.wait()


class Case(unittest.TestCase):
    """A test with a folder of small models, and servers that end with it."""

    def setUp(self) -> None:
        """Make the folders."""
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.models = networks.fill(self.folder / "models")
        shutil.copy(DEMO / "model.onnx", self.models / "demo.onnx")
        self.scratch = self.folder / "scratch"
        self.scratch.mkdir()

    def serve(
        self,
        *words: object,
        port: int = 0,
        env: Settings | None = None,
        launcher: Sequence[str] = (),
    ) -> Server:
        """Start a server, on the CPU unless `words` name a device."""
        flags = ["--models", self.models, "--listen", f"{LOOPBACK}:{port}", *words]
        flags += [] if "--device" in words else ["--device", "cpu"]
        # Counting to FOREVER would else end within seconds, at the limit.
        flags += ["--option", "max_loop_trips=none"]
        server = Server(
            list(map(str, flags)), {"TMPDIR": str(self.scratch), **(env or {})}, launcher=launcher
        )
        self.addCleanup(server.kill)
        return server

    def client(self, *words: object) -> Any:
        """Start a server, and give NVIDIA's client for it."""
        port = self.serve(*words).port
        return self.enterContext(triton.InferenceServerClient(f"{LOOPBACK}:{port}"))

    def connect(self, server: Server, first: bytes = b"") -> socket.socket:
        """Open a bare connection, and send something."""
        connection = self.enterContext(socket.create_connection((LOOPBACK, server.port), PATIENCE))
        connection.sendall(first)
        return connection

    def begin(self, server: Server, model: str, body: bytes, missing: int = 0) -> socket.socket:
        """Send an inference request but for its last `missing` bytes, and leave the reply."""
        head = f"POST /v2/models/{model}/infer HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}"
        return self.connect(server, f"{head}\r\n\r\n".encode() + body[: len(body) - missing])

    def succeed(self, *words: object, env: Settings | None = None) -> str:
        """Run a command that must work, and give what it printed."""
        done = pumice(*words, env=env)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def assert_fails(self, reason: str, *words: object, env: Settings | None = None) -> None:
        """Run a command that must fail for `reason`."""
        done = pumice(*words, env=env)
        self.assertEqual(done.returncode, 1, done.stderr)
        self.assertIn(reason, done.stderr)

    def run_locally(self, model: str, inputs: Tensors) -> Tensors:
        """Give the outputs of `pumice run` on a model of the folder."""
        given, taken = self.folder / "given.npz", self.folder / "taken.npz"
        np.savez(given, allow_pickle=False, **inputs)
        path = self.models / f"{model}.onnx"
        self.succeed("run", path, "--device", "cpu", "-i", given, "-o", taken)
        with np.load(taken) as outputs:
            return dict(outputs)

    def assert_refused(self, reply: Reply, status: int, reason: str) -> None:
        """Check a refusal, which is in the protocol's form."""
        self.assertEqual(reply.status, status, reply.body[:500])
        self.assertIn(reason, reply.json["error"])

    def assert_serves(self, server: Server, headers: Settings | None = None) -> None:
        """Check that an ordinary request gets the right answer."""
        reply = server.infer("double", request("x", "FP32", [2], [1.5, -4]), headers)
        self.assertEqual(reply.status, 200, reply.body)
        self.assertEqual(reply.json["outputs"][0]["data"], [3, -8])
