"""Warnings from workers, and what we assume of CUDA, S3, Windows, MuJoCo, numba and Kubernetes."""

import http.client
import json
import ntpath
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from unittest import mock

import psutil
import pyarrow.fs
import pytest
import torch
import yaml
from support import TINY, learner_of, needs_cuda, run_python

from rllib_evo import cluster
from rllib_evo.algorithms.social.learner import PolicyGradientLearner
from rllib_evo.envs import camera
from rllib_evo.experiment.reading import spec
from rllib_evo.experiment.storing import storage


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="The warning is for a machine without CUDA.")
def test_each_warning_reaches_the_user_once_from_whichever_process(start, tmp_path):
    config = TINY | {"num_gpus": 0.5, "explore": False}
    experiment = {"run": "TD3", "config": config, "num_samples": 2, "stop": {"training_iteration": 2}}
    (tmp_path / "a.yaml").write_text(yaml.safe_dump(experiment))
    command = start("rllib_evo", "train", "-f", "a.yaml", "--ray-num-gpus", 1, "--storage-path", "out", cwd=tmp_path)
    assert command.child.wait(120) == 0, command.output
    for text in ("torch finds no CUDA device", "`explore` has no effect"):
        assert command.output.count(text) == 1, command.output
    assert "warnings.warn" not in command.output


def test_learning_reads_no_more_from_the_device_for_more_updates_or_agents(build, monkeypatch):
    def reads(**settings):
        algorithm, count = build("SCM/PPO", env="harvest_env", **settings), []
        weights = algorithm.get_weights()
        with monkeypatch.context() as patch:
            patch.setattr("rllib_evo.networks.layers._product", torch.matmul)  # as on a GPU
            patch.setattr(PolicyGradientLearner, "get_weights", lambda _: weights)
            for name in ("item", "tolist", "numpy", "__float__", "__bool__"):
                patch.setattr(torch.Tensor, name, counting(getattr(torch.Tensor, name), count))
            algorithm.training_step()
        return len(count)

    def counting(method, count):
        return lambda *given, **options: count.append(method) or method(*given, **options)

    flat = {"model_config": {"conv_filters": []}}
    assert 9 < reads(**flat, num_epochs=1) == reads(**flat, num_epochs=4, env_config={"num_agents": 4}) < 2 * 9


@needs_cuda
@pytest.mark.parametrize("name", ["MOA/PPO", "SCM/A3C"])
def test_recurrent_agents_train_on_a_gpu(build, name):
    algorithm = build(name, num_gpus=1, precision="bfloat16")
    assert algorithm.train()["social"]["grad_norm"] > 0
    assert next(learner_of(algorithm).module["a"].parameters()).is_cuda


# S3


