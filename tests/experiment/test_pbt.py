"""PBT's values, and a real population under Tune. `test_contract.py` plays an exploit for each algorithm."""

import json
from itertools import pairwise
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from ray import tune
from ray.tune.experiment import Trial
from support import TINY, Witness, results_in

import rllib_evo
from rllib_evo.experiment.distributions import domain_of, draw, perturb
from rllib_evo.experiment.reading import schedulers
from rllib_evo.registry import algorithm_named
from rllib_evo.settings import ConfigError, ConfigNotice


@pytest.mark.parametrize(
    ("given", "kind", "low", "high"),
    [
        ({"uniform": [0.5, 1]}, float, 0.5, 1),
        ({"loguniform": [1e-4, 1e-3]}, float, 1e-4, 1e-3),
        ({"randint": [1, 5]}, int, 1, 4),
        ([16, 32, 64], int, 16, 64),
        (tune.quniform(1, 3, 0.5), float, 1, 3),
    ],
)
def test_a_perturbed_value_keeps_its_type_and_reaches_but_never_leaves_its_range(given, kind, low, high):
    rng, domain = np.random.default_rng(0), domain_of("x", given)
    values = [draw(domain, rng)]
    for _ in range(2000):
        values.append(perturb(domain, values[-1], (1.25, 0.8), rng))
    assert {type(value) for value in values} == {kind}
    assert (min(values), max(values)) == (low, high)


def test_an_exponential_is_given_by_its_mean():
    rng, domain = np.random.default_rng(0), domain_of("x", {"exponential": 15})
    assert np.mean([draw(domain, rng) for _ in range(2000)]) == pytest.approx(15, rel=0.1)


def test_first_values_and_resamples_are_all_new_draws():
    scheduler, config = rllib_evo.pbt("MOA", seed=0, resample_probability=1), {"env": "cleanup_env"}
    first = [scheduler.first_values(config, keep=set())["moa_loss_weight",] for _ in range(5)]
    again = [scheduler.mutated(config)["moa_loss_weight"] for _ in range(5)]
    assert len({*first, *again}) == 10


def test_mutations_stay_within_what_the_setting_itself_allows():
    space = {"gamma": {"uniform": [0.9, 5]}, "train_batch_size": {"uniform": [8, 99]}, "buffer_size": [1e3, 1e4]}
    scheduler, config = rllib_evo.pbt("TD3", space, seed=0), {"gamma": 0.99}
    for _ in range(20):
        config = scheduler.mutated(config)
        assert 0.9 <= config["gamma"] <= 1
        assert type(config["train_batch_size"]) is type(config["replay_buffer_config"]["capacity"]) is int


@pytest.mark.parametrize(
    ("name", "space", "message"),
    [
        ("TD3", {"model": {"fcnet_hiddens": [[3], [4]]}}, "weights would not fit"),
        ("TD3", {"num_workers": [1, 2]}, "reserved once"),
        ("AES-RL", {"initial_variance": [1, 2]}, "how training starts"),
        ("TD3", {"gama": [0.9, 1]}, "Did you mean `gamma`"),
        ("TD3", {"gamma": 0.9}, "give a list of choices, or a distribution"),
        ("TD3", {"gamma": [2, 3]}, "None of 100 values"),
    ],
)
def test_a_mutation_that_could_not_take_effect_is_refused(name, space, message):
    with pytest.raises(ConfigError, match=message):
        rllib_evo.pbt(name, space).first_values({}, keep=set())


@pytest.mark.filterwarnings("ignore::rllib_evo.settings.ConfigNotice")
@pytest.mark.parametrize(
    ("name", "space", "config"),
    [
        ("SAC", {"lr": [0.1]}, dict.fromkeys(("actor_lr", "critic_lr", "alpha_lr"), 0.01)),
        ("PPO", {"train_batch_size": [512]}, {"train_batch_size_per_learner": 256}),
    ],
)
def test_a_mutation_that_another_of_rllibs_settings_overrides_is_refused(name, space, config):
    with pytest.raises(ConfigError, match="cannot mutate"):
        rllib_evo.pbt(name, space).first_values(config, keep=set())


def test_a_trial_of_rllibs_own_algorithm_gets_the_trainable_whose_actor_can_be_reused():
    trial = Trial("PPO", config={"env": "CartPole-v1"})
    rllib_evo.pbt("PPO").on_trial_add(mock.Mock(search_alg=None), trial)
    assert trial.get_trainable_cls().__name__ == algorithm_named("PPO").__name__  # a worker may have registered its own


def test_the_default_space_leaves_out_a_rate_that_a_schedule_replaces():
    config = {"lr_schedule_steps": [0, 9], "lr_schedule_weights": [0.1, 0.01]}
    with pytest.warns(ConfigNotice, match="leaves `lr` alone"):
        assert list(rllib_evo.pbt("SocialBaseline").first_values(config, keep=set())) == [("entropy_coeff",)]


@pytest.mark.parametrize(
    ("written", "kind"),
    [
        ("FIFO", tune.schedulers.FIFOScheduler),
        ("AsyncHyperBand", tune.schedulers.ASHAScheduler),
        ({"type": "hyperband", "max_t": 9}, tune.schedulers.HyperBandScheduler),
        ("median_stopping_rule", tune.schedulers.MedianStoppingRule),
        ("PopulationBasedTraining", tune.schedulers.PopulationBasedTraining),
    ],
)
def test_tunes_schedulers_go_by_name(written, kind):
    assert isinstance(schedulers.build(schedulers.read_section(written), "TD3", seed=0), kind)


@pytest.mark.slow
@pytest.mark.parametrize("synch", [False, True])
def test_under_tune_a_loser_gets_the_donors_weights_and_live_mutated_values(ray_address, tmp_path, synch, capsys):
    analysis = tune.run(
        "TD3",
        config=TINY | {"callbacks": Witness, "num_cpus_for_main_process": 6},  # they take turns
        scheduler=rllib_evo.pbt("TD3", {"lr": {"loguniform": [1e-4, 0.1]}}, perturbation_interval=2, synch=synch),
        num_samples=3,
        stop={"training_iteration": 8},
        storage_path=str(tmp_path),
        verbose=0,
    )
    histories = [results_in(trial.path) for trial in analysis.trials]
    results = [result for history in histories for result in history]
    assert len({history[0]["config"]["lr"] for history in histories}) == 3
    assert all(result["witness"]["rates"] == [result["config"]["lr"]] for result in results)

    steps = [step for history in histories for step in pairwise(history)]
    exploits = [after for before, after in steps if after["witness"]["before"] != before["witness"]["after"]]
    assert exploits
    for after in exploits:
        # There may be several: trials that drew the same donor and the same mutation are twins.
        donors = [each for each in results if each["witness"]["after"] == after["witness"]["before"]]
        assert any(donor["trial_id"] != after["trial_id"] for donor in donors)
        assert all(donor["timesteps_total"] < after["timesteps_total"] for donor in donors)
    assert any(before["config"]["lr"] != after["config"]["lr"] for before, after in steps)
    assert synch or len({result["pid"] for result in results}) == 1

    winner = max(analysis.trials, key=lambda trial: trial.last_result["episode_reward_mean"])
    saved = json.loads(Path(analysis.experiment_path, "pbt_schedule.json").read_text())
    assert (saved["trial"], saved["schedule"][-1]["values"]) == (Path(winner.path).name, {"lr": winner.config["lr"]})
    assert f"PBT's winner is trial {winner.experiment_tag}" in capsys.readouterr().out
