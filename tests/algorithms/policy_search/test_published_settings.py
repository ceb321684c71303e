"""Tuned defaults must not leak into the published algorithms."""

from pathlib import Path

import pytest

from rllib_evo.algorithms.policy_search.authors import to_experiment
from rllib_evo.experiment.reading import files
from rllib_evo.registry import ALGORITHMS

PAPER = Path(__file__).parents[3] / "experiments" / "paper"
GENERATIONS = {"replay_size": 1e6, "population_size": 10, "cemrl_rl_population": 5}
ASYNCHRONOUS = {"batch_size": 256, "aesrl_rl_ratio": 0.5}
THEIR_FILES = {
    "td3": {"hidden": [256, 256], "lr": 3e-4, "batch_size": 256, "replay_size": 1e6},
    "cemrl": GENERATIONS,
    "pcemrl": GENERATIONS | {"batch_size": 256},
    "acemrl": ASYNCHRONOUS | {"population_size": 10},
    "one_plus_one": ASYNCHRONOUS,
    "aesrl": ASYNCHRONOUS | {"aesrl_mean_update_param": 2000},
}
OUR_ADDITIONS = {
    "critic_layer_norm": False,
    "exploration_correlation": 0,
    "n_step": 1,
    "normalize_observations": False,
    "normalize_rewards": False,
    "pair_mean_episodes": False,
    "persistent_learner": False,
    "replay_mean_episodes": False,
    "replay_recency": 1,
    "saturation_penalty": 0,
}
PUBLISHED = [path for name in THEIR_FILES for path in sorted(PAPER.glob(f"*_{name}.yaml"))]


def settings(name, given):
    config = ALGORITHMS[name].config_class.resolved(given)
    ignored = {"num_env_runners", *config.settings_unused()}
    return {key: getattr(config, key) for key in config.declared() if key not in ignored}


@pytest.mark.parametrize("path", PUBLISHED, ids=lambda path: path.stem)
def test_a_paper_file_turns_our_additions_off(path):
    (experiment,) = files.from_file(path)
    ours = settings(experiment.run, experiment.config)
    assert all(ours.get(key, off) == off for key, off in OUR_ADDITIONS.items())
    assert (ours["gamma"], ours["exploration_noise"]) == (0.99, 0.1 if experiment.run == "TD3" else 0)


@pytest.mark.parametrize(("name", "theirs"), THEIR_FILES.items())
def test_a_paper_file_equals_the_authors_own(name, theirs):
    (experiment,) = files.from_file(PAPER / f"halfcheetah_{name}.yaml")
    imported = to_experiment({"algorithm": experiment.run, **theirs})["config"] | {"env": "HalfCheetah-v5"}
    assert settings(experiment.run, experiment.config) == settings(experiment.run, imported)


@pytest.mark.parametrize(
    "given",
    [
        {"exploration_config": {"type": "GaussianNoise"}, "exploration_noise": 0.1},
        {"exploration_config": {"stddev": 0.1}},
        {"exploration_gaussian_sigma": 0.1},
    ],
)
def test_rllibs_gaussian_noise_is_independent_from_step_to_step(given):
    config = ALGORITHMS["TD3"].config_class.resolved({"env": "Pendulum-v1", **given})
    assert (config.exploration_noise, config.exploration_correlation) == (0.1, 0)
