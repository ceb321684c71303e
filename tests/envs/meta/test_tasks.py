import dataclasses

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from toy_tasks import Levers, PointByResetArguments

from rllib_evo.envs.catalogue import SPECS
from rllib_evo.envs.looped import GymnasiumEnvs
from rllib_evo.envs.meta.tasks import check_has_tasks, draw_held_out, draw_tasks, fingerprint, set_task
from rllib_evo.envs.pool import EnvPool
from rllib_evo.envs.retired import current_id
from rllib_evo.models.meta_modules import architecture_of
from rllib_evo.rollout.tasks import play_tasks
from rllib_evo.settings import ConfigError, ConfigNotice


def wrapped(env):
    return gym.wrappers.RecordEpisodeStatistics(gym.wrappers.TimeLimit(env, 100))


def test_both_protocols_and_the_array_form_give_the_same_trajectories():
    makers = [
        lambda: gym.make("PointEnv"),
        lambda: wrapped(gym.make("PointEnv")),
        lambda: wrapped(PointByResetArguments()),
    ]
    all_copies, env = [EnvPool(make(), make) for make in makers], makers[0]()
    assert [isinstance(copies.batch(1), GymnasiumEnvs) for copies in all_copies] == [False, True, True]
    architecture = architecture_of(env.observation_space, env.action_space, {})
    parameters = np.stack([architecture.initial_parameters().numpy() for _ in range(3)])
    parameters[0] = 0  # it stays near its goal, so that some episodes end early
    parameters[0, -2:] = -2
    goals = np.array([[0.02, 0], [0.3, -0.4], [-0.5, 0.1]])
    arrays, *others = (
        play_tasks(copies, architecture, parameters, goals, [*map(np.random.default_rng, range(3))], episodes=4)
        for copies in all_copies
    )
    assert min(episode.summary.length for episode in arrays[0]) < max(each.summary.length for each in arrays[1]) == 100
    for other in others:
        np.testing.assert_equal(other, arrays)


@pytest.mark.parametrize("env", [gym.make("PointEnv"), wrapped(PointByResetArguments()), Levers()], ids=str)
def test_a_seed_decides_the_tasks_and_leaves_the_global_generator_alone(env):
    before = np.random.get_state()
    first, again, other = (list(map(fingerprint, draw_tasks(env, 5, seed))) for seed in (1, 1, 2))
    assert first == again
    assert len({*first, *other}) == 10
    np.testing.assert_equal(np.random.get_state(), before)


def test_an_env_that_cannot_reset_without_a_task_gives_the_same_tasks_before_and_after_it_has_one():
    class StartsByItsTask(Levers):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=seed)[0], {"lever": self.task["lever"], "noise": np.random.rand()}

    env = StartsByItsTask()
    assert draw_tasks(env, 3, seed=0) == draw_tasks(env, 3, seed=0)


@pytest.mark.parametrize(("given", "message"), [(None, "a list of 3 tasks, and gave None"), ([1], "and gave 1")])
def test_anything_but_the_tasks_that_were_asked_for_is_refused(given, message):
    env = Levers()
    env.sample_tasks = lambda n: given
    with pytest.raises(ValueError, match=message):
        draw_tasks(env, 3, seed=0)


class ArgumentsByKeyword(PointByResetArguments):
    def reset(self, *, seed=None, options=None, reset_args=None):
        return super().reset(reset_args, seed=seed)


class ArgumentsAfterTheSeed(PointByResetArguments):
    def reset(self, seed=None, options=None, reset_args=None):
        return super().reset(reset_args, seed=seed)


class Forwarding(gym.Wrapper):
    def __getattr__(self, name):
        return getattr(self.env, name)


@pytest.mark.parametrize("env", [ArgumentsByKeyword(), ArgumentsAfterTheSeed(), Forwarding(PointByResetArguments())])
def test_reset_arguments_reach_the_reset_that_takes_them(env):
    set_task(env, [0.0, -0.25])
    env.reset(seed=0)
    assert env.step(np.zeros(2, np.float32))[1] == -0.25


def test_a_reset_that_cannot_take_the_arguments_is_named():
    class NoArguments(PointByResetArguments):
        def reset(self, seed=None, options=None):
            return super().reset(seed=seed)

    with pytest.raises(ValueError, match="its `reset` cannot take them"):
        check_has_tasks(wrapped(NoArguments()))


def test_a_task_of_a_scripts_own_class_has_the_same_fingerprint_in_every_run():
    first, again = (dataclasses.make_dataclass("Goal", ["x"], namespace={"__module__": "__main__"}) for _ in range(2))
    assert fingerprint(first(1)) == fingerprint(again(1)) != fingerprint(again(2))


def test_held_out_tasks_avoid_the_training_ones_even_in_a_small_family():
    env = gym.make("HalfCheetahDirection")
    assert {draw_held_out(env, seed, {fingerprint(1.0)}) for seed in range(10)} == {-1.0}
    assert sorted(draw_tasks(env, 4, seed=0)) == [-1, -1, 1, 1]


