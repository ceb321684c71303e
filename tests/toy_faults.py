"""Envs that misbehave as real simulators do, and callbacks that watch or upset a run."""

import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple
from ray.rllib.callbacks.callbacks import RLlibCallback
from toy_envs import Toy
from toy_tasks import Levers
from toy_teams import Meeting, Pulling, RLlibMeeting


class Turning(Toy):
    """It pays the action. Once the file `turned` exists, it pays the opposite, and far less."""

    def reward(self, action):
        return -float(action[0]) - 5 if os.path.exists(self.config["turned"]) else float(action[0])

    def step(self, action):
        return *super().step(action)[:4], {"action": float(action[0])}


class Turn(RLlibCallback):
    def on_train_result(self, *, algorithm, result, **details):
        if result["training_iteration"] == 4:
            Path(algorithm.config.env_config["turned"]).touch()


class Lottery(Toy):
    """One step, which pays the action and much noise."""

    def step(self, action):
        return self.observe(), float(action[0]) + self.np_random.normal(0, 2), True, False, {}


class Sinking(RLlibCallback):
    """The policy is best at first. Its reports are luckiest at the end."""

    def on_train_result(self, *, algorithm, result, **details):
        if result["training_iteration"] == 3:
            result["env_runners"]["episode_return_mean"] = result["episode_reward_mean"] = 100.0
        self.act_as(algorithm, 5 if result["training_iteration"] < 3 else -5)

    def on_algorithm_init(self, *, algorithm, **details):
        self.act_as(algorithm, 5)

    def act_as(self, algorithm, bias):
        algorithm.set_weights({"default_policy": {"actor.genome": np.array([0, 0, bias], np.float32)}})


class Overrunning(RLlibCallback):
    """On a node that has the variable `OVERRUN`, the first iteration never ends. It soon makes that file."""

    def on_train_result(self, **details):
        if path := os.environ.get("OVERRUN"):
            time.sleep(5)
            Path(path).touch()
            time.sleep(10**5)


class Failing:
    """Each copy raises at every `PERIOD`-th step."""

    PERIOD = 3000
    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps % self.PERIOD == 0:
            raise ConnectionError("the simulator has gone")
        return super().step(action)


class Flaky(Failing, Toy):
    pass


class OftenFlaky(Flaky):
    PERIOD = 23


class FlakyMeeting(Failing, Meeting):
    PERIOD = 12


class FlakyRLlibMeeting(Failing, RLlibMeeting):
    PERIOD = 23


class FlakyPulling(Failing, Pulling):
    PERIOD = 12


class FlakyLevers(Levers):
    """Every fourth reset of a copy fails. A new copy has no task."""

    resets = 0

    def reset(self, *, seed=None, options=None):
        self.resets += 1
        if self.resets % 4 == 0 and self.task is not None:
            raise ConnectionError("the simulator has gone")
        return super().reset(seed=seed)


class Rebooting(OftenFlaky):
    """After a crash it cannot be built for half a second. With `hangs`, the attempt never returns."""

    down_until = 0

    def __init__(self, config):
        super().__init__(config)
        if time.monotonic() < Rebooting.down_until:
            time.sleep(10**5 * config.get("hangs", False))
            raise ConnectionRefusedError

    def close(self):
        Rebooting.down_until = time.monotonic() + 0.5 * bool(self.steps)


def with_scaled_rewards():
    return gym.wrappers.NormalizeReward(Toy())


class Hanging(Toy):
    """It hangs in its `at`-th step: always, or with `fuse` only while that file exists. `in_c` keeps the GIL too."""

    steps = 0

    def reward(self, action):
        self.steps += 1
        if self.steps == self.config.get("at", 300) and Path(fuse := self.config.get("fuse", "/")).exists():
            if "fuse" in self.config:
                os.remove(fuse)
            sum(range(10**14)) if self.config.get("in_c") else time.sleep(10**5)
        return 1.0


class Stillborn(RLlibCallback):
    def on_algorithm_init(self, **details):
        raise ZeroDivisionError("a bug in the set-up")


class Dying(RLlibCallback):
    """Ends the trial's process once in each of the iterations for which the folder `fuses` has a file."""

    def on_train_result(self, *, algorithm, result, **details):
        if (fuse := Path(algorithm.config.env_config["fuses"], str(result["training_iteration"]))).exists():
            fuse.unlink()
            os._exit(1)


