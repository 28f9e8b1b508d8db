"""Each kind of bad request gets its status, and the server goes on serving."""

import gzip
import json
import select
import shutil
import socket
import struct
from typing import Any

from .harness import FOREVER, JSON_LENGTH, Case, Reply, counting, request

GOOD = request("x", "FP32", [2], [1, 2])


def binary(shape: list[int], claimed: int, data: bytes, **tensor: Any) -> tuple[bytes, Any]:
    """Write the body and the headers of a binary request."""
    tensor = {"name": "x", "datatype": "FP32", "shape": shape} | tensor
    head = json.dumps({"inputs": [tensor | {"parameters": {"binary_data_size": claimed}}]})
    return head.encode() + data, {JSON_LENGTH: str(len(head))}


class BadRequests(Case):
    def test_only_health_is_open_without_the_token(self) -> None:
        server = self.serve("--allow-upload", env={"PUMICE_TOKEN": "sesame"})
        guarded = [
            *(("GET", path) for path in ("/v2", "/metrics", "/v2/models/double", "/absent")),
            *(("POST", f"/v2/repository/models/double/{verb}") for verb in ("load", "unload")),
            ("POST", "/v2/models/double/infer"),
            ("POST", "/v2/pumice/commands/run"),
            ("PUT", "/v2/pumice/uploads/0"),
        ]
        for given in (None, "Bearer sesam", "Bearer sesame2", "Bearer ", "Basic  sesame", "sesame"):
            for method, path in guarded:
                reply = server.ask(method, path, GOOD, {"Authorization": given} if given else {})
                self.assert_refused(reply, 401, "token")
                self.assertEqual(reply.headers["www-authenticate"], "Bearer")
        self.assert_refused(server.infer("double", bytes(20 << 20)), 401, "token")
        for probe in ("live", "ready"):
            self.assertEqual(server.ask("GET", f"/v2/health/{probe}").status, 200)
        self.assert_serves(server, {"Authorization": "bearer sesame"})

    def test_data_that_contradicts_its_description_is_refused(self) -> None:
        server = self.serve()
        twice = json.dumps({"inputs": json.loads(GOOD)["inputs"] * 2}).encode()
        for body, headers, reason in [
            (request("x", "FP32", [3], [1, 2]), {}, "has 3 elements, but `data` has 2"),
            (request("x", "FP32", [1], [1, 2]), {}, "has 1 elements, but `data` has 2"),
            (request("x", "FP32", [-1], [1]), {}, "malformed"),
            (request("x", "FP32", [1] * 13, [1]), {}, "axes"),
            (request("x", "FP32", [0, 2**62, 2**62], []), {}, "too large"),
            (request("x", "FP32", [1, 2], [1, 2]), {}, "shape"),
            (request("x", "INT32", [1], [1]), {}, "type"),
            (request("x", "BYTES", [1], ["a"]), {}, "found string"),
            (request("x", "TEXT", [1], ["a"]), {}, "no model takes `TEXT`"),
            (request("x", "FP32", [1], [1e39]), {}, "does not fit"),
            (request("x", "FP32", [1], None), {}, "either `data` or"),
            (request("z", "FP32", [1], [1]), {}, "no input `z`"),
            (request("x", "FP32", [1], [1], outputs=[{"name": "z"}]), {}, "no output `z`"),
            (request("x", "FP32", [1], [1], outputs=[{"name": "y"}] * 2), {}, "twice"),
            (request("x", "FP32", [1], [1], parameters={"timeout": "soon"}), {}, "`timeout`"),
            (twice, {}, "twice"),
            (b'{"inputs": []}', {}, "no input is given"),
            (b"", {}, "malformed"),
            (GOOD[:-5], {}, "malformed"),
            (GOOD.replace(b"[1, 2]", b"[" * 10**5 + b"]" * 10**5), {}, "recursion"),
            (GOOD, {JSON_LENGTH: "9999"}, "the body has only"),
            (GOOD, {JSON_LENGTH: "-1"}, "no length"),
            (GOOD, {"Content-Encoding": "gzip"}, "decompress"),
            (*binary([3], 8, bytes(8)), "takes 12 bytes, not 8"),
            (*binary([3], 12, bytes(8)), "the body has 8 left"),
            (*binary([2], 8, bytes(12)), "4 bytes of data belong to no input"),
            (*binary([1], 1, b"\2", datatype="BOOL"), "no bool"),
        ]:
            with self.subTest(reason):
                self.assert_refused(server.infer("double", body, headers), 400, reason)
        self.assert_serves(server)
        self.assertEqual(server.metric("pumice_buffered_bytes"), 0)

    def test_the_limits_on_sizes_hold_however_a_body_comes(self) -> None:
        limits = ("--max-body", "1MiB", "--max-tensor", "4KiB", "--max-buffered", "4MiB")
        server = self.serve(*limits, "--option", "mem_limit=32MiB")
        self.assertEqual(server.infer("double", GOOD.ljust(1 << 20)).status, 200)
        self.assertEqual(server.infer("double", *binary([1024], 4096, bytes(4096))).status, 200)
        for body, headers, flag in [
            (GOOD.ljust((1 << 20) + 1), {}, "--max-body"),
            (bytes(30 << 20), {}, "--max-body"),
            (iter([bytes(1 << 16)] * 64), {}, "--max-body"),
            (gzip.compress(bytes(50 << 20)), {"Content-Encoding": "gzip"}, "--max-body"),
            (*binary([1025], 4100, bytes(4100)), "--max-tensor"),
            (request("x", "FP32", [2**40, 2**40], [1]), {}, "--max-tensor"),
        ]:
            self.assert_refused(server.infer("double", body, headers), 413, flag)
        for count, status, reason in [(2 << 20, 413, "--max-buffered"), (1 << 30, 507, "limit")]:
            reply = server.infer("zeros", request("n", "INT64", [1], [count]))
            self.assert_refused(reply, status, reason)
        head = "POST /v2/models/double/infer HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: "
        unsent = self.connect(server, f"{head}{2**60}\r\n\r\n".encode())
        self.assertEqual(unsent.recv(12), b"HTTP/1.1 413")
        self.assert_serves(server)

    def test_json_does_not_swell_as_it_is_parsed(self) -> None:
        server, infer, count = self.serve("--allow-upload"), "/v2/models/double/infer", 1 << 19
        outputs = [{"name": "", "parameters": {"": 0}}] * count
        for path, fields, status, reason in [
            (infer, {"inputs": [], "outputs": outputs}, 413, "keys"),
            (infer, {"inputs": [{"shape": [0] * 16 * count}]}, 400, "axes"),
            (infer, {"inputs": [], "outputs": [[""]] * count}, 400, "16384 tensors"),
            (infer, {"inputs": [["", "", [], None, None]] * count}, 400, "16384 tensors"),
            ("/v2/pumice/commands/run", {"flags": [["a", "b"]] * 4 * count}, 413, "larger than"),
            ("/v2/pumice/uploads", outputs, 413, "larger than"),
            ("/v2/repository/index", {"parameters": dict.fromkeys(range(count))}, 413, "larger"),
        ]:
            self.assert_refused(server.ask("POST", path, json.dumps(fields)), status, reason)
        self.assert_serves(server)

    def test_wrong_paths_methods_and_origins_are_told_apart(self) -> None:
        shutil.copy(self.models / "double.onnx", self.folder / "outside.onnx")
        server = self.serve()
        for name in ("..%2Foutside", f"{self.folder}/outside".replace("/", "%2F"), "%00", "%ff"):
            reply = server.ask("POST", f"/v2/repository/models/{name}/load")
            self.assert_refused(reply, 404, "there is no model")
        self.assert_refused(server.infer("absent", GOOD), 404, "there is no model `absent`")
        self.assert_refused(server.ask("GET", "/v2/models/double/infer"), 405, "POST")
        self.assert_refused(server.infer("double", GOOD, {"Content-Encoding": "br"}), 415, "gzip")
        self.assert_refused(server.infer("double", GOOD, {"Origin": "null"}), 403, "web pages")
        self.assertEqual(Reply.read(self.connect(server, b"\x16\x03 hello\r\n\r\n")).status, 400)
        self.assert_serves(server)
        self.assertNotIn(b"absent", server.ask("GET", "/metrics").body)


