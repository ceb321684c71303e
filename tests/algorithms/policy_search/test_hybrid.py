"""The persistent learner beside a population: turns, contests, exchange and pace."""

import time

import numpy as np
import pytest
from gymnasium.spaces import Box
from support import HYBRIDS, learner_of, own_state, replay_rows
from toy_envs import Counting, Delayed, Target, Toy

from rllib_evo import AESRLConfig
from rllib_evo.algorithms.policy_search.pace import MOST_UPDATES, Pace
from rllib_evo.updates.transitions import columns

STILL = {"env": Counting, "normalize_observations": False}


def constant(algorithm, output):
    """A genome whose action is tanh(output), which is also each step's reward in `Counting`."""
    genome = algorithm.layout.silenced(np.array(algorithm.genome, np.float32))
    genome[-1] = output
    return genome


def action(algorithm):
    return algorithm.get_policy().act([0.5, -0.5]).item()


@pytest.mark.parametrize("name", HYBRIDS)
@pytest.mark.parametrize("share", [0.2, 0.8])
def test_a_fixed_share_of_the_episodes_is_the_learners(build, name, share):
    settings = {"gradient_share": share, "critic_update_ratio": 0.01, "learning_starts": 0}
    counts = build(name, env=Toy, **settings, timesteps_per_iteration=2000).train()["search"]
    assert counts["gradient_individuals"] / counts["individuals"] == pytest.approx(share, abs=0.05)


@pytest.mark.parametrize("name", HYBRIDS)
def test_a_learner_that_is_far_ahead_is_published_and_enters_the_population(build, name):
    algorithm = build(name, **STILL, lr=0, learner_pull=0, gradient_share=0.9, scout_share=0)
    learner_of(algorithm).pull_actor(constant(algorithm, 3), 1)
    figures = algorithm.train()["search"]
    assert action(algorithm) == pytest.approx(np.tanh(3))
    assert (figures["learner_wins"], figures["population_wins"]) == (1, 0)
    assert figures["learner_score"] == pytest.approx(5 * np.tanh(3))
    assert [algorithm.train() for _ in range(5)][-1]["search"]["population_score"] == pytest.approx(
        5 * np.tanh(3), abs=0.05
    )


@pytest.mark.parametrize("pull", [0, 0.25])
def test_a_population_that_is_far_ahead_is_published_and_pulls_the_learner(build, pull):
    algorithm = build("AES-RL", **STILL, lr=0, mean_lr=0, learner_pull=pull)
    learner_of(algorithm).pull_actor(constant(algorithm, -2), 1)
    algorithm.admit(constant(algorithm, 4), replaces=True)
    assert algorithm.train()["search"]["population_wins"] == 1
    assert action(algorithm) > 0.999
    assert learner_of(algorithm).averaged_genome()[-1] == pytest.approx(-2 + 6 * pull, abs=0.2)


@pytest.mark.parametrize(("best_scout", "population", "polishes"), [(-5, 4, True), (4, 4, False), (-5, 5, False)])
def test_the_population_polishes_a_learner_that_is_ahead_of_it_and_far_ahead_of_the_scouts(
    build, best_scout, population, polishes
):
    algorithm = build("AES-RL", **STILL, lr=0, gradient_share=1)
    learner_of(algorithm).pull_actor(constant(algorithm, 2), 1)  # it scores 4.8
    standings = algorithm.standings
    standings.best_scout, standings.population.score, standings.population.record = best_scout, population, 5
    algorithm.train()
    assert standings.is_polishing == polishes == (algorithm.genome[-1] == 2)


@pytest.mark.parametrize(("gap", "share"), [(50, 0.1), (1, 1)])
def test_polishing_noise_shrinks_while_a_pairs_returns_differ_much_and_grows_while_they_hardly_do(build, gap, share):
    def noise():
        algorithm.rng = np.random.default_rng(0)
        return np.diff(algorithm.ask()[0][:2], axis=0).std()

    algorithm = build("AES-RL", **STILL, mean_lr=0)
    wide = noise()
    algorithm.standings.lowest, algorithm.standings.highest, algorithm.standings.is_polishing = 0, 100, True
    assert noise() == pytest.approx(wide / 4, rel=1e-3)
    for _ in range(10):
        algorithm.tell_brood(algorithm.ask()[0], np.tile([0.0, gap], algorithm.config.num_pairs))
    assert noise() == pytest.approx(wide * share, rel=1e-3)


