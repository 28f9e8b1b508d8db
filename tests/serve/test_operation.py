"""A server's life: its start, its queue and memory, its drain, and the loss of its GPU."""

import json
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import numpy as np
import onnx

from tests.models.cache import RELEASE_BINARY, ROOT

from . import networks
from .harness import (
    FOREVER,
    LOOPBACK,
    PATIENCE,
    STAND_IN,
    Case,
    Reply,
    Server,
    binary_request,
    counting,
    pumice,
    request,
    wait_until,
)

ROW = request("x", "FP32", [1, 512], [1] * 512)


def is_ready(server: Server) -> bool:
    """Ask the readiness probe."""
    return server.ask("GET", "/v2/health/ready").status == 200


def load(server: Server, model: str, verb: str = "load") -> Reply:
    """Load or unload."""
    return server.ask("POST", f"/v2/repository/models/{model}/{verb}")


class Start(Case):
    def test_another_address_than_loopback_needs_a_token(self) -> None:
        # With no model folder, not even a broken guard would let it go on to bind.
        words = ("serve", "--models", self.folder / "absent", "--listen")
        for address in ("0.0.0.0:8000", "[::]:8000"):
            self.assert_fails("needs a token", *words, address)
            self.assert_fails("one word", *words, address, env={"PUMICE_TOKEN": " "})
            self.assert_fails("cannot read", *words, address, env={"PUMICE_TOKEN": "sesame"})

    def test_a_broken_model_is_listed_with_its_reason_or_stops_a_strict_start(self) -> None:
        (self.models / "broken.onnx").write_text("not a model")
        server = self.serve()
        entry = server.ask("POST", "/v2/repository/index").json[0]
        self.assertEqual((entry["name"], entry["state"]), ("broken", "UNAVAILABLE"))
        self.assertRegex(entry["reason"], "^broken.onnx: ")
        self.assertEqual(server.metric("pumice_model_ready", model="broken"), 0)
        self.assert_serves(server)
        words = ("serve", "--models", self.models, "--device", "cpu", "--listen")
        self.assert_fails("broken.onnx", *words, f"{LOOPBACK}:0", "--strict")
        self.assert_fails("cannot listen", *words, f"{LOOPBACK}:{server.port}")

    def test_systemd_takes_the_unit_and_hears_of_readiness_and_of_stopping(self) -> None:
        unit = self.folder / "pumice.service"
        shipped = (ROOT / "host/systemd/pumice.service").read_text()
        unit.write_text(shipped.replace("/usr/bin/pumice", str(RELEASE_BINARY)))
        command = ["systemd-analyze", "verify", str(unit)]
        verdict = subprocess.run(command, capture_output=True, text=True, check=True)
        self.assertNotIn("pumice", verdict.stderr)

        path = str(self.folder / "notify")
        for address, variable in [(path, path), (f"\0{path}", f"@{path}")]:
            manager = self.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
            manager.bind(address)
            manager.settimeout(PATIENCE)
            server = self.serve(env={"NOTIFY_SOCKET": variable})
            self.assertEqual(manager.recv(99), b"READY=1")
            server.process.terminate()
            self.assertEqual((manager.recv(99), server.wait()), (b"STOPPING=1", 0))


