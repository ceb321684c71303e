import shutil

import pytest
from support import run_python

import rllib_evo
from rllib_evo.checkpoint.files import CheckpointError
from rllib_evo.results.runs import find_checkpoint


def test_a_trial_gives_its_best_or_latest_checkpoint_and_an_experiment_its_best_trial(build, tmp_path):
    experiment = tmp_path / "experiment"
    for trial, lengths in {"a": [9, 3], "b": [1, 4], "c": [2]}.items():
        for index, length in enumerate(lengths):
            algorithm = build("CEM-RL", env="toy_envs.Toy", env_config={"length": length}, gradient_share=0)
            algorithm.train()
            algorithm.save(experiment / trial / f"after_{9 + index}")
    (experiment / "a/after_11").mkdir()  # one that was never finished

    assert find_checkpoint(experiment / "a", latest=True).folder.path == str(experiment / "a/after_10")
    assert find_checkpoint(f"{experiment}/", latest=True).folder.path == str(experiment / "b/after_10")
    assert find_checkpoint(experiment).folder.path == str(experiment / "a/after_9")
    shutil.copytree(experiment, tmp_path / "another")
    with pytest.raises(CheckpointError, match="several experiments"):
        find_checkpoint(tmp_path)


def test_a_missing_run_is_named(tmp_path):
    with pytest.raises(CheckpointError, match="nowhere is not a folder"):
        rllib_evo.load_policy(tmp_path / "nowhere")


@pytest.mark.slow
def test_load_policy_starts_no_ray_and_names_outlive_a_shutdown(build, tmp_path, ray_address):
    algorithm = build("TD3")
    algorithm.save(tmp_path)
    program = """
        import ray, rllib_evo
        from ray.tune.registry import get_trainable_cls

        print(rllib_evo.load_policy(".").act([1, 0, 0]), ray.is_initialized())
        for _ in range(2):
            ray.init()
            print(get_trainable_cls("AES-RL").__name__)
            ray.shutdown()
    """
    process = run_python(program, cwd=tmp_path, RAY_ADDRESS=ray_address)
    assert process.stdout.splitlines() == [f"{algorithm.get_policy().act([1, 0, 0])} False", "AESRL", "AESRL"]
