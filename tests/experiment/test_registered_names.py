"""Tune's registry lives in Ray, so a program that runs twice must not lose its names."""

import pytest
from support import run_python

PROGRAM = """
import gymnasium as gym, ray, rllib_evo
from ray import tune
from support import TINY

from rllib_evo.ray_compat import init_on_loopback

init_on_loopback()
ray.shutdown()
rllib_evo.run({"ours": {"run": "MOA", "env": "harvest_env"}}, dry_run=True)

tune.register_env("cleanup_env", lambda config: gym.make("Pendulum-v1"))
for name in ("first", "second"):
    experiment = {"run": "TD3", "stop": {"training_iteration": 1}, "config": TINY | {"env": "cleanup_env"}}
    (outcome,) = rllib_evo.run({name: experiment}, storage_path="out")
    print("ended", outcome.is_finished, ray.is_initialized())
"""


@pytest.mark.slow
def test_names_outlive_each_ray_and_a_users_env_keeps_a_name_of_ours(tmp_path):
    process = run_python(PROGRAM, cwd=tmp_path)
    assert process.stdout.count("ended True False") == 2, process.stderr