class ModelOptions(Case):
    def setUp(self) -> None:
        super().setUp()
        for name in ("plain", "half"):
            onnx.save(networks.dense(1), self.models / f"{name}.onnx")

    def load_with(self, server: Server, model: str, **parameters: object) -> Reply:
        body = json.dumps({"parameters": parameters})
        return server.ask("POST", f"/v2/repository/models/{model}/load", body)

    def answer(self, server: Server, model: str) -> object:
        return server.infer(model, ROW).json["outputs"][0]["data"]

    def test_a_file_lies_over_the_server_and_a_request_over_the_file(self) -> None:
        (self.models / "half.options").write_text("# Smaller\n\n bf16_enable = 1\n")
        server = self.serve()
        plain, half = self.answer(server, "plain"), self.answer(server, "half")
        self.assertNotEqual(plain, half)
        given = {"migraphx_bf16_enable": {"string_value": "true"}}
        self.load_with(server, "plain", config=json.dumps({"parameters": given}))
        self.load_with(server, "half", bf16_enable=False)
        self.assertEqual([self.answer(server, name) for name in ("half", "plain")], [plain, half])
        config = server.ask("GET", "/v2/models/plain/config").json
        self.assertEqual(config["parameters"], {"bf16_enable": {"string_value": "1"}})
        self.assertEqual(load(server, "half").status, 200)
        self.assertEqual(self.answer(server, "half"), half)

    def test_a_remote_run_has_the_options_that_its_model_is_served_with(self) -> None:
        (self.models / "half.options").write_text("bf16_enable=1")
        server = self.serve("--option", "fp16_enable=1")
        self.load_with(server, "plain", fp16_enable=0, fp8_enable=1)
        for model, precision in (("half", "^bf16[^;]*$"), ("plain", "^fp8[^;]*$")):
            ran = pumice("run", model, "--remote", server.url, "--json")
            self.assertRegex(json.loads(ran.stdout)["precision"], precision)
        ran = pumice("run", "half", "--remote", server.url, "--option", "fp16_enable=1", "--json")
        self.assertRegex(json.loads(ran.stdout)["precision"], "^f16[^;]*$")

    def test_the_file_reads_the_same_however_it_was_saved(self) -> None:
        file, text = self.models / "half.options", "bf16_enable=1\r\n# Größe\r\n"
        file.write_text(text, "utf-8")
        server = self.serve()
        expected = self.answer(server, "half")
        for encoding in ("utf-8-sig", "utf-16", "latin-1"):
            file.write_text(text, encoding)
            self.assertEqual(load(server, "half").status, 200, encoding)
            self.assertEqual(self.answer(server, "half"), expected)

    def test_paths_in_the_file_start_from_the_folder_and_its_mistakes_are_named(self) -> None:
        (self.models / "ranges.json").write_text('{"x": [-1, 1]}')
        file = self.models / "half.options"
        file.write_text("int8_enable=1\nmigraphx_int8_calibration_table_name=ranges.json")
        server = self.serve()
        quantised = self.answer(server, "half")
        self.assertNotEqual(quantised, self.answer(server, "plain"))
        for text, words in (
            ("\nfp16", "half.options, line 2: expected KEY=VALUE"),
            ("fp16_enabel=1", "the nearest is `fp16_enable`"),
            ("mem_limit=1GiB", "`mem_limit` belongs to the runtime"),
        ):
            file.write_text(text)
            reply = load(server, "half")
            self.assert_refused(reply, 400, words)
            self.assertNotIn(str(self.folder), reply.json["error"])
        self.assertEqual(self.answer(server, "half"), quantised)

    def test_a_request_can_name_no_file_and_lift_no_limit(self) -> None:
        server, target = self.serve(), str(self.folder / "named")
        for key, value in (
            ("migraphx_int8_calibration_table_name", target),
            ("migraphx_model_cache_dir", target),
            ("max_nodes", "none"),
            ("mem_limit", "none"),
            ("reserve_runs", "2"),
        ):
            config = json.dumps({"parameters": {key: {"string_value": value}}})
            for parameters in ({key: value}, {"config": config}):
                self.assert_refused(self.load_with(server, "plain", **parameters), 403, key)
        self.assertFalse((self.folder / "named").exists())
        self.assert_refused(self.load_with(server, "plain", fp16_enable=2), 400, "`fp16_enable`")
        batching = '{"max_batch_size": 8}'
        self.assert_refused(self.load_with(server, "plain", config=batching), 400, "max_batch_size")
        self.assertEqual(server.metric("pumice_model_ready", model="plain"), 1)


