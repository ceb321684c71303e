"""Who is counted, stored, trained and told."""

import numpy as np
import pytest
import torch
from support import HYBRIDS, learner_of, own_state, replay_rows
from toy_envs import Counting, Poisoned, Target, Toy

from rllib_evo.updates import actor_critic
from rllib_evo.updates.transitions import columns

ASYNCHRONOUS = ["AES-RL/paper", "ACEM-RL", "(1+1)-ES"]
POPULATIONS = [*ASYNCHRONOUS, "CEM-RL/paper", "P-CEM-RL"]
FAMILY = [*POPULATIONS, "TD3"]
PUBLISHED_RATIOS = {"critic_update_ratio": 1, "actor_update_ratio": 1}


@pytest.fixture
def updates(monkeypatch):
    """The gradient updates really made, as a list of "critic" and "actor"."""
    made = []
    for kind, owner, name in (
        ("critic", actor_critic.Critics, "_descend"),
        ("actor", actor_critic.ActorTrainer, "step"),
    ):
        real = getattr(owner, name)

        def counted(*args, kind=kind, update=real, **kwargs):
            made.append(kind)
            return update(*args, **kwargs)

        monkeypatch.setattr(owner, name, counted)
    return made


@pytest.mark.parametrize("name", [*FAMILY, *HYBRIDS])
def test_every_step_and_update_is_counted_once(build, name, updates):
    algorithm = build(name, env=Counting)
    Counting.steps = 0
    algorithm.train()
    result = algorithm.train()
    counts = result["search"]
    assert result["timesteps_total"] == counts["individual_steps"] + counts.get("mean_steps", 0)
    assert Counting.steps == result["timesteps_total"] + counts["report_steps"]
    assert counts["actor_updates"] > 0
    assert len(replay_rows(algorithm)) == counts["replay_size"] == result["timesteps_total"]
    assert (updates.count("critic"), updates.count("actor")) == (counts["critic_updates"], counts["actor_updates"])


@pytest.mark.parametrize("name", ["AES-RL/paper", "(1+1)-ES"])
def test_the_means_fitness_costs_its_episodes_for_each_tell(build, name):
    counts = build(name, env=Toy, num_mean_episodes=5, replay_mean_episodes=False).train()["search"]
    assert counts["mean_steps"] == 5 * 5 * counts["individuals"] > 0
    assert counts["replay_size"] == counts["individual_steps"]


@pytest.mark.parametrize("is_paired", [False, True])
def test_an_individual_like_the_mean_scores_as_it_does_when_they_are_paired(build, is_paired):
    twins = {"initial_variance": 1e-20, "variance_floor": 1e-20, "gradient_share": 0, "normalize_observations": False}
    figures = build("AES-RL/paper", pair_mean_episodes=is_paired, **twins).train()["search"]
    assert (figures["plain_fitness"] == pytest.approx(figures["mean_fitness"], rel=1e-5)) == is_paired


@pytest.mark.parametrize("name", FAMILY)
def test_training_episodes_have_lasting_action_noise_and_reports_have_none(build, name):
    still = {"lr": 0, "learning_starts": 0, "normalize_observations": False, "max_episode_steps": 100}
    pace = {"rollout_fragment_length": 1} if name == "TD3" else {}
    noise = {"exploration_noise": 0.2, "exploration_correlation": 0.9}
    algorithm = build(name, env=Counting, env_config={"length": 100}, **noise, **still, **pace)
    result = algorithm.train()
    actions = columns(replay_rows(algorithm), 2).action.reshape(-1, 100)[:, 1:]  # TD3's first is random
    assert np.diff(actions).std() == pytest.approx(0.2 * (2 * (1 - 0.9)) ** 0.5, rel=0.15)
    assert result["episode_reward_min"] == result["episode_reward_max"]


@pytest.mark.parametrize("name", [*FAMILY, "AES-RL"])
def test_the_warm_up_makes_no_gradient_update(build, name, updates):
    algorithm = build(name, env=Counting, learning_starts=10_000, normalize_observations=False)
    before = algorithm.get_policy().act([0.5, -0.5])
    algorithm.train()
    assert updates == []
    assert (algorithm.get_policy().act([0.5, -0.5]) == before) == (name in ("TD3", "AES-RL"))


@pytest.mark.parametrize(
    ("name", "expected"),
    [("CEM-RL/paper", (["critic"] * 16 + ["actor"] * 50) * 3), ("P-CEM-RL", ["critic"] * 48 + ["actor"] * 150)],
)
def test_a_generation_makes_the_published_updates_in_the_published_order(build, name, expected, updates):
    algorithm = build(name, env=Toy, gradient_share=0.3, learning_starts=50, **PUBLISHED_RATIOS)
    algorithm.training_step()
    algorithm.training_step()
    assert updates == expected  # S = 50 and G = 3


def test_a_gradient_individual_gets_the_summed_length_of_the_last_ten_episodes(build):
    counts = build("AES-RL/paper", env=Toy, **PUBLISHED_RATIOS).train()["search"]
    assert counts["actor_updates"] == 50 * counts["gradient_individuals"] > 0


