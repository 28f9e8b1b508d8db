"""Slow clients keep their place until somebody who is moving needs it, and no longer."""

import hashlib
import resource
import select
import socket
import ssl
import subprocess
import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPResponse, HTTPSConnection

from .harness import LOOPBACK, PATIENCE, Case, Reply, Server, request, wait_until

GOOD = request("x", "FP32", [2], [1, 2])
LIVE = b"GET /v2/health/live HTTP/1.1\r\nHost: a\r\n\r\n"
# More than the default of --max-connections.
CROWD = 520
# In seconds. A server that waits for a time-out takes several times as long.
PROMPT = 3.0
TICK = 0.05
MIB = 1 << 20


def head(length: int, line: str = "POST /v2/models/double/infer") -> bytes:
    """Write the headers of a request with a body."""
    return f"{line} HTTP/1.1\r\nHost: a\r\nContent-Length: {length}\r\n\r\n".encode()


def zeros(mebibytes: int) -> bytes:
    """Write a request for a reply of this size."""
    return request("n", "INT64", [1], [mebibytes << 18], parameters={"binary_data_output": True})


class SlowClients(Case):
    def setUp(self) -> None:
        """Allow this process its crowds."""
        super().setUp()
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    def trickle(self, connections: list[socket.socket], more: bytes) -> None:
        """Send `more` on each connection at every tick, until the test ends."""
        stop = threading.Event()

        def repeat() -> None:
            while not stop.wait(TICK):
                for connection in connections:
                    with suppress(OSError):
                        connection.send(more)

        for connection in connections:
            connection.setblocking(False)
        thread = threading.Thread(target=repeat)
        thread.start()
        self.addCleanup(thread.join)
        self.addCleanup(stop.set)

    def send_slowly(self, connection: socket.socket, body: bytes, step: int) -> Reply:
        """Send `step` bytes at every tick, and read the reply."""
        for start in range(0, len(body), step):
            connection.sendall(body[start : start + step])
            time.sleep(TICK)
        return Reply.read(connection)

    def crowd(self, server: Server, first: bytes, size: int = CROWD) -> list[socket.socket]:
        """Open many connections that all start alike."""
        return [self.connect(server, first) for _ in range(size)]

    def assert_prompt(self, server: Server) -> None:
        """Check that a probe and an inference are answered at once."""
        start = time.monotonic()
        self.assertEqual(server.ask("GET", "/v2/health/live").status, 200)
        self.assert_serves(server)
        self.assertLess(time.monotonic() - start, PROMPT)


class Connections(SlowClients):
    def test_connections_that_stand_still_make_room(self) -> None:
        for kind, first in {
            "silent": b"",
            "in the headers": LIVE[:-4],
            "in the body": head(100) + b"{",
            "kept alive": LIVE,
            "refused, with a body to come": head(100, "POST /absent"),
        }.items():
            with self.subTest(kind):
                server = self.serve()
                self.crowd(server, first)
                self.assert_prompt(server)
                self.assertLessEqual(server.metric("pumice_connections"), 512)

    def test_connections_that_trickle_make_room(self) -> None:
        for kind, first, more in [
            ("headers", LIVE[:-2] + b"Long: ", b"a"),
            ("a body", head(MIB), b" "),
            ("a body, just fast enough not to time out", head(MIB), b" " * 1500),
        ]:
            with self.subTest(kind):
                server = self.serve()
                self.trickle(self.crowd(server, first), more)
                self.assert_prompt(server)
                server.kill()

    def test_connections_that_are_kept_busy_take_turns(self) -> None:
        server = self.serve("--max-connections", 4)
        self.trickle(self.crowd(server, LIVE, 4), LIVE)
        self.assert_prompt(server)

    def test_clients_that_never_read_make_room(self) -> None:
        server = self.serve("--max-connections", 4)
        for _ in range(6):
            self.begin(server, "zeros", zeros(8))
        self.assert_prompt(server)

    def test_handshakes_that_stall_make_room(self) -> None:
        key, certificate = self.folder / "key.pem", self.folder / "cert.pem"
        command = "openssl req -x509 -newkey rsa:2048 -noenc -subj /CN=a -addext"
        files = [f"subjectAltName=IP:{LOOPBACK}", "-keyout", str(key), "-out", str(certificate)]
        subprocess.run([*command.split(), *files], check=True, capture_output=True)
        server = self.serve("--tls-cert", certificate, "--tls-key", key)
        self.crowd(server, b"\x16\x03\x01")
        start, trust = time.monotonic(), ssl.create_default_context(cafile=certificate)
        with closing(HTTPSConnection(LOOPBACK, server.port, context=trust)) as probe:
            probe.request("GET", "/v2/health/live")
            self.assertEqual(probe.getresponse().status, 200)
        self.assertLess(time.monotonic() - start, PROMPT)

    def test_idle_connections_leave_descriptors_for_a_load(self) -> None:
        server = self.serve(launcher=["prlimit", "--nofile=128"])
        self.crowd(server, b"", 150)
        self.assert_prompt(server)
        self.assertEqual(server.ask("POST", "/v2/repository/models/demo/load").status, 200)

    def test_idle_connections_make_room_when_descriptors_run_out_later(self) -> None:
        server = self.serve()
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (128, 128))
        self.crowd(server, b"", 150)
        self.assert_prompt(server)

    def test_a_slow_upload_outlasts_a_crowd_of_idle_connections(self) -> None:
        server, body = self.serve(), GOOD.ljust(200_000)
        with ThreadPoolExecutor() as pool:
            slow = pool.submit(self.send_slowly, self.connect(server, head(len(body))), body, 4000)
            time.sleep(1)
            self.crowd(server, b"", 2 * CROWD)
            self.assert_prompt(server)
            self.assertEqual(slow.result().status, 200)

    def test_more_honest_clients_than_connections_are_all_served(self) -> None:
        server = self.serve("--max-connections", 4)

        def ask_often(_: int) -> Iterable[int]:
            with closing(HTTPConnection(LOOPBACK, server.port, timeout=PATIENCE)) as connection:
                for _ in range(100):
                    connection.request("POST", "/v2/models/double/infer", GOOD)
                    yield Reply.of(connection.getresponse()).status

        with ThreadPoolExecutor(8) as pool:
            statuses = pool.map(lambda number: set(ask_often(number)), range(8))
            self.assertEqual(list(statuses), 8 * [{200}])