class Load(Case):
    def test_a_full_queue_refuses_at_once_and_health_still_answers(self) -> None:
        server = self.serve("--workers", 1, "--queue", 1, "--timeout", 1000)
        running = self.begin(server, "count", counting(FOREVER))
        server.await_metric("pumice_requests_admitted", 1)
        waiting = self.begin(server, "count", counting(7))
        server.await_metric("pumice_requests_admitted", 2)
        refusal = server.infer("count", counting(1))
        self.assert_refused(refusal, 503, "the queue is full")
        self.assertEqual(refusal.headers["retry-after"], "1")
        self.assertTrue(is_ready(server))
        running.close()
        self.assertEqual(Reply.read(waiting).json["outputs"][0]["data"], [7])
        self.assertEqual(server.metric("pumice_run_seconds_count", model="count"), 1)
        self.assertEqual(server.metric("pumice_inference_seconds_bucket", le="+Inf"), 1)

    def test_an_urgent_model_waits_behind_no_other(self) -> None:
        (self.models / "double.options").write_text("urgent=1")
        server = self.serve("--workers", 1, "--queue", 1, "--timeout", 1000)
        for count in (1, 2):
            self.begin(server, "count", counting(FOREVER))
            server.await_metric("pumice_requests_admitted", count)
        self.assert_refused(server.infer("count", counting(1)), 503, "the queue is full")
        self.assert_serves(server)

    def test_a_deadline_covers_the_wait_and_cannot_be_lengthened(self) -> None:
        server = self.serve("--workers", 1, "--timeout", 1)
        running = self.begin(server, "count", counting(FOREVER, parameters={"timeout": 10**12}))
        server.await_metric("pumice_requests_admitted", 1)
        hurried = server.infer("count", counting(1, parameters={"timeout": 20_000}))
        self.assert_refused(hurried, 504, "deadline of 20ms")
        self.assert_refused(Reply.read(running), 504, "deadline of 1s")
        self.assert_serves(server)

    def test_a_long_step_that_times_out_frees_its_worker_and_the_server_stays(self) -> None:
        onnx.save(networks.correlate(), self.models / "correlate.onnx")
        server = self.serve("--workers", 1, "--timeout", 1, "--stall-timeout", 0.001)
        signal = np.ones((1, 1, 1_500_000), np.float32)
        body, headers = binary_request({"signal": signal, "pattern": signal[..., :500_000]})
        self.assert_refused(server.infer("correlate", body, headers), 504, "deadline of 1s")
        self.assert_serves(server)
        self.assertTrue(is_ready(server))

    def test_a_load_stops_when_its_client_leaves(self) -> None:
        onnx.save(networks.chain(200_000), self.models / "chain.onnx")
        server = self.serve("--load", "double")
        loading = self.connect(server, b"POST /v2/repository/models/chain/load HTTP/1.1\r\n\r\n")
        server.await_metric("pumice_requests_admitted", 1)
        loading.close()
        server.await_metric("pumice_requests_admitted", 0)
        self.assertEqual(server.metric("pumice_model_ready", model="chain"), 0)

    def test_models_share_one_budget(self) -> None:
        for name in ("first", "second"):
            onnx.save(networks.dense(8), self.models / f"{name}.onnx")
        server = self.serve("--option", "mem_limit=14MiB", "--load", "first")
        answer = server.infer("first", ROW).json["outputs"]
        self.assert_refused(load(server, "second"), 507, "limit")
        self.assertEqual(server.infer("first", ROW).json["outputs"], answer)
        self.assertEqual(load(server, "first", "unload").status, 200)
        self.assertEqual(server.metric("pumice_memory_bytes"), 0)
        self.assertEqual(load(server, "second").status, 200)
        self.assertEqual(server.infer("second", ROW).json["outputs"], answer)
        self.assertTrue(8 << 20 <= server.metric("pumice_memory_peak_bytes") <= 14 << 20)

    def test_a_file_that_is_overwritten_changes_nothing_until_it_loads(self) -> None:
        path = self.models / "dense.onnx"
        onnx.save(networks.dense(1, seed=1), path)
        server = self.serve("--device", "portable")
        old = server.infer("dense", ROW).json
        path.write_bytes(path.read_bytes()[:1000])
        self.assert_refused(load(server, "dense"), 400, "dense.onnx")
        self.assertEqual(server.infer("dense", ROW).json, old)
        onnx.save(networks.dense(1, seed=2), path)
        self.assertEqual(load(server, "dense").status, 200)
        self.assertNotEqual(server.infer("dense", ROW).json["outputs"], old["outputs"])

    def test_swaps_and_failed_loads_under_load_lose_no_request(self) -> None:
        path = self.models / "dense.onnx"
        files = [networks.dense(1, seed).SerializeToString() for seed in (1, 2)]
        server, stop = self.serve(), threading.Event()

        def ask() -> str:
            reply = server.infer("dense", ROW)
            self.assertEqual(reply.status, 200, reply.body)
            return str(reply.json["outputs"])

        def swap_in(file: bytes) -> str:
            path.write_bytes(file)
            self.assertEqual(load(server, "dense").status, 200)
            answer = ask()
            path.write_bytes(file[:1000])
            self.assert_refused(load(server, "dense"), 400, "dense.onnx")
            self.assertEqual(ask(), answer)
            return answer

        def keep_asking() -> set[str]:
            return {ask() for _ in iter(stop.is_set, True)}

        versions = [swap_in(file) for file in files]
        with ThreadPoolExecutor(3) as pool:
            clients = [pool.submit(keep_asking) for _ in range(3)]
            try:
                self.assertEqual([swap_in(file) for file in 10 * files], 10 * versions)
            finally:
                stop.set()
        self.assertEqual(set().union(*(client.result() for client in clients)), set(versions))
        self.assertNotEqual(*versions)