class BadConnections(Case):
    def test_a_cut_body_is_a_bad_request(self) -> None:
        server = self.serve()
        connection = self.begin(server, "double", GOOD, missing=5)
        connection.shutdown(socket.SHUT_WR)
        self.assert_refused(Reply.read(connection), 400, "broke off")
        self.assert_serves(server)

    def test_slow_clients_time_out(self) -> None:
        server = self.serve("--client-timeout", 0.3)
        idle, headless = self.connect(server), self.connect(server, b"GET /v2 HTTP/1.1\r\nHo")
        stalled = self.begin(server, "double", GOOD, missing=5)
        dripping = self.begin(server, "double", bytes(300), missing=300)
        while not select.select([dripping], [], [], 0.05)[0]:
            dripping.sendall(b" ")
        for connection in (headless, stalled, dripping):
            self.assert_refused(Reply.read(connection), 408, "too slow")
        self.assertEqual(idle.recv(1), b"")
        self.assert_serves(server)

    def test_slow_clients_take_no_place_in_the_queue(self) -> None:
        server = self.serve("--workers", 1, "--queue", 0, "--client-timeout", 60)
        slow = [self.begin(server, "double", GOOD, missing=1) for _ in range(100)]
        server.await_metric("pumice_buffered_bytes", 100 * (len(GOOD) - 1))
        self.assert_serves(server)
        slow[0].sendall(GOOD[-1:])
        self.assertEqual(Reply.read(slow[0]).status, 200)

    def test_bodies_that_wait_for_a_run_share_one_limit(self) -> None:
        server = self.serve("--max-buffered", "1MiB", "--timeout", 1000)
        first, body = (
            self.begin(server, "count", counting(FOREVER).ljust(600_000)),
            GOOD.ljust(600_000),
        )
        server.await_metric("pumice_requests_admitted", 1)
        self.assert_refused(server.infer("double", body), 503, "buffers are full")
        first.close()
        server.await_metric("pumice_buffered_bytes", 0)
        self.assertEqual(server.infer("double", body).status, 200)

    def test_a_client_that_never_reads_loses_its_reply(self) -> None:
        server = self.serve("--client-timeout", 0.3)
        body = request("n", "INT64", [1], [8 << 20], parameters={"binary_data_output": True})
        self.begin(server, "zeros", body)
        server.await_metric("pumice_requests_total", 1, model="zeros", status="200")
        server.await_metric("pumice_buffered_bytes", 0)
        self.assert_serves(server)

    def test_the_work_of_a_client_that_vanishes_is_stopped(self) -> None:
        server = self.serve("--workers", 1, "--timeout", 1000)
        running, waiting = (self.begin(server, "count", counting(FOREVER)) for _ in range(2))
        server.await_metric("pumice_requests_admitted", 2)
        # One resets its connection, and the other closes it.
        waiting.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        waiting.close()
        running.close()
        server.await_metric("pumice_requests_admitted", 0)
        self.assertEqual(server.metric("pumice_requests_total", model="count", status="499"), 2)
        self.assert_serves(server)
