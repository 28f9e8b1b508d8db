"""`--remote`: what a caller can do, what it cannot, and servers that let it down."""

import hashlib
import json
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tests.models.cache import RELEASE_BINARY
from tests.models.layout import Tensors, check_match

from . import networks
from .harness import DEMO, FOREVER, LOOPBACK, STAND_IN, Case, Reply, Server, environment, wait_until

STAR = ("-i", DEMO / "star.png")


def order(server: Server, command: str = "run", **fields: Any) -> Reply:
    """Send a command as a client without scruples would."""
    body = json.dumps({"model": {"served": "demo"}} | fields)
    return server.ask("POST", f"/v2/pumice/commands/{command}", body)


def processes_in(folder: Path) -> list[Path]:
    """Find the processes whose standard output is under `folder`."""
    outputs = (process / "fd/1" for process in Path("/proc").glob("[0-9]*"))
    found = []
    for output in outputs:
        try:
            found += [output] if output.readlink().is_relative_to(folder) else []
        except OSError:
            continue
    return found


class RemoteCase(Case):
    def report(self, server: Server, model: object, *words: object) -> Any:
        return json.loads(self.succeed("run", model, "--remote", server.url, "--json", *words))

    def endless(self, server: Server) -> list[str]:
        np.save(self.folder / "n.npy", np.array(FOREVER))
        return ["run", "count", "--remote", server.url, "-i", str(self.folder / "n.npy")]


