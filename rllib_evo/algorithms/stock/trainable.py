"""The Trainable that holds one of RLlib's algorithms. Its checkpoints are RLlib's, plus replay and policy."""

import math
import pickle
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import gymnasium as gym
from ray import tune
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.registry import ALGORITHMS
from ray.rllib.env.env_context import EnvContext

from rllib_evo.algorithms.stock.config import StockConfig
from rllib_evo.algorithms.stock.policy import policy_state
from rllib_evo.core import checkpoint, cluster, gpu_shares, ray_private, resources
from rllib_evo.core.checkpoint import Folder
from rllib_evo.core.environments import shared_source, spaces_of
from rllib_evo.core.episode_metrics import OLD_RESULT_KEYS, RETURN, STEPS
from rllib_evo.envs.sources import EnvFactory, EnvSource, GymnasiumEntry
from rllib_evo.settings import ConfigError

REPLAY = "replay_buffer.pkl"


class StockTrainable(tune.Trainable):
    config_class: ClassVar[type[StockConfig]]

    @classmethod
    def result_keys(cls) -> list[str]:
        """Return the keys that are sure to come. RLlib adds many under `learners` and `env_runners`."""
        return [STEPS, "episodes_total", *OLD_RESULT_KEYS, *(f"env_runners/{key}" for key in OLD_RESULT_KEYS.values())]

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return resources.check_request(cls.unchecked_resource_request(config))

    @classmethod
    def unchecked_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        resolved = _with_env(cls.config_class(config))
        request = resolved.algo_class.default_resource_request(resolved)
        gpu_shares.warn_if_crowded(request.bundles)
        return request

    def setup(self, config: dict[str, Any]) -> None:
        cluster.check_own_version()
        self._stock, self._return, self._steps = self.config_class(config), math.nan, 0
        self.algorithm = _with_env(self.config_class(config)).build_algo()

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        result = self.algorithm.step()
        ray_private.set_iteration(self.algorithm, self.iteration + 1)
        runners = result.setdefault("env_runners", {})
        # Every key is there from the first iteration, which fixes the columns of Tune's CSV file.
        result |= {old: runners.setdefault(key, float("nan")) for old, key in OLD_RESULT_KEYS.items()}
        result["timesteps_total"] = result[STEPS] = runners[STEPS] = int(result.get(STEPS) or 0)
        result["episodes_total"] = int(runners.get("num_episodes_lifetime", 0))
        self._return, self._steps = float(runners[RETURN]), result[STEPS]
        return dict(result)

    def log_result(self, result: dict[str, Any]) -> None:
        self.algorithm.log_result(result)

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        self.algorithm.save_checkpoint(checkpoint_dir)
        if (replay := self.algorithm.local_replay_buffer) is not None:
            with Path(checkpoint_dir, REPLAY).open("wb") as file:
                pickle.dump(replay.get_state(), file)
        self._save_policy(Folder.at(checkpoint_dir))

    def _save_policy(self, folder: Folder) -> None:
        """Add the files that `load_policy` reads. DreamerV3 and offline runs lack the usual connectors."""
        name, config = self.config_class.algorithm_name, self._stock.rllib
        if name == "DreamerV3" or config.is_offline:
            return
        factory = EnvFactory(
            getattr(config.env, "__name__", str(config.env)),
            shared_source(config.env),
            EnvContext(config.env_config, 0),
            self._stock.max_episode_steps,
        )
        spaces = spaces_of(factory)
        about = {"algorithm": name, RETURN: self._return if math.isfinite(self._return) else None}
        checkpoint.finish(
            folder, about, policy=policy_state(self.algorithm, spaces, self._steps), env=factory, replay=[]
        )

    def load_checkpoint(self, checkpoint_dir: str) -> None:
        learners = self.algorithm.learner_group
        rates = next(iter(learners.foreach_learner(_learning_rates))).get()
        self.algorithm.load_checkpoint(checkpoint_dir)
        learners.foreach_learner(partial(_set_learning_rates, rates=rates))  # the optimisers' state holds the old ones
        ray_private.set_iteration(self, self.algorithm.iteration)
        if Path(checkpoint_dir, REPLAY).exists():
            with Path(checkpoint_dir, REPLAY).open("rb") as file:
                self.algorithm.local_replay_buffer.set_state(pickle.load(file))

    def cleanup(self) -> None:
        self.algorithm.stop()


def _with_env(stock: StockConfig) -> AlgorithmConfig:
    """Gymnasium's own envs stay plain ids, so that RLlib alone can load the checkpoints."""
    config, steps = stock.rllib, stock.max_episode_steps
    if config.env is None and config.is_offline:
        return config
    try:
        source = shared_source(config.env)
    except ValueError as error:
        raise ConfigError(str(error)) from error
    if isinstance(source, GymnasiumEntry) and str(source.spec.entry_point).startswith("gymnasium."):
        limit = {"max_episode_steps": min(steps, source.spec.max_episode_steps or steps)} if steps else {}
        return config.environment(source.spec.id, env_config=limit)
    name = f"rllib_evo/{getattr(config.env, '__name__', config.env)}/{steps}"
    tune.register_env(name, partial(_build_env, source, steps))
    return config.environment(name)


def _build_env(source: EnvSource, steps: int | None, env_config: EnvContext) -> Any:
    env = source(env_config)
    return gym.wrappers.TimeLimit(env, steps) if steps else env


def _parameter_groups(learner: Any) -> list[dict[str, Any]]:
    optimizers = [each for module in learner.module.keys() for _, each in learner.get_optimizers_for_module(module)]  # noqa: SIM118
    return [group for optimizer in optimizers for group in optimizer.param_groups]


def _learning_rates(learner: Any) -> list[float]:
    return [group["lr"] for group in _parameter_groups(learner)]


def _set_learning_rates(learner: Any, rates: list[float]) -> None:
    for group, rate in zip(_parameter_groups(learner), rates, strict=True):
        group["lr"] = rate


def _wrapper(name: str) -> type[StockTrainable]:
    config_class = type(f"{name}Config", (StockConfig,), {"algorithm_name": name})
    return type(f"RLlib{name}", (StockTrainable,), {"config_class": config_class})


STOCK = {name: _wrapper(name) for name in ALGORITHMS}