def test_the_published_policy_stays_until_it_is_beaten(build):
    algorithm = build("AES-RL", **STILL, lr=0, mean_lr=0)
    algorithm.set_weights({"default_policy": {"actor.genome": constant(algorithm, 5)}})
    learner_of(algorithm).pull_actor(constant(algorithm, 0), 1)
    algorithm.admit(constant(algorithm, 0), replaces=True)
    figures = algorithm.train()["search"]
    assert (figures["learner_wins"], figures["population_wins"]) == (0, 0)
    assert action(algorithm) == pytest.approx(np.tanh(5))


def test_the_untrained_policy_defends_its_place_too(build):
    algorithm = build("AES-RL", **STILL, lr=0, gradient_share=1)
    before = action(algorithm)
    learner_of(algorithm).pull_actor(constant(algorithm, -5), 1)
    assert algorithm.train()["search"]["learner_score"] < -4.9
    assert action(algorithm) == before


def test_scouts_alone_publish_their_best(build):
    algorithm = build("AES-RL", **STILL, gradient_share=0, scout_share=1)
    algorithm.train()
    assert action(algorithm) > 0.5


def test_a_policy_that_must_join_erl_is_not_displaced_by_a_lesser_offer(build):
    algorithm = build("ERL", **STILL, gradient_share=0)
    algorithm.admit(best := constant(algorithm, 5), replaces=True)
    algorithm.admit(constant(algorithm, -5), replaces=False)
    algorithm.tell_brood(algorithm.population.genomes, np.arange(algorithm.config.population_size, dtype=float))
    assert (algorithm.population.genomes == best).all(1).any()


def test_turns_that_the_population_earned_at_a_low_share_lapse_when_it_rises(build):
    settings = {"env": Toy, "learning_starts": 0, "critic_update_ratio": 0.01, "timesteps_per_iteration": 500}
    old, new = (build("AES-RL", **settings, gradient_share=share) for share in (1e-4, 0.9))
    old.train()
    new.set_state(old.get_state())
    assert new.train()["search"]["gradient_individuals"] > 30


@pytest.mark.parametrize("name", HYBRIDS)
def test_evolution_alone_climbs(build, name):
    algorithm = build(name, **STILL, gradient_share=0, timesteps_per_iteration=1000)
    before = action(algorithm)
    assert [algorithm.train() for _ in range(3)][-1]["search"]["critic_updates"] == 0
    assert action(algorithm) > before + 0.3


class Misleading(Toy):
    """Doing nothing is the best action but for a far one."""

    def reward(self, action):
        return 1.0 if action[0] > 0.95 else -float(action[0] ** 2)


@pytest.mark.parametrize(("share", "best"), [(0, 0), (0.5, 1)])
def test_scouts_find_the_optimum_that_a_stalled_population_misses(build, share, best):
    algorithm = build("AES-RL", env=Misleading, gradient_share=0, output_noise=0.1, scout_share=share)
    algorithm.standings.population.steps *= 3
    algorithm.standings.population.staleness = 3
    algorithm.standings.population.record = 0.0
    for _ in range(4):
        algorithm.train()
    assert action(algorithm) == pytest.approx(best, abs=0.1)


def test_the_learners_actions_are_drawn_with_noise_that_lasts(build):
    settings = {"lr": 0, "gradient_share": 1, "exploration_correlation": 0.9, "max_episode_steps": 200}
    algorithm = build("AES-RL", **STILL, **settings, env_config={"length": 200}, timesteps_per_iteration=1)
    while algorithm.counts.gradient_individuals < 6:
        algorithm.training_step()
    draws = np.arctanh(columns(replay_rows(algorithm), 2).action[-1000:].reshape(5, 200))
    assert draws.std() == pytest.approx(np.exp(-1.5), rel=0.25)  # the first deviation
    assert np.diff(draws).std() == pytest.approx(np.exp(-1.5) * (2 * (1 - 0.9)) ** 0.5, rel=0.1)