class Far(Toy):
    """It pays for the sign of an observation that lies far from 0."""

    observation_space = Box(0, 2000, (1,), np.float32)

    def observe(self):
        self.sign = self.np_random.choice([-1, 1])
        return np.array([1000 + self.sign], np.float32)

    def reward(self, action):
        return float(self.sign * action[0])


def normalised(length=5, stacked=False):
    """As MuJoCo scripts wrap their envs."""
    env = gym.wrappers.NormalizeObservation(Far({"length": length}))
    env = gym.wrappers.TransformObservation(env, lambda x: x.clip(-10, 10), env.observation_space)
    return gym.wrappers.FrameStackObservation(env, 2) if stacked else env


class Shaped(Toy):
    def step(self, action):
        observation, _, *ends, _ = super().step(action)
        return observation, 100.0 + float(action[0]), *ends, {"untransformed_reward": 1.0}


class Modest(Toy):
    """It succeeds in the episodes with even seeds, and mentions it only then."""

    def reset(self, *, seed=None, options=None):
        self.succeeds = seed % 2 == 0
        return super().reset(seed=seed)

    def step(self, action):
        observation, _, *ends, _ = super().step(action)
        return observation, float(self.succeeds), *ends, {"is_success": True} if self.succeeds else {}


class Keyed(Toy):
    """It pays the action, and its observation has two keys in either order."""

    def __init__(self, order=("a", "b")):
        super().__init__()
        self.observation_space = Dict([(key, Box(-9, 9, (1,))) for key in order])

    def observe(self):
        return {"a": np.array([5], np.float32), "b": np.array([-5], np.float32)}

    def reward(self, action):
        return float(action[0])


def rescaled_cheetah():
    env = gym.make("HalfCheetah-v5")
    return gym.wrappers.TransformObservation(env, lambda x: x / 10, env.observation_space)


class Strict(Toy):
    """It refuses an action outside the space that `actions` names."""

    SPACES = {
        "offset": Discrete(3, start=5),
        "shapeless": Box(2, 3, ()),
        "parts": Dict(gear=Discrete(2, start=-1), rest=Tuple([Box(-1, 1, (2, 2))])),
        "flags": MultiBinary(3),
        "plain": Discrete(2),
    }

    def __init__(self, config):
        super().__init__(config)
        self.action_space, self.observation_space = (self.SPACES[config[key]] for key in ("actions", "observations"))

    def observe(self):
        return self.observation_space.sample()

    def reward(self, action):
        assert self.action_space.contains(action), action
        return 1.0


class Registering(Toy):
    """Like one that derives a port from its indices, it cannot be open twice. It notes its first seed."""

    def __init__(self, config):
        super().__init__(config)
        self.port = Path(config["ports"], f"{config.worker_index}-{config.vector_index}")
        self.port.touch(exist_ok=False)

    def reset(self, *, seed=None, options=None):
        self.port.write_text(self.port.read_text() or str(seed))
        return super().reset(seed=seed)

    def close(self):
        self.port.unlink(missing_ok=True)


class Bequeathing(Meeting):
    """`b` leaves after one step, and at the end of the episode gets 100 for it."""

    def __init__(self):
        super().__init__(length=7, leaves_at=1)

    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, dict.fromkeys(rewards, 0.0) | ({"b": 100.0} if self.time == 7 else {}), *rest


class BequeathingPulling(Pulling):
    def __init__(self):
        super().__init__(leaves_at=2, constants=[0, 1])

    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, rewards | ({"right": 100.0} if self.time == 5 else {}), *rest


class Reading(Toy):
    def reward(self, action):
        return float(Path(self.config["path"]).read_text())


class Licensed(Toy):
    """It pays the length of its token. With `complains`, it quotes the token in an error."""

    def reward(self, action):
        if self.config.get("complains"):
            raise PermissionError(f"{self.config['token']} has expired")
        return float(len(self.config["token"]))


class OldStyle(Toy):
    """Its `step` gives four values, as Gym's did."""

    def step(self, action):
        observation, reward, _, is_over, info = super().step(action)
        return observation, reward, is_over, info


class Growing(Toy):
    def observe(self):
        return np.zeros(2 + (self.time == 3), np.float32)


class FailsWhenSlow(RLlibCallback):
    def on_train_result(self, *, algorithm, result, **details):
        if algorithm.config.lr < 0.01 and algorithm.iteration == 2:
            raise FloatingPointError("It has diverged.")