class Commands(RemoteCase):
    def test_a_served_model_prints_what_a_local_run_does_and_then_the_trip(self) -> None:
        server, labels = self.serve(), self.folder / "labels.txt"
        labels.write_text("a\nb\nc\nd\ne\nf\n", encoding="utf-16")
        words = (*STAR, "--device", "cpu", "--print-top", 3, "--labels", labels, "-o")
        local = self.succeed("run", DEMO / "model.onnx", *words, self.folder / "local.npy")
        where = ("--rpc-tracker", f"{LOOPBACK}:{server.port}")
        remote = self.succeed("run", "demo", *where, *words, self.folder / "remote.npy")
        self.assertEqual(remote.splitlines()[:-1], local.splitlines())
        self.assertRegex(remote.splitlines()[-1], r"on the server: [\d.]+ ms, network: [\d.]+ ms")
        files = [(self.folder / f"{side}.npy").read_bytes() for side in ("local", "remote")]
        self.assertEqual(*files)
        self.assertEqual(list(self.scratch.iterdir()), [])

    def test_the_servers_gpu_runs_times_and_profiles_a_local_file(self) -> None:
        server = self.serve("--allow-upload", "--load", "double", env=STAND_IN)
        outputs, trace = self.folder / "outputs.npz", self.folder / "trace.json"
        words = ("--device", "rocm:0", "--repeat", 2, "--profile", "--trace", trace, "-o", outputs)
        data = DEMO / "test_data_set_0/input_0.pb"
        report = self.report(server, DEMO / "model.onnx", "-i", data, *words)
        self.assertEqual((report["device"], list(report["placement"])), ("rocm:0", ["rocm:0"]))
        self.assertGreater(report["server_ms"], report["load_ms"] + 2 * report["min_ms"])
        self.assertGreater(report["network_ms"], 0)
        self.assertIn("rocm:0", {step["device"] for step in report["profile"]})
        self.assertTrue(json.loads(trace.read_text())["traceEvents"])
        image = onnx.numpy_helper.to_array(onnx.load_tensor(data))
        with np.load(outputs) as found:
            check_match(found.values(), self.run_locally("demo", {"image": image}))
        self.assert_fails(
            "rocm:7",
            "run",
            "double",
            "--remote",
            server.url,
            "--device",
            "rocm:7",
            "--shape",
            "x=1",
        )

    def test_the_doctor_examines_the_servers_machine(self) -> None:
        server = self.serve(env=STAND_IN | {"STAND_IN_TARGET": "gfx90c"})
        saved = self.folder / "report.json"
        report = json.loads(self.succeed("doctor", "--remote", server.url, "--json", "-o", saved))
        self.assertIn("gfx90c", json.dumps(report["devices"]))
        # What is saved is for posting, and has none of the machine's folders.
        posted = json.loads(saved.read_text())["devices"]
        for device, its_copy in zip(report["devices"], posted, strict=True):
            self.assertEqual(its_copy.keys(), device.keys())
            plain = [key for key in device if STAND_IN["ROCM_PATH"] not in json.dumps(device[key])]
            self.assertEqual([its_copy[key] for key in plain], [device[key] for key in plain])
        self.assertIn(STAND_IN["ROCM_PATH"], json.dumps(report))
        self.assertNotIn(STAND_IN["ROCM_PATH"], saved.read_text())
        self.assert_refused(order(server, "doctor"), 403, "takes no model")

    def test_a_model_compiled_for_the_box_is_served_or_sent_to_one_with_no_compiler(self) -> None:
        compiled = self.models / "double.pumice"
        words = ("compile", compiled.with_suffix(".onnx"), "--arch", "gfx1103", "-o", compiled)
        self.succeed(*words, env=STAND_IN)
        bare = {"ROCM_PATH": STAND_IN["ROCM_PATH"] + "/hip5"}
        server = self.serve("--device", "rocm", "--load", "double", "--allow-upload", env=bare)
        self.assert_serves(server)
        for model in ("double", compiled):
            self.assertEqual(self.report(server, model, "--shape", "x=5")["device"], "rocm:0")
        source = compiled.with_suffix(".onnx")
        self.assert_fails("hiprtc", "run", source, "--remote", server.url, "--shape", "x=5")

    def test_results_of_tuning_on_the_box_add_up_in_the_workstations_file(self) -> None:
        server, results = self.serve("--device", "rocm", env=STAND_IN), self.folder / "tuned.json"
        hurried = ("--option", "tunable_op_max_tuning_duration_ms=1")
        words = ("tune", "demo", "--remote", server.url, "--json", "-o", results, *hurried)
        self.assertEqual(json.loads(self.succeed(*words))["new"], 6)
        tuned = results.read_text()
        self.assertEqual(json.loads(self.succeed(*words))["new"], 0)
        self.assertEqual(results.read_text(), tuned)

        results.write_text(tuned.replace("gfx1103", "gfx90c"))
        self.succeed(*words)
        machines = json.loads(results.read_text())["machines"]
        found = [(machine["target"], len(machine["results"])) for machine in machines]
        self.assertEqual(found, [("gfx90c", 6), ("gfx1103", 6)])

        results.write_text(tuned[:100])
        self.assert_fails("not valid JSON", *words)
        self.assertEqual(results.read_text(), tuned[:100])
        self.assert_fails("cannot be set remotely", *words, "--option", "tuning_results_path=x")
        self.assertEqual(list(self.scratch.iterdir()), [])

    def test_camera_frames_change_the_inputs_whether_asked_for_or_compiled_in(self) -> None:
        server, camera = self.serve("--allow-upload"), ("--option", "frame_format=rgb")
        compiled, frame = self.folder / "camera.pumice", self.folder / "frame.npz"
        self.succeed("compile", DEMO / "model.onnx", "--arch", "cpu", *camera, "-o", compiled)
        pixels = np.random.default_rng(0).integers(256, size=(90, 120, 3), dtype=np.uint8)
        inputs: Tensors = {"image": pixels, "image.crop": np.array([0, 0, 80, 80], np.int32)}
        np.savez(frame, allow_pickle=False, **inputs)
        words = ("-i", frame, "--print-top", 6, "--device", "cpu")
        local = json.loads(self.succeed("run", compiled, *words, "--json"))["top"]
        self.assertEqual(self.report(server, compiled, *words)["top"], local)
        self.assertEqual(self.report(server, DEMO / "model.onnx", *words, *camera)["top"], local)

    def test_a_picture_becomes_the_frame_that_a_served_model_takes(self) -> None:
        server = self.serve("--option", "frame_format=nv12_bt709")
        top = self.report(server, "demo", "-i", DEMO / "star.png", "--print-top", 1)["top"]
        self.assertEqual(top[0]["index"], 5)

    def test_each_file_of_a_model_is_uploaded_once(self) -> None:
        server, path = self.serve("--allow-upload"), self.folder / "split.onnx"
        (self.folder / "data").mkdir()
        onnx.save(networks.dense(1), path, save_as_external_data=True, location="data/w.bin")
        outputs = [self.folder / f"{side}.npy" for side in ("local", "remote")]
        self.succeed("run", path, "--device", "cpu", "-o", outputs[0])
        first = self.report(server, path, "-o", outputs[1])
        self.assertEqual(first["uploaded_bytes"], path.stat().st_size + (1 << 20))
        self.assertEqual(outputs[0].read_bytes(), outputs[1].read_bytes())
        self.assertEqual(self.report(server, path)["uploaded_bytes"], 0)
        (self.folder / "data/w.bin").write_bytes(bytes(1 << 20))
        self.assertEqual(self.report(server, path, "-o", outputs[1])["uploaded_bytes"], 1 << 20)
        self.assertFalse(np.load(outputs[1]).any())
        server.process.terminate()
        self.assertEqual((server.wait(), list(self.scratch.iterdir())), (0, []))

    def test_a_command_draws_on_the_budget_of_the_served_models(self) -> None:
        onnx.save(networks.dense(8), self.models / "served.onnx")
        server = self.serve("--allow-upload", "--option", "mem_limit=14MiB", "--load", "served")
        words = ("run", self.models / "served.onnx", "--remote", server.url)
        for asked in ((), ("--option", "mem_limit=1GiB"), ("--option", "gpu_mem_limit=none")):
            self.assert_fails("limit", *words, *asked)
        server.ask("POST", "/v2/repository/models/served/unload")
        self.succeed(*words)

    def test_tls_and_a_token_protect_a_command(self) -> None:
        for name in ("own", "other"):
            names = ["-subj", f"/CN={name}", "-addext", f"subjectAltName=IP:{LOOPBACK}"]
            key = ["-newkey", "ed25519", "-noenc", "-keyout", f"{name}.key"]
            leaf = ["-addext", "basicConstraints=CA:FALSE", "-out", f"{name}.pem"]
            command = ["openssl", "req", "-x509", *names, *key, *leaf]
            subprocess.run(command, cwd=self.folder, check=True, capture_output=True)
        own, other, token = (self.folder / name for name in ("own.pem", "other.pem", "token"))
        token.write_text("sesame\n")
        tls = ("--tls-cert", own, "--tls-key", own.with_suffix(".key"))
        server = self.serve(*tls, "--token-file", token)
        words = ("run", "demo", "--remote", server.url, "--tls-ca")
        self.succeed(*words, own, "--token-file", token)
        self.succeed(*words, own, env={"PUMICE_TOKEN": "sesame"})
        self.assert_fails("token is wrong", *words, own, env={"PUMICE_TOKEN": "barley"})
        self.assert_fails("certificate", *words, other, "--token-file", token)
        self.assert_fails(LOOPBACK, "run", "demo", "--remote", f"{LOOPBACK}:{server.port}")