@pytest.mark.parametrize("name", HYBRIDS)
def test_a_brood_that_is_half_played_at_a_checkpoint_is_finished_after_the_restore(build, name):
    algorithm, restored = (build(name, env=Target, gradient_share=0) for _ in range(2))
    algorithm.training_step()
    assert algorithm.broods[0].fitness.count(None) == len(algorithm.broods[0].fitness) - 1
    restored.set_state(algorithm.get_state())
    for each in (algorithm, restored):
        for _ in range(30):
            each.training_step()
    np.testing.assert_equal(own_state(restored), own_state(algorithm))


def test_the_warm_up_is_neither_halfs_and_later_the_learner_plays_several_episodes_at_once(build):
    algorithm = build("AES-RL", env=Toy, learning_starts=20, gradient_share=1, num_envs_per_env_runner=3)
    while not algorithm.is_warm:
        algorithm.training_step()
    assert algorithm.counts.gradient_individuals == algorithm.standings.learner.new_episodes == 0
    sizes = []
    for algorithm.standings.learner.steps in (10_000, 110_000, 10**6):
        sizes.append(len(set(algorithm.next_brood().seeds)))
    assert sizes == [1, 2, 3]


class Unstable(Toy):
    """Without control its state grows by 5% a step, and beyond 4 it cannot be brought back."""

    observation_space = Box(-np.inf, np.inf, (2,), np.float32)
    action_space = Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        self.state = np.random.default_rng(seed).uniform(-2, 2, 2)
        return super().reset(seed=seed)

    def step(self, action):
        self.state = 1.05 * self.state + 0.2 * action
        return self.observe(), -self.state @ self.state, False, False, {}

    def observe(self):
        return self.state.astype(np.float32)


@pytest.mark.slow
def test_the_defaults_learn_where_states_run_away(ray_address):
    algorithm = AESRLConfig().update_from_dict({"env": Unstable, "max_episode_steps": 100, "seed": 0}).build_algo()
    assert any(algorithm.train()["env_runners"]["episode_return_mean"] > -500 for _ in range(6))  # idle: -500,000
    algorithm.stop()


def test_critics_that_diverge_give_way_to_ones_with_targets_and_a_checkpoint_knows_which_it_has(build):
    algorithm, restored = (build("AES-RL", env=Toy, gradient_share=1) for _ in range(2))
    algorithm.train()
    critics, healthy = learner_of(algorithm).critics, algorithm.get_state()
    assert not critics.has_targets
    critics.parameters *= 1e6
    algorithm.train()
    assert critics.has_targets
    assert critics.parameters.abs().max() < 10
    for state, has_targets in ((algorithm.get_state(), True), (healthy, False)):
        restored.set_state(state)
        assert learner_of(restored).critics.has_targets == has_targets


class Late(Toy):
    """It pays at the end for each action's nearness to 0.5."""

    def reward(self, action):
        self.owed = (self.time > 1 and self.owed) - float(action[0] - 0.5) ** 2
        return self.owed * (self.time == self.config["length"])


LATE = {"env": Late, "env_config": {"length": 20}, "learning_starts": 500, "timesteps_per_iteration": 500}


def test_a_late_reward_is_spread_over_its_steps_so_that_the_learner_can_learn_it(build):
    algorithm = build("AES-RL", **LATE, gradient_share=1, gamma=0, critic_update_ratio=1, lr=0.01)
    assert [algorithm.train() for _ in range(3)][-1]["search"]["explained_return"] > 0.999
    sample = columns(learner_of(algorithm).replay.sample(50, np.random.default_rng(0)), 2)
    np.testing.assert_allclose(sample.reward, -((sample.action - 0.5) ** 2), atol=1e-3)
    assert np.mean(columns(replay_rows(algorithm), 2).reward == 0) == 19 / 20  # what is stored is the env's
    assert action(algorithm) == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize("decomposes", [True, False])
def test_fitted_rewards_outlast_a_restore_but_not_the_env(build, decomposes):
    algorithm, restored = (build("AES-RL", **LATE, decompose_returns=decomposes) for _ in range(2))
    algorithm.train()
    assert algorithm.standings.has_fitted_rewards == decomposes
    restored.set_state(algorithm.get_state())
    assert bool(learner_of(restored).replay.relabel) == decomposes
    restored.forget_env()
    assert not learner_of(restored).replay.relabel