class Bytes(SlowClients):
    def hog(self, server: Server, sent: int, declared: int) -> list[socket.socket]:
        """Have four unfinished bodies take their share of the buffers."""
        hogs = self.crowd(server, head(declared) + bytes(sent), 4)
        server.await_metric("pumice_buffered_bytes", 4 * sent)
        return hogs

    def test_a_body_that_stalls_yields_its_buffer_and_is_told_so(self) -> None:
        server = self.serve("--client-timeout", 1000)
        hogs = self.hog(server, 64 * MIB - 1, 64 * MIB)
        self.assert_prompt(server)
        self.assertEqual(server.metric("pumice_buffered_bytes"), 3 * (64 * MIB - 1))
        (evicted,) = select.select(hogs, [], [], PATIENCE)[0]
        self.assert_refused(Reply.read(evicted), 408, "another client needed its place")

    def test_a_body_that_trickles_after_a_burst_yields_its_buffer(self) -> None:
        for step in (1, 2000):
            server = self.serve()
            self.trickle(self.hog(server, 62 * MIB, 64 * MIB), b" " * step)
            self.assertEqual(server.infer("double", GOOD.ljust(16 * MIB)).status, 200)

    def test_a_stalled_body_yields_to_a_reply(self) -> None:
        server = self.serve("--max-buffered", "8MiB", "--client-timeout", 1000)
        self.hog(server, MIB, 2 * MIB)
        self.assertEqual(server.infer("zeros", zeros(6)).status, 200)

    def test_a_reply_that_is_not_read_yields_its_buffer(self) -> None:
        server = self.serve("--max-buffered", "64MiB", "--client-timeout", 1000)
        self.begin(server, "zeros", zeros(60))
        server.await_metric("pumice_requests_total", 1, model="zeros", status="200")
        self.assertEqual(server.infer("double", GOOD.ljust(16 * MIB)).status, 200)

    def test_a_stalled_upload_of_a_model_yields_its_space(self) -> None:
        server = self.serve("--allow-upload", "--max-upload", "2MiB", "--client-timeout", 1000)
        self.connect(server, head(2 * MIB, "PUT /v2/pumice/uploads/0") + bytes(2 * MIB - 1))
        wait_until(lambda: server.metric("pumice_upload_bytes") >= 2 * MIB - 1)
        path = f"/v2/pumice/uploads/{hashlib.sha256(bytes(MIB)).hexdigest()}"
        self.assertEqual(server.ask("PUT", path, bytes(MIB)).status, 200)

    def test_the_stalled_body_goes_and_the_slow_one_stays(self) -> None:
        server, body = self.serve("--max-buffered", "4MiB"), GOOD.ljust(2 * MIB)
        slow = self.connect(server, head(len(body)) + body[:-200_000])
        self.begin(server, "double", GOOD.ljust(3 * MIB // 2), missing=1)
        with ThreadPoolExecutor() as pool:
            rest = pool.submit(self.send_slowly, slow, body[-200_000:], 4000)
            time.sleep(1)
            self.assertEqual(server.infer("double", GOOD.ljust(MIB)).status, 200)
            self.assertEqual(rest.result().status, 200)

    def test_a_client_may_pause_while_nobody_needs_its_place(self) -> None:
        server, body = self.serve(), GOOD.ljust(MIB)
        pausing = self.begin(server, "double", body, missing=1)
        time.sleep(2)
        self.assert_prompt(server)
        pausing.sendall(body[-1:])
        self.assertEqual(Reply.read(pausing).status, 200)

    def test_a_slow_reader_gets_all_of_its_reply(self) -> None:
        server = self.serve("--client-timeout", 1)
        response, received = HTTPResponse(self.begin(server, "zeros", zeros(8))), 0
        response.begin()
        for _ in range(60):
            received += len(response.read(32 << 10))
            time.sleep(TICK)
        self.assertGreater(received + len(response.read()), 8 * MIB)