@pytest.fixture
def refusing(store):
    """Return a function that starts a server in front of the store. It denies the requests that a rule picks."""
    servers = []

    def serve(denies):
        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def answer(self):
                body = self.read_body()
                status, headers, content = 403, [], b"<Error><Code>AccessDenied</Code></Error>"
                if not denies(self.command, self.path):
                    upstream = http.client.HTTPConnection("127.0.0.1", store.port)
                    kept = {k: v for k, v in self.headers.items() if k.lower() not in ("transfer-encoding", "expect")}
                    upstream.request(self.command, self.path, body, kept)
                    reply = upstream.getresponse()
                    status, headers, content = reply.status, reply.getheaders(), reply.read()
                self.send_response_only(status)
                for name, value in dict(headers or {"Content-Length": len(content)}).items():
                    self.send_header(name, value)
                self.send_header("Connection", "close")
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else content)

            def read_body(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                while "Transfer-Encoding" in self.headers and (size := int(self.rfile.readline(), 16)):
                    body += self.rfile.read(size + 2)[:-2]
                return body

            do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = answer

        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return f"http://127.0.0.1:{server.server_port}"

    yield serve
    for server in servers:
        server.shutdown()


@pytest.mark.slow
def test_the_check_of_a_bucket_does_what_the_run_will_do(rllib, store, refusing, monkeypatch):
    rules = {
        "list a folder": lambda method, path: "list-type" in path,
        "read a file": lambda method, path: method == "GET" and path.endswith("/file"),
        "create a folder": lambda method, path: not path.startswith("/results/mine/runs/"),  # rights for one prefix
        None: lambda method, path: False,
    }
    for lack, denies in rules.items():
        monkeypatch.setenv("AWS_ENDPOINT_URL", refusing(denies))
        status, _, errors = rllib("train", "-f", "tiny.yaml", "--dry-run", "--storage-path", "s3://results/mine/runs")
        assert (status, f"A run must {lack}" in errors) == ((2, True) if lack else (0, False)), errors
        assert store.files() == []


def test_a_profiles_endpoint_is_the_one_that_the_run_uses(store, monkeypatch, tmp_path):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    (tmp_path / "config").write_text(f"[default]\nendpoint_url = {store.endpoint}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    # Only the address is looked at, since pyarrow would otherwise turn to AWS itself.
    with mock.patch.object(pyarrow.fs, "FileSystem") as filesystem:
        filesystem.from_uri.return_value = None, "results"
        assert storage.Location.of("s3://results").folder
    assert f"127.0.0.1%3A{store.port}" in filesystem.from_uri.call_args.args[0]


@pytest.mark.slow
def test_commands_that_start_together_on_s3_get_folders_of_their_own(store, monkeypatch):
    experiment, together = spec.from_dict("a", {"run": "TD3", "storage_path": "s3://results"}), threading.Barrier(2)
    folder_class = type(storage.root_of(experiment).folder)
    has = folder_class.has

    def look_together(folder, name):
        found = has(folder, name)
        if name == "a":
            together.wait(30)
        return found

    monkeypatch.setattr(folder_class, "has", look_together)
    with ThreadPoolExecutor(2) as pool:
        assert sorted(map(str, pool.map(storage.reserve, [experiment] * 2))) == ["s3://results/a", "s3://results/a-2"]


# This machine


@pytest.mark.slow
def test_it_imports_and_compiles_where_no_cache_can_be_written():
    program = """
        from numba.core import caching

        def read_only(locator):
            raise PermissionError

        caching._CacheLocator.ensure_cache_path = read_only
        import numpy as np, rllib_evo
        from rllib_evo.updates.advantages import discounted_sums

        print(discounted_sums(np.ones(2), np.array([0.5, 0])))
    """
    process = run_python(program)
    assert process.stdout == "[1.5 1. ]\n", process.stderr


def test_on_windows_a_folders_path_has_forward_slashes(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "path", ntpath)
        location = storage.Location.of(r"C:\runs\mine")
        paths = str(location), location.folder.path
    assert paths == ("C:/runs/mine", "C:/runs/mine")


@pytest.mark.parametrize(
    ("value", "module"), [("glx", "glfw"), ("EGL", "egl"), ("on", "osmesa"), (" OSMesa", "osmesa")]
)
def test_mujoco_gl_is_read_as_mujoco_reads_it(monkeypatch, value, module):
    monkeypatch.setenv("MUJOCO_GL", value)
    monkeypatch.setattr(camera.sys, "platform", "linux")
    monkeypatch.setattr(camera, "find_library", lambda name: name)
    with mock.patch.object(camera, "importlib") as importlib:
        camera._gl_context.__wrapped__()
    importlib.import_module.assert_called_once_with(f"mujoco.{module}")


# Clusters


@pytest.mark.parametrize(("commands", "grows"), [(["python monitor.py --gcs-address=head:6379"], False), ([], True)])
def test_kuberay_grows_only_where_its_autoscaler_has_replaced_the_monitor(monkeypatch, commands, grows):
    monkeypatch.setenv("RAY_CLOUD_INSTANCE_ID", "head-pod")
    processes = [SimpleNamespace(info={"cmdline": each.split()}) for each in commands]
    monkeypatch.setattr(psutil, "process_iter", lambda names: processes)
    monkeypatch.setattr(cluster, "living_nodes", list)
    monkeypatch.setattr(cluster, "ask", lambda nodes, question: {"head": question()})
    assert cluster._has_autoscaler.__wrapped__("head:6379") == grows


@pytest.mark.slow
def test_a_submitted_jobs_runtime_env_is_merged_with_ours(ray_address, tmp_path):
    for name in ("jobs/of_job", "own/of_user"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / f"{name}.py").write_text("")
    variables = {"PYTHONWARNINGS": "default", "RAY_COLOR_PREFIX": "1"}
    job = {"runtime_env": {"env_vars": variables, "py_modules": [str(tmp_path / "jobs/of_job.py")]}}
    program = f"""
        import os, ray, of_user
        from rllib_evo.experiment.execution.connection import quiet_ray

        def look():
            import of_job, of_user
            return os.environ["PYTHONWARNINGS"], os.environ["RAY_COLOR_PREFIX"]

        with quiet_ray({ray_address!r}, ["."]):
            print(*ray.get(ray.remote(look).remote()))
    """
    process = run_python(program, cwd=tmp_path / "own", RAY_JOB_CONFIG_JSON_ENV_VAR=json.dumps(job))
    assert process.stdout.splitlines()[-1:] == ["default 1"], process.stderr