@pytest.mark.parametrize(("step", "ratio"), [(0.01, 0.3), (1, 1.5), (100, 4)])
def test_updates_get_their_share_of_the_time_whatever_the_first_one_took(step, ratio):
    pace = Pace()
    pace.step_seconds.append(step)
    pace.update_seconds.extend([30_000, 1, 1])
    assert pace.ratio(least=0.3) == ratio


class Slow(Toy):
    def reward(self, action):
        time.sleep(self.config["delay"])
        return float(action[0])


@pytest.mark.parametrize("name", ["AES-RL", "TD3"])
def test_the_update_ratio_follows_the_cost_of_a_step_unless_it_is_fixed_or_a_seed_must_repeat(build, name):
    def ratio(delay, **settings):
        quick = {"critic_update_ratio": "auto", "learning_starts": 5, "timesteps_per_iteration": 10}
        algorithm = build(name, env=Slow, env_config={"delay": delay}, **quick | settings)
        while len(algorithm.pace.update_seconds) < 3:
            algorithm.training_step()
        return algorithm.update_ratio

    assert ratio(0.02, seed=None) == MOST_UPDATES
    assert ratio(0.005, seed=None, critic_update_ratio=0.7) == 0.7
    assert ratio(0.005) == ratio(0) < 1


def test_a_fixed_ratio_counts_every_individuals_steps_and_auto_only_the_learners(build):
    fixed, auto = (
        build("AES-RL", env=Toy, learning_starts=0, critic_update_ratio=ratio).train()["search"]
        for ratio in (2, "auto")
    )
    assert fixed["critic_updates_per_step"] == 2
    assert auto["critic_updates"] == pytest.approx(
        AESRLConfig().fixed_update_ratio * 5 * auto["gradient_individuals"], abs=1
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", HYBRIDS)
def test_a_slow_runner_holds_up_neither_the_others_nor_the_learner(build, name):
    algorithm = build(name, env=Delayed, env_config={"delays": {1: 6}}, num_env_runners=2, learning_starts=10)
    algorithm.training_step()
    (slow_job,) = algorithm.dispatcher.pending
    for _ in range(40):
        algorithm.training_step()
    assert any(job is slow_job for job in algorithm.dispatcher.pending)
    assert algorithm.counts.critic_updates > 0


@pytest.mark.slow
def test_on_auto_no_runner_waits_for_a_slow_learner(build):
    settings = {"critic_update_ratio": "auto", "max_critic_lag": 0, "gradient_share": 1}
    algorithm = build("AES-RL", env=Toy, env_config={"length": 20}, num_env_runners=2, **settings)
    train = algorithm.train_learner
    algorithm.train_learner = lambda *arguments: (time.sleep(0.1), train(*arguments))
    figures = [algorithm.train() for _ in range(3)][-1]["search"]
    assert 0 < figures["critic_updates_per_step"] < 1  # waiting, it would make MOST_UPDATES


class Large(Toy):
    observation_space = Box(-1, 1, (300,), np.float32)

    def observe(self):
        return np.zeros(300, np.float32)


@pytest.mark.parametrize(("env", "width"), [(Toy, 96), (Large, 160)])
def test_the_widths_follow_the_tasks_size_and_a_checkpoint_holds_the_numbers(build, env, width, tmp_path):
    algorithm = build("AES-RL", env=env, model_config={"fcnet_hiddens": "auto"})
    assert algorithm.layout.sizes[1:-1] == (width, width)
    algorithm.save(tmp_path)
    build("AES-RL", env=env, model_config={"fcnet_hiddens": [width, width]}).restore(str(tmp_path))


@pytest.mark.parametrize(("runners", "a_second", "episodes"), [(8, 500, 1), (128, 2, 1), (128, 110, 3), (999, 900, 8)])
def test_jobs_grow_only_where_many_runners_would_queue_for_the_driver(runners, a_second, episodes):
    (pace := Pace()).arrivals.extend(np.arange(300) / a_second)
    assert pace.episodes_per_job(runners) == episodes
