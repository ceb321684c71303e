"""A head without CPUs, and worker nodes with a logical GPU that come and go."""

import json
import os
import shutil
import tempfile
import time
from pathlib import Path

import pytest
import yaml
from servers import free_port
from support import TINY, results_in

pytestmark = pytest.mark.slow

OWN_ENV = """
import os, ray, toy_envs

class Mine(toy_envs.Toy):
    def step(self, action):
        *step, _ = super().step(action)
        context = ray.get_runtime_context()
        return *step, {"gpu": context.get_assigned_resources().get("GPU", 0), "node": int(os.environ["NODE"])}
"""


@pytest.fixture
def cluster(start):
    """Return the head's address, and a function that adds a node."""
    folder, port = tempfile.mkdtemp(), free_port()  # a short path, since Ray keeps its sockets in it

    def add_node(options, **variables):
        node = start("ray_node", f"127.0.0.1:{port}", json.dumps(options), RAY_TMPDIR=folder, **variables)
        node.wait_to_print("The node is up")
        return node

    add_node({"head": True, "num_cpus": 0})
    yield f"127.0.0.1:{port}", add_node
    shutil.rmtree(folder, ignore_errors=True)


def test_a_run_with_gpu_shares_and_the_users_env_file_outlives_its_node(cluster, start, tmp_path):
    address, add_node = cluster
    config = TINY | {"env": "own_env.Mine", "num_env_runners": 1, "num_gpus_per_trial": 1}
    stop = {"env_runners/info_mean/node": 2}
    experiment = {"run": "ACEM-RL", "stop": stop, "storage_path": "out", "checkpoint_freq": 2, "config": config}
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump({"mine": experiment}))
    (tmp_path / "own_env.py").write_text(OWN_ENV)
    trial = tmp_path / "out" / "mine" / "0"

    def train(*flags):
        return start("rllib_evo", "train", "-f", "mine.yaml", "--ray-address", address, *flags, cwd=tmp_path)

    refused, began = train(), time.monotonic()
    assert (refused.child.wait(60), time.monotonic() - began < 30) == (2, True)
    assert "A trial needs 2 CPU, but Ray has 0. Lower `num_env_runners`" in refused.output

    command = train("--queue-trials")
    command.wait_to_print("Waiting for the cluster to grow")
    command.wait_to_print("Training ACEM-RL")
    (tmp_path / "own_env.py").unlink()  # as on another machine, the nodes have only what Ray brings them
    shutil.rmtree(tmp_path / "__pycache__", ignore_errors=True)
    first = add_node({"num_cpus": 2, "num_gpus": 1}, NODE="1")
    command.wait_until(lambda: list(trial.glob("*/trial.pkl")))
    first.kill()
    add_node({"num_cpus": 2, "num_gpus": 1}, NODE="2")

    assert command.child.wait(300) == 0, command.output
    assert "is retried from its last checkpoint (1 of 2)" in command.output
    *earlier, last = results_in(trial)
    assert [each["env_runners"]["info_mean"] for each in (earlier[0], last)] == [
        {"gpu": 0.5, "node": 1},
        {"gpu": 0.5, "node": 2},
    ]
    assert last["training_iteration"] >= 3
    assert json.loads((trial.parent / "params.json").read_text())["bundles"] == [{"CPU": 1, "GPU": 0.5}] * 2


def test_a_node_that_is_lost_in_the_iteration_that_passes_the_time_limit_costs_only_a_retry(cluster, start, tmp_path):
    address, add_node = cluster
    config = {"env": "Pendulum-v1", "callbacks": "toy_faults.Overrunning"}
    experiment = {"run": "ARS", "stop": {"time_total_s": 1}, "storage_path": "out", "config": config}
    (tmp_path / "late.yaml").write_text(yaml.safe_dump({"late": experiment}))
    first = add_node({"num_cpus": 2}, OVERRUN=str(tmp_path / "overrun"))
    command = start("rllib_evo", "train", "-f", "late.yaml", "--ray-address", address, cwd=tmp_path)
    command.wait_until((tmp_path / "overrun").exists)
    first.kill()
    add_node({"num_cpus": 2})
    assert command.child.wait(300) == 0, command.output
    assert "is retried from the start (1 of 2)" in command.output


def test_a_node_with_another_version_is_an_error(cluster, start, tmp_path):
    address, add_node = cluster
    (package := Path(tmp_path, "old", "rllib_evo")).mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "version.py").write_text("VERSION = '0.0.1'")
    add_node({"num_cpus": 1}, PYTHONPATH=f"{package.parent}{os.pathsep}{os.environ['PYTHONPATH']}")
    command = start("rllib_evo", "train", "-r", "TD3", "-e", "Pendulum-v1", "--ray-address", address, cwd=tmp_path)
    assert command.child.wait(100) == 2, command.output
    assert "has rllib_evo 0.0.1, but the run uses" in command.output