@pytest.mark.parametrize(("name", "settings"), [("AES-RL/paper", {}), ("P-CEM-RL", {"parallel_critic": True})])
def test_the_background_critic_covers_the_warm_up_first_and_never_runs_ahead(build, name, settings, updates):
    pace = {"learning_starts": 100, "critic_updates_per_snapshot": 20, "gradient_share": 1}
    algorithm = build(name, env=Toy, **pace, **PUBLISHED_RATIOS, **settings)
    counts = algorithm.train()["search"]
    assert updates.index("actor") >= 100
    assert 100 < counts["critic_updates"] < counts["individual_steps"] + 20


def test_td3_acts_at_random_and_then_updates_at_each_step(build, updates):
    algorithm = build("TD3", env=Toy, learning_starts=920, rollout_fragment_length=1, exploration_noise=0.01)
    for _ in range(4):
        algorithm.train()
    assert updates[-6:] == ["critic", "critic", "actor"] * 2
    assert updates.count("critic") == 40
    actions = columns(replay_rows(algorithm), 2).action
    assert actions[:920].std() == pytest.approx(3**-0.5, abs=0.06)
    assert actions[920:].std() < 0.1


@pytest.mark.parametrize("name", [*POPULATIONS, *HYBRIDS])
def test_one_setting_turns_either_half_off(build, name, updates):
    evolution = build(name, gradient_share=0).train()["search"]
    assert (updates, evolution["gradient_individuals"]) == ([], 0)
    assert np.isnan(evolution["gradient_fitness"])
    assert np.isfinite(evolution["plain_fitness"])

    algorithm = build(name, gradient_share=1)
    algorithm.train()
    gradient = algorithm.train()["search"]
    assert np.isnan(gradient["plain_fitness"])
    assert np.isfinite(gradient["gradient_fitness"])


@pytest.mark.parametrize(("terminates", "value"), [(False, 10), (True, 1)])
@pytest.mark.parametrize("normalize_rewards", [False, True])
def test_values_bootstrap_through_truncation_only(build, terminates, value, normalize_rewards):
    one_step = {"length": 1, "terminates": terminates}
    algorithm = build(
        "TD3", env=Toy, env_config=one_step, gamma=0.9, tau=0.2, lr=0.01, normalize_rewards=normalize_rewards
    )
    for _ in range(4):
        algorithm.train()
    critics = learner_of(algorithm).critics
    inputs = torch.tensor([[0, 0, *algorithm.get_policy().act([0.5, -0.5])]])  # a constant is scaled to 0
    assert critics.reward_unit * float(critics.first.forward(inputs)) == pytest.approx(value, rel=0.03)


@pytest.mark.parametrize("name", ["AES-RL", "AES-RL/paper", "TD3"])
@pytest.mark.parametrize("unit", [2.0**-20, 2.0**20])
def test_the_unit_of_reward_changes_nothing(build, name, unit):
    plain, scaled = build(name, env=Target), build(name, env=Target, env_config={"unit": unit})
    for _ in range(2):
        assert scaled.train()["episode_reward_mean"] == unit * plain.train()["episode_reward_mean"]


def test_reused_individuals_are_stored_again_but_not_played_or_counted(build):
    still = {"initial_variance": 1e-3, "initial_extra_variance": 1e-3, "model_config": {"fcnet_hiddens": []}}
    algorithm = build("CEM-RL/paper", env=Counting, importance_mixing=True, **still)
    Counting.steps = 0
    counts = algorithm.train()["search"]
    assert counts["reused_individuals"] > 0
    assert counts["replay_size"] == 5 * counts["individuals"] > counts["individual_steps"]
    assert Counting.steps == counts["individual_steps"] + counts["report_steps"]

    restored = build("CEM-RL/paper", env=Counting, importance_mixing=True, **still)
    restored.set_state(algorithm.get_state())
    for each in (algorithm, restored):
        each.train()
    np.testing.assert_equal(own_state(restored), own_state(algorithm))


@pytest.mark.parametrize("where", ["reward", "observation"])
@pytest.mark.parametrize("name", [*FAMILY, *HYBRIDS])
def test_nan_reaches_neither_search_nor_replay_and_is_reported(build, name, where, caplog):
    algorithm = build(name, env=Poisoned, env_config={"where": where})
    algorithm.train()
    result = algorithm.train()
    assert result["env_runners"]["num_invalid_episodes_lifetime"] > 0
    assert result["env_runners"]["num_episodes"] == 5
    assert caplog.text.count("NaN or infinite") == 1
    assert np.isfinite([result["episode_reward_mean"], result["search"]["critic_loss"], *algorithm.genome]).all()
    assert np.isfinite(result["search"].get("variance", 0))
    assert np.isfinite(replay_rows(algorithm)).all()
    assert 0 < len(replay_rows(algorithm)) < result["timesteps_total"]


@pytest.mark.parametrize("name", [*FAMILY, *HYBRIDS])
def test_an_env_that_always_gives_nan_stops_the_run(build, name):
    algorithm = build(name, env=Poisoned, env_config={"where": "reward", "share": 1}, timesteps_per_iteration=10**6)
    with pytest.raises(FloatingPointError, match="Check what the env returns"):
        algorithm.train()


def test_diverged_critics_stop_the_run(build):
    with pytest.raises(FloatingPointError, match="critics diverged"):
        build("TD3", critic_lr=1e30).train()