class Memory(Case):
    def excess(self, server: Server) -> float:
        """Give the MiB that are resident beyond the budget."""
        resident = server.metric("process_resident_memory_bytes")
        return (resident - server.metric("pumice_memory_bytes")) / 2**20

    def test_reloading_and_unloading_give_memory_back(self) -> None:
        onnx.save(networks.dense(24), self.models / "dense.onnx")
        server = self.serve("--load", "double")
        at_start = self.excess(server)
        for verb in 5 * ["load"] + ["unload"]:
            self.assertEqual(load(server, "dense", verb).status, 200)
            self.assertLess(self.excess(server), at_start + 8, verb)

    def test_large_requests_give_memory_back(self) -> None:
        server = self.serve()
        at_start = server.metric("process_resident_memory_bytes")

        def double(mebibytes: int) -> int:
            ones = np.ones(mebibytes << 18, np.float32)
            return server.infer("double", *binary_request({"x": ones})).status

        with ThreadPoolExecutor(3) as pool:
            self.assertEqual(set(pool.map(double, 3 * [40, 28, 20, 12, 4])), {200})
        wait_until(lambda: server.metric("process_resident_memory_bytes") < at_start + (8 << 20))


class End(Case):
    def test_sigterm_fails_readiness_and_finishes_the_requests_under_way(self) -> None:
        server = self.serve("--drain-delay", 1, "--client-timeout", 1000)
        idle, sending = self.connect(server), self.begin(server, "count", counting(9), missing=1)
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: not is_ready(server))
        self.assert_serves(server)
        self.assertEqual(idle.recv(1), b"")
        self.assertRaises(ConnectionRefusedError, self.connect, server)
        sending.sendall(counting(9)[-1:])
        reply = Reply.read(sending)
        self.assertEqual(reply.json["outputs"][0]["data"], [9])
        self.assertEqual((reply.headers["connection"], server.wait()), ("close", 0))

    def test_a_drain_has_an_end(self) -> None:
        server = self.serve("--drain-timeout", 0.1, "--timeout", 1000)
        self.begin(server, "count", counting(FOREVER))
        server.await_metric("pumice_requests_admitted", 1)
        server.process.terminate()
        self.assertEqual(server.wait(), 1)
        self.assertIn("still under way", server.log)

    def lose_gpu(self, action: str, *words: object) -> tuple[Server, Reply]:
        fault = STAND_IN | {"STAND_IN_FAULT": f"hipModuleLaunchKernel:2:{action}"}
        server = self.serve("--device", "rocm", "--load", "double", *words, env=fault)
        self.assert_serves(server)
        reply = server.infer("double", request("x", "FP32", [1], [1]))
        with closing(HTTPConnection(LOOPBACK, server.port, timeout=PATIENCE)) as probe:

            def has_failed() -> bool:
                probe.request("GET", "/v2/health/ready")
                return Reply.of(probe.getresponse()).status == 503

            wait_until(has_failed)
        self.assertEqual(server.wait(), 1, server.log)
        return server, reply

    def test_after_a_lost_device_readiness_fails_and_the_server_exits(self) -> None:
        server, reply = self.lose_gpu("719")
        self.assertEqual(reply.status, 503)
        self.assertIn(reply.json["error"].splitlines()[0], server.log)

    def test_a_device_that_hangs_counts_as_lost(self) -> None:
        for action in ("stall", "hang"):
            server, reply = self.lose_gpu(action, "--timeout", 1, "--stall-timeout", 0.2)
            self.assertEqual(reply.status, 504)
            self.assertIn("has not stopped", server.log)

    def test_a_device_that_hangs_over_some_of_the_outputs_counts_as_lost(self) -> None:
        onnx.save(networks.count_and_double(), self.models / "both.onnx")
        fault = STAND_IN | {"STAND_IN_FAULT": "hipModuleLaunchKernel:2:stall"}
        limits = ("--timeout", 1, "--stall-timeout", 0.2)
        server = self.serve("--device", "rocm", "--load", "both", *limits, env=fault)
        body = json.loads(counting(0, outputs=[{"name": "twice"}]))
        body["inputs"] += json.loads(request("x", "FP32", [1], [1]))["inputs"]
        statuses = [server.infer("both", json.dumps(body)).status for _ in range(2)]
        self.assertEqual((statuses, server.wait()), ([200, 504], 1), server.log)
        self.assertIn("has not stopped", server.log)
