"""Warnings from workers, and what we assume of CUDA, Windows, MuJoCo, numba and Kubernetes."""

import json
import ntpath
import os
from types import SimpleNamespace
from unittest import mock

import psutil
import pytest
import torch
import yaml
from support import TINY, run_python

from rllib_evo import cluster
from rllib_evo.algorithms.social.learner import PolicyGradientLearner
from rllib_evo.envs import camera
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
