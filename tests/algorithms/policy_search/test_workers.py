"""The family on remote runners and a remote Learner, with uneven delays and with faults."""

import time
import traceback

import numpy as np
import pytest
import ray
from ray.rllib.env.env_context import EnvContext
from support import own_state
from toy_envs import Broken, Crashing, Delayed

from rllib_evo import Policy
from rllib_evo.checkpoint.files import verify
from rllib_evo.checkpoint.folders import Folder
from rllib_evo.networks.network import mlp_settings, mlp_weights
from rllib_evo.policy.scoring import score
from rllib_evo.ray_compat import runner_actors, seconds_trained
from rllib_evo.search.aes import AES
from rllib_evo.search.cem import ACEM, CEM

slow = pytest.mark.slow
UNEVEN = {"env": Delayed, "env_config": {"delays": {1: 0.001, 2: 0.004}}, "num_env_runners": 2}


@pytest.fixture
def told(monkeypatch):
    """Every (genome, fitness) that reaches an update rule."""
    pairs = []
    for rule in (AES, ACEM, CEM):

        def tell(self, state, genomes, fitness, *more, tell=rule.tell):
            pairs.extend(zip(np.atleast_2d(genomes), np.atleast_1d(fitness), strict=True))
            return tell(self, state, genomes, fitness, *more)

        monkeypatch.setattr(rule, "tell", tell)
    return pairs


def true_fitness(algorithm, genome):
    weights, env = mlp_weights(algorithm.layout, genome), Delayed(EnvContext({}, worker_index=0))
    policy = Policy(env.observation_space, env.action_space, mlp_settings(algorithm.layout), [weights])
    return score(env, policy, 0).total_reward


@slow
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("AES-RL/paper", {}),
        ("ACEM-RL", {}),
        ("P-CEM-RL", {"parallel_critic": True}),
        ("CEM-RL/paper", {"importance_mixing": True, "model_config": {"fcnet_hiddens": []}}),
    ],
)
def test_a_fitness_belongs_to_the_genome_that_earned_it(build, told, name, settings):
    algorithm = build(name, **UNEVEN, **settings, normalize_observations=False, exploration_noise=0)
    algorithm.train()
    counts = algorithm.train()["search"]
    assert len(told) == counts["individuals"] > counts["gradient_individuals"] > 0
    assert counts.get("reused_individuals", 0) > 0 or "importance_mixing" not in settings
    for genome, fitness in told:
        assert fitness == pytest.approx(true_fitness(algorithm, genome), abs=1e-6)


@slow
def test_generations_are_the_same_on_any_workers(build):
    local, remote = (
        build("P-CEM-RL", precision="float32"),
        build("P-CEM-RL", precision="float32", num_workers=2, num_learners=1),
    )
    for algorithm in (local, remote):
        algorithm.train()
        algorithm.train()
    np.testing.assert_equal(own_state(remote), own_state(local))


@slow
@pytest.mark.parametrize("name", ["AES-RL", "AES-RL/paper", "TD3"])
def test_a_checkpoint_from_remote_workers_opens_without_them_and_back(build, name, tmp_path):
    remote, local = build(name, num_env_runners=2, num_learners=1), build(name)
    remote.train()
    local.restore(remote.save(tmp_path / "remote"))
    np.testing.assert_equal(own_state(local), own_state(remote))
    steps = local.train()["timesteps_total"]
    remote.restore(local.save(tmp_path / "local"))
    np.testing.assert_equal(own_state(remote), own_state(local))
    assert remote.train()["timesteps_total"] > steps


@slow
def test_individuals_in_flight_at_a_checkpoint_are_told_after_the_restore(build, told):
    algorithm = build("ACEM-RL", **UNEVEN | {"num_env_runners": 3}, gradient_share=0)
    while not (state := algorithm.get_state())["rllib_evo"]["in_flight"]:
        algorithm.training_step()
    restored = build("ACEM-RL", env=Delayed, gradient_share=0)
    restored.set_state(state)
    told.clear()
    restored.train()
    waiting = [individual["genome"] for individual in state["rllib_evo"]["in_flight"]]
    np.testing.assert_array_equal([genome for genome, _ in told[: len(waiting)]], waiting)


@pytest.mark.parametrize("is_restored", [pytest.param(False, marks=slow), True])
def test_individuals_drawn_before_set_weights_are_not_told_after_it(build, told, is_restored):
    settings = {"env": Delayed, "gradient_share": 0, "normalize_observations": False}
    algorithm = build("AES-RL/paper", **settings, num_env_runners=0 if is_restored else 2)
    algorithm._fill_runners()
    if is_restored:
        algorithm.set_state(algorithm.get_state())
    algorithm.set_weights({"default_policy": {"actor.genome": np.full(len(algorithm.genome), 3, np.float32)}})
    algorithm.train()
    np.testing.assert_allclose([genome.mean() for genome, _ in told], 3, atol=0.3)


@slow
def test_a_slow_runner_holds_up_neither_the_others_nor_the_critic(build):
    algorithm = build("AES-RL/paper", env=Delayed, env_config={"delays": {1: 4}}, num_env_runners=2)
    algorithm.training_step()
    (slow_individual,) = algorithm.dispatcher.pending
    for _ in range(40):
        algorithm.training_step()
    assert any(individual is slow_individual for individual in algorithm.dispatcher.pending)
    assert algorithm.counts.critic_updates > 0