def test_the_one_task_that_the_pool_lacks_is_found_and_a_full_pool_gives_one_of_its_own():
    env = Levers()
    env.sample_tasks = lambda n: env.np_random.choice(100, n, replace=False).tolist()
    training = [fingerprint(task) for task in range(100)]
    assert {draw_held_out(env, seed, training[1:]) for seed in range(10)} == {0}
    assert len({draw_held_out(env, seed, training) for seed in range(10)}) > 5


def test_goals_lie_between_the_goal_distances():
    distances = np.linalg.norm(draw_tasks(gym.make("PointEnv", goal_distances=[0.7, 1]), 200, seed=0), axis=1)
    assert 0.7 <= distances.min() < 0.72 < 0.98 < distances.max() <= 1


@pytest.mark.parametrize("distances", [0.5, [1, 0.5], [-1, 2], [1, 2, 3]])
def test_bad_goal_distances_are_refused_when_the_env_is_built(distances):
    with pytest.raises(ConfigError, match="`goal_distances"):
        gym.make("PointEnv", goal_distances=distances)


def test_standing_still_on_the_point_task_returns_the_published_figure():
    env, returns = gym.make("PointEnv"), []
    for task in draw_tasks(env, 2000, seed=0):
        set_task(env, task)
        env.reset()
        returns.append(100 * env.step(np.zeros(2, np.float32))[1])
    assert np.mean(returns) == pytest.approx(-38.2, abs=1)


@pytest.mark.parametrize(
    ("name", "task", "size", "reward"),
    [
        ("HalfCheetahDirection", -1, 17, lambda env, v: -v - 0.05 * 1.5),
        ("HalfCheetahVelocity", 1.5, 17, lambda env, v: -abs(v - 1.5) - 0.05 * 1.5),
        ("AntDirection", -1, 27, lambda env, v: -v + 0.05 - 0.005 * 2 - env.contact_cost),
        ("AntVelocity", 2, 27, lambda env, v: -abs(v - 2) + 1.05 - 0.005 * 2 - env.contact_cost),
        ("AntGoal", [1, -2], 29, lambda env, v: -np.abs(env.data.qpos[:2] - [1, -2]).sum() - 0.2 - env.contact_cost),
    ],
)
def test_locomotion_moves_as_gymnasiums_and_pays_for_its_task(name, task, size, reward):
    env, stock = gym.make(name), gym.make("Ant-v5" if "Ant" in name else "HalfCheetah-v5")
    set_task(env, task)
    env.reset(seed=0), stock.reset(seed=0)
    for _ in range(20):
        before, action = env.unwrapped.data.qpos[0], np.full(env.action_space.shape, 0.5, np.float32)
        observation, paid, *_ = env.step(action)
        stock.step(action)
        np.testing.assert_array_equal(env.unwrapped.data.qpos, stock.unwrapped.data.qpos)
        assert paid == pytest.approx(reward(env.unwrapped, (env.unwrapped.data.qpos[0] - before) / 0.05))
    assert observation.shape == (size,)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", [name for name, spec in SPECS.items() if ".meta." in spec.entry_point])
def test_each_family_is_a_gymnasium_env_whose_task_outlives_resets_and_matters(name):
    env, outcomes = gym.make(name), set()
    check_env(env.unwrapped, skip_render_check=True)
    for task in draw_tasks(env, 2, seed=0):
        set_task(env, task)
        env.reset(seed=0)
        np.testing.assert_equal(env.unwrapped.get_task(), task)
        outcomes.add(sum(env.step(env.action_space.high)[1] for _ in range(2)))
    assert len(outcomes) == 2
    with pytest.raises(ValueError, match="A task of"):
        set_task(env, [1, 2, 3])


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("ray.rllib.examples.env.ant_rand_goal.AntRandGoalEnv", "AntGoal"),
        ("ray.rllib.examples.envs.classes.halfcheetah_rand_direc.HalfCheetahRandDirecEnv", "HalfCheetahDirection"),
        ("rllib_maml.envs.pendulum_mass.PendulumMassEnv", "PendulumMass"),
    ],
)
def test_the_paths_of_rllibs_removed_examples_lead_to_ours(path, name):
    with pytest.warns(ConfigNotice, match="is retired"):
        assert current_id(path) == name


def test_a_seed_draws_the_same_tasks_whatever_task_the_env_had():
    class Hungry(gym.Env):
        def sample_tasks(self, n):
            return self.np_random.random(n).tolist()

        def set_task(self, task):
            self.appetite = task

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return self.np_random.random(self.appetite), {}

    env, draws = Hungry(), []
    for appetite in (1, 5):
        env.set_task(appetite)
        draws.append(draw_tasks(env, 3, seed=0))
    assert draws[0] == draws[1]
