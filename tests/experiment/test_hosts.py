"""A head and two workers that share no folder, with results on SeaweedFS."""

import json

import pytest
import yaml
from servers import SECRET
from support import TINY

import rllib_evo

pytestmark = pytest.mark.slow

OWN_ENV = """
import ray, toy_envs

class Mine(toy_envs.Counting):
    def step(self, action):
        *step, _ = super().step(action)
        return *step, {"host": int(ray.util.get_node_ip_address().rpartition(".")[2])}
"""
RUN, LABELS = "s3://results/mine", ("0_seed=0", "1_seed=1")


def test_pbt_outlives_a_slow_link_a_cut_one_and_a_lost_host_and_goes_on_in_a_new_cluster(network):
    def results(label):
        return list(map(json.loads, network.store.read(f"mine/{label}/result.json").splitlines()))

    def latest():
        sealed = [key.split("/") for key in network.store.files() if key.endswith("trial.pkl")]
        return [max((int(key[2][-6:]) for key in sealed if key[1] == label), default=-1) for label in LABELS]

    def await_checkpoints(command):
        before = latest()
        command.wait_until(lambda: all(new > old + 1 for new, old in zip(latest(), before, strict=True)))

    first, second = network.start_cluster(cpus=1)
    scheduler = {"type": "pbt", "perturbation_interval": 4, "hyperparam_mutations": {"lr": [1e-4, 1e-3]}}
    experiment = {"run": "AES-RL", "num_samples": 2, "scheduler": scheduler, "checkpoint_freq": 4}
    experiment |= {"config": TINY | {"env": "own_env.Mine"}, "stop": {"training_iteration": 10**6}}
    (network.head.disk / "mine.yaml").write_text(yaml.safe_dump({"mine": experiment}))
    (network.head.disk / "own_env.py").write_text(OWN_ENV)

    refused = network.train("-f", "mine.yaml", "--storage-path", "out")
    assert (refused.child.wait(100), "cannot reach" in refused.output) == (2, True), refused.output

    command = network.train("-f", "mine.yaml", "--storage-path", "s3://results")
    await_checkpoints(command)
    first.slow_down("1mbit")
    await_checkpoints(command)
    first.mend()
    second.cut()  # it lives on, and may still think that it has a trial
    command.wait_to_print("is retried from its last checkpoint")
    second.mend()
    third = network.add_worker(cpus=1)
    await_checkpoints(command)
    first.kill()
    command.wait_until(lambda: command.output.count("is retried from its last checkpoint") == 2)
    fourth = network.add_worker(cpus=1)
    await_checkpoints(command)
    network.kill_cluster()

    goal, before = max(results(label)[-1]["training_iteration"] for label in LABELS) + 6, results(LABELS[0])
    network.start_cluster(cpus=1)
    (network.head.disk / "own_env.py").write_text(OWN_ENV)  # a run does not store its user's code
    resumed = network.train("--resume", RUN, "--stop", f"{{training_iteration: {goal}}}")
    assert resumed.child.wait(200) == 0, resumed.output
    assert (resumed.output.count("goes on after iteration"), "PBT's winner" in resumed.output) == (2, True)

    logs = [results(label) for label in LABELS]
    assert [log[-1]["training_iteration"] for log in logs] == [goal] * 2
    assert all(len({(row["training_iteration"], row["time_total_s"]) for row in log}) == len(log) for log in logs)
    assert json.dumps(logs[0][: len(before) - 4]) == json.dumps(before[:-4])
    seen = {f"10.0.0.{row['env_runners']['info_final']['host']:.0f}" for log in logs for row in log}
    assert seen == {host.address for host in (first, second, third, fourth, *network.hosts[1:])}
    assert len(json.loads(network.store.read("mine/pbt_schedule.json"))["schedule"]) > 1
    assert not any(SECRET.encode() in network.store.read(key) for key in network.store.files())
    assert rllib_evo.load_policy(RUN).act([0.5, -0.5]).shape == (1,)