@slow
def test_the_critic_trains_while_a_runner_plays_and_its_lag_is_bounded(build):
    pace = {"critic_update_ratio": 20, "max_critic_lag": 20, "critic_updates_per_snapshot": 10}
    algorithm = build("ACEM-RL", env=Delayed, num_env_runners=1, **pace)
    train_critic, overlapped = algorithm.train_critic, []
    algorithm.train_critic = lambda updates: (
        overlapped.append(bool(algorithm.dispatcher.pending)),
        train_critic(updates),
    )
    for step in range(40):
        algorithm.training_step()
        if step > 12:  # the warm-up is 12 episodes of 5 steps
            assert algorithm.counts.individual_steps - algorithm.counts.critic_updates / 20 <= 20 + 5
    assert any(overlapped)


@slow
@pytest.mark.parametrize("name", ["AES-RL/paper", "CEM-RL/paper"])
def test_a_runner_that_dies_in_an_episode_comes_back_and_the_run_goes_on(build, told, name, tmp_path):
    recreated = []
    algorithm = build(
        name,
        env=Crashing,
        env_config={"fuses": str(tmp_path)},
        num_env_runners=2,
        exploration_noise=0,
        normalize_observations=False,
        callbacks_on_env_runners_recreated=lambda env_runner_indices, **_: recreated.extend(env_runner_indices),
    )
    algorithm.train()
    (tmp_path / "fuse").touch()
    deadline = time.monotonic() + 120
    while not recreated and time.monotonic() < deadline:
        result = algorithm.train()

    assert len(recreated) == result["fault_tolerance"]["num_remote_worker_restarts"] == 1
    assert result["fault_tolerance"]["num_healthy_workers"] == 2
    assert result["search"]["individuals"] == len(told)
    for genome, fitness in told[:200]:
        assert fitness == pytest.approx(true_fitness(algorithm, genome), abs=1e-6)


@slow
@pytest.mark.parametrize("name", ["AES-RL", "AES-RL/paper", "CEM-RL/paper"])
def test_killing_the_only_runner_loses_no_individual_and_changes_nothing(build, name):
    settings = {"env": Delayed, "env_config": {"delays": {1: 0.01}}, "gradient_share": 0}
    undisturbed, disturbed = build(name, **settings), build(name, **settings, num_env_runners=1)
    submit, (runner,) = disturbed.dispatcher.submit, runner_actors(disturbed.env_runner_group).values()
    jobs = []

    def submit_and_kill_once(job, tag):
        submit(job, tag)
        jobs.append(job)
        if len(jobs) == 7:
            ray.kill(runner, no_restart=False)

    disturbed.dispatcher.submit = submit_and_kill_once
    results = [algorithm.train() for algorithm in (undisturbed, disturbed)]
    assert results[1]["fault_tolerance"]["num_remote_worker_restarts"] == 1
    np.testing.assert_equal(results[1]["search"], results[0]["search"])
    np.testing.assert_equal(vars(disturbed.search), vars(undisturbed.search))


@slow
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_consecutive_env_runner_failures_tolerance": 1}, "2 runners in a row died on one job"),
        ({"restart_failed_env_runners": False}, "Runner 1 died, and .* forbids a restart"),
    ],
)
def test_an_env_that_always_kills_its_runner_stops_the_run(build, settings, message):
    with pytest.raises(RuntimeError, match=message):
        build("TD3", env=Crashing, num_env_runners=1, **settings).train()


@slow
def test_training_may_go_on_without_a_runner_that_cannot_come_back(build):
    algorithm = build("CEM-RL/paper", num_env_runners=2, ignore_env_runner_failures=True)
    ray.kill(runner_actors(algorithm.env_runner_group)[1])
    result = algorithm.train()
    assert (result["fault_tolerance"]["num_healthy_workers"], result["search"]["individuals"]) == (1, 20)


@pytest.mark.slow
def test_an_exception_on_a_remote_runner_reaches_the_user_with_its_traceback(build):
    algorithm = build("AES-RL", env=Broken, num_env_runners=1, evaluation_num_env_runners=1, evaluation_interval=1)
    for call in (algorithm.train, algorithm.evaluate):
        with pytest.raises(ZeroDivisionError, match="the user's own bug") as raised:
            call()
        assert 'toy_envs.py", line' in "".join(traceback.format_exception(raised.value))


@slow
@pytest.mark.parametrize("in_parallel", [False, True])
def test_remote_evaluation_plays_the_published_policy(build, in_parallel):
    evaluation = {"evaluation_interval": 1, "evaluation_duration": 3, "evaluation_parallel_to_training": in_parallel}
    algorithm = build("AES-RL", env=Delayed, evaluation_num_env_runners=2, **evaluation)
    first, second = algorithm.train(), algorithm.train()
    expected = (first if in_parallel else second)["episode_reward_mean"]
    assert second["evaluation"]["env_runners"]["episode_return_mean"] == pytest.approx(expected)
    assert second["evaluation"]["env_runners"]["num_episodes"] == 3


@slow
def test_spare_runners_train_on_while_a_policy_is_ranked_and_all_results_come_at_once(build, tmp_path):
    algorithm = build("AES-RL", **UNEVEN, num_ranking_episodes=1)
    algorithm.keep_best_in(Folder.at(tmp_path / "trial"))
    first = algorithm.train()
    assert seconds_trained(algorithm) > first["time_total_s"]
    assert verify(Folder.at(tmp_path / "trial/best_000000"))["best"]["episodes"] == 1
    second = algorithm.train()
    assert second["timesteps_total"] == second["search"]["individual_steps"] + second["search"]["mean_steps"]

    (dispatcher := algorithm.dispatcher).map([id, id])
    while dispatcher.num_healthy_runners > len(dispatcher._free):  # forgotten jobs may still be running
        dispatcher.collect(wait=True)
    for tag in "ab":
        dispatcher.submit(id, tag)
    ray.get(list(dispatcher._running))
    assert sorted(tag for tag, _ in dispatcher.collect(wait=False)) == ["a", "b"]