class Guards(RemoteCase):
    def test_uploads_are_off_until_they_are_allowed(self) -> None:
        server = self.serve()
        self.assert_fails("--allow-upload", "run", DEMO / "model.onnx", "--remote", server.url)
        self.assert_refused(server.ask("PUT", "/v2/pumice/uploads/0", b"x"), 403, "--allow-upload")
        self.assert_refused(order(server, model={"uploaded": []}), 403, "--allow-upload")

    def test_a_caller_names_no_address_and_no_path(self) -> None:
        server, victim = self.serve(), str(self.folder / "victim")
        for key, value in [
            *((key, "0") for key in ("gpu_external_alloc", "user_compute_stream")),
            *((key, victim) for key in ("tuning_results_path", "migraphx_model_cache_dir")),
            *((key, victim) for key in ("migraphx_save_model_path", "migraphx_load_model_path")),
            *(
                (key, victim)
                for key in ("migraphx_int8_calibration_table_name", "kernel_cache_dir")
            ),
            (f"tuning_results_path={victim}", ""),
            (" tuning_results_path", ""),
            ("threads", "100000"),
        ]:
            self.assert_refused(order(server, options=[[key, value]]), 403, key.strip())
        for flag in ("outputs", "inputs", "labels", "option", "remote", f"outputs={victim}"):
            self.assert_refused(order(server, flags=[[flag, victim]]), 403, "not work remotely")
        self.assert_refused(order(server, writes=[["outputs", "/../x"]]), 403, "extension")
        self.assert_refused(order(server, writes=[[victim, "npz"]]), 403, "not work remotely")
        read = {"name": victim, "datatype": "UINT8", "shape": [1], "data": [1]}
        self.assert_refused(order(server, reads=[read]), 403, "not work remotely")
        self.assert_refused(order(server, model={"served": "../models/demo"}), 404, "no model")
        self.assert_refused(order(server, "serve"), 404, "there is no")
        words = ("run", "demo", "--remote", server.url, "--option")
        self.assert_fails("cannot be set remotely", *words, f"tuning_results_path={victim}")
        self.assertEqual(list(self.scratch.iterdir()) + list(self.folder.glob("victim*")), [])

    def test_an_upload_is_what_it_claims_and_reaches_nothing_outside_its_folder(self) -> None:
        server, secret = self.serve("--allow-upload"), self.folder / "secret.bin"
        model = networks.dense(1)
        onnx.save(model, self.folder / "a.onnx", save_as_external_data=True, location=secret.name)
        for location in (str(secret), f"../../../{secret.name}"):
            model.graph.initializer[0].external_data[0].value = location
            body = model.SerializeToString()
            file = {"path": "a.onnx", "sha256": hashlib.sha256(body).hexdigest(), "bytes": 1}
            path = f"/v2/pumice/uploads/{file['sha256']}"
            self.assert_refused(server.ask("PUT", path, body[1:]), 400, "SHA-256")
            self.assert_refused(server.ask("PUT", path, iter([body])), 411, "length")
            self.assert_refused(order(server, model={"uploaded": [file]}), 404, "not been uploaded")
            self.assertEqual(server.ask("PUT", path, body).status, 200)
            events = order(server, model={"uploaded": [file]}).body.decode()
            self.assertIn("outside the model's folder", events)
            self.assertNotIn(str(self.scratch), events)
            for place in (str(self.folder / "planted"), "../planted", "a/../../planted", ""):
                reply = order(server, model={"uploaded": [file, file | {"path": place}]})
                self.assert_refused(reply, 400, "not within")

    def test_uploads_and_inputs_stay_within_their_limits(self) -> None:
        server = self.serve("--allow-upload", "--max-upload", "2.5MiB", "--max-tensor", "4KiB")
        paths = [self.folder / f"{seed}.onnx" for seed in range(4)]
        for seed, path in enumerate(paths):
            onnx.save(networks.dense(3 if seed == 3 else 1, seed), path)
        sent = [self.report(server, paths[at])["uploaded_bytes"] > 0 for at in (0, 1, 0, 2, 0, 1)]
        self.assertEqual(sent, [True, True, False, True, False, True])
        self.assertEqual(len(list(self.scratch.iterdir())), 2)
        self.assert_fails("--max-upload", "run", paths[3], "--remote", server.url)
        reply = server.ask("PUT", "/v2/pumice/uploads/0", paths[3].read_bytes())
        self.assert_refused(reply, 413, "--max-upload")
        self.assert_fails("--max-tensor", "run", "demo", "--remote", server.url)

    def test_an_uploaded_model_stays_within_the_servers_limits(self) -> None:
        server = self.serve("--allow-upload", "--load", "double", "--option", "max_nodes=5")
        self.assert_fails("max_nodes", "run", DEMO / "model.onnx", "--remote", server.url)

    def test_a_caller_does_not_write_the_servers_tuning_results(self) -> None:
        results = self.folder / "own.json"
        own = ("--option", f"tuning_results_path={results}", "--option", "tunable_op_enable=1")
        server = self.serve("--device", "rocm", *own, env=STAND_IN)
        tuning = ("tunable_op_tuning_enable=1", "tunable_op_max_tuning_duration_ms=1")
        self.report(server, "demo", *STAR, *(f"--option={option}" for option in tuning))
        self.assertFalse(results.exists())

    def test_a_command_outlasts_the_clients_time_out_but_not_the_servers(self) -> None:
        server = self.serve("--command-timeout", 2.5)
        self.assert_fails("deadline of 2.5s", *self.endless(server), "--timeout", 1.5)
        wait_until(lambda: not processes_in(self.scratch))
        self.assert_serves(server)

    def test_a_command_ends_with_its_caller_or_its_server(self) -> None:
        server = self.serve()
        for victim in ("caller", "server"):
            command = [str(RELEASE_BINARY), *self.endless(server)]
            with subprocess.Popen(command, stderr=subprocess.PIPE, env=environment(None)) as caller:
                wait_until(lambda: processes_in(self.scratch))
                self.assert_serves(server)
                (caller if victim == "caller" else server.process).kill()
                complaint = caller.communicate()[1].decode()
                wait_until(lambda: not processes_in(self.scratch))
        self.assertIn(f"error: lost {server.url}", complaint)


class BadServers(RemoteCase):
    def assert_gives_up(self, reason: str, *words: object) -> None:
        start = time.monotonic()
        self.assert_fails(reason, *words, "--timeout", 0.5)
        # Well under the default, with room for a busy machine.
        self.assertLess(time.monotonic() - start, 5)

    def test_a_dead_server_is_an_error(self) -> None:
        # Bound, so that the port is nobody else's, but not listening.
        dead = self.enterContext(socket.socket())
        dead.bind((LOOPBACK, 0))
        url = f"http://{LOOPBACK}:{dead.getsockname()[1]}"
        self.assert_gives_up(f"cannot reach {url}: Connection refused", "run", "a", "--remote", url)

    def test_a_server_that_falls_silent_is_an_error_before_or_during_a_command(self) -> None:
        server = self.serve()
        with ThreadPoolExecutor() as pool:
            during = pool.submit(self.assert_gives_up, "silent for 500ms", *self.endless(server))
            wait_until(lambda: processes_in(self.scratch) or during.done())
            server.process.send_signal(signal.SIGSTOP)
            during.result()
        self.assert_gives_up("silent for 500ms", "run", "demo", "--remote", server.url)

    def test_another_kind_of_server_is_an_error(self) -> None:
        other = self.enterContext(socket.create_server((LOOPBACK, 0)))
        words = ("run", "a", "--remote", f"{LOOPBACK}:{other.getsockname()[1]}")
        for answer, reason in [
            (b"SSH-2.0-x\r\n", "does not answer as `pumice serve` does"),
            (b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\n<html>", "does not answer as"),
            (b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 6\r\n\r\n<html>", "502 Bad Gateway"),
            (b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\n{", "lost"),
        ]:
            with ThreadPoolExecutor() as pool:
                caller = pool.submit(self.assert_fails, reason, *words)
                with other.accept()[0] as connection:
                    connection.recv(4096)
                    connection.sendall(answer)
                caller.result()
