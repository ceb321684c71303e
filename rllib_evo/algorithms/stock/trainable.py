"""The Trainable that holds one of RLlib's algorithms. Its checkpoints are RLlib's, plus replay and policy."""

import math
import pickle
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from ray import tune
from ray.rllib.algorithms.registry import ALGORITHMS

from rllib_evo import cluster, nested, ray_compat
from rllib_evo.algorithms.stock.config import StockConfig
from rllib_evo.algorithms.stock.policy import RLlibPolicy, policy_of
from rllib_evo.algorithms.stock.upkeep import EnvUpkeep, factory_of, with_env
from rllib_evo.checkpoint import files as checkpoint
from rllib_evo.checkpoint.files import STOCK_REPLAY, CheckpointError
from rllib_evo.checkpoint.folders import Folder
from rllib_evo.config import gpu_shares, shapes
from rllib_evo.envs.guard import Care
from rllib_evo.envs.multi_agent import as_agents
from rllib_evo.envs.normaliser import Normaliser
from rllib_evo.envs.sources import EnvFactory
from rllib_evo.envs.summaries import EpisodeSummary
from rllib_evo.envs.watchdog import Patience
from rllib_evo.policy.scoring import score
from rllib_evo.redaction import redacted
from rllib_evo.runtime import resources
from rllib_evo.runtime.environments import CheckedEnv, identity, inspect, other_env
from rllib_evo.runtime.episode_metrics import ENV_FAILURES, FLAT_RETURN, OLD_RESULT_KEYS, RETURN, STEPS
from rllib_evo.runtime.goal import EVALUATION
from rllib_evo.runtime.ranking import KeepsBest, numbers_in
from rllib_evo.runtime.seeding import draw_seeds, stream
from rllib_evo.settings import notify


class StockTrainable(KeepsBest, tune.Trainable):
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
        resolved = with_env(cls.config_class(config))
        request = resolved.algo_class.default_resource_request(resolved)
        gpu_shares.warn_if_crowded(request.bundles)
        return request

    def setup(self, config: dict[str, Any]) -> None:
        cluster.check_own_version()
        self._stock, self._steps, self._keeper = self.config_class(config), 0, None
        self._result: dict[str, float] = {}
        self.algorithm = with_env(self.config_class(config)).build_algo()
        self._envs = EnvUpkeep(self.algorithm)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        self._envs.brief(self.seconds_left())
        result = self.algorithm.step()
        ray_compat.set_iteration(self.algorithm, self.iteration + 1)
        runners = result.setdefault("env_runners", {})
        runners |= self._envs.own_metrics()
        # Every key is there from the first iteration, which fixes the columns of Tune's CSV file.
        result |= {old: runners.setdefault(key, float("nan")) for old, key in OLD_RESULT_KEYS.items()}
        result["timesteps_total"] = result[STEPS] = runners[STEPS] = int(result.get(STEPS) or 0)
        result["episodes_total"] = int(runners.get("num_episodes_lifetime", 0))
        self._steps = result[STEPS]
        return dict(result)

    def log_result(self, result: dict[str, Any]) -> None:
        self.algorithm.log_result(result)
        self.add_late_keys(result, self._result, self._stock.evaluation_interval)
        self._result = numbers_in(result)
        if self._has_policy and (keeper := self.keeper()):
            play = self._play_for_ranking if keeper.goal.key.removeprefix(EVALUATION) == FLAT_RETURN else None
            keeper.consider(self._result, identity(self._factory), play, self._stock.num_ranking_episodes)

    def _play_for_ranking(self, count: int, played: int, in_evaluation: bool) -> list[EpisodeSummary] | None:
        """RLlib's return is that of earlier policies, so after a bad update it is still at its best."""
        config = self._stock.rllib
        factory = factory_of(
            config.get_evaluation_config_object() if in_evaluation else config, self._factory.max_episode_steps
        )
        env = CheckedEnv(factory, *inspect(factory).spaces)
        care = Care(Patience(config.sample_timeout_s or math.inf, may_exit=ray_compat.in_worker()))
        seeds = draw_seeds(stream(config.seed, f"ranking {self.iteration} {played}"), count)
        try:
            last_worker = config.num_env_runners + config.evaluation_num_env_runners + 2
            with as_agents(env.build(last_worker, config.num_env_runners, 0, care)) as agents:
                scores = list(map(partial(score, agents, self._policy()), seeds))
        except ValueError as error:  # such as agents that take turns, which only RLlib's own runner plays
            notify(f"The best policy is chosen by the returns of training episodes. {error}")
            self._stock.num_ranking_episodes = 0
            return None
        return [EpisodeSummary(each.total_reward, each.length, {}, {}) for each in scores]

    @property
    def _has_policy(self) -> bool:
        """DreamerV3 and offline runs lack the usual connectors."""
        return self.config_class.algorithm_name != "DreamerV3" and not self._stock.rllib.is_offline

    @property
    def _factory(self) -> EnvFactory:
        return factory_of(self._stock.rllib, self._stock.max_episode_steps)

    def _policy(self) -> RLlibPolicy:
        policy = policy_of(self.algorithm, inspect(self._factory).spaces, self._steps, self._stock.flattens)
        return policy.with_normaliser(self._envs.normaliser)

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        if (replay := self.algorithm.local_replay_buffer) is not None:
            with Path(checkpoint_dir, STOCK_REPLAY).open("wb") as file:
                pickle.dump(replay.get_state(), file)
        self.save_without_replay(checkpoint_dir)

    def save_without_replay(self, path: str) -> None:
        self.algorithm.save_checkpoint(path)
        if self._has_policy:
            about = {
                "algorithm": self.config_class.algorithm_name,
                "envs": [identity(self._factory)],
                "settings": redacted(self._stock.settings()),
                RETURN: self._result.get(FLAT_RETURN),
                "result": self._result,
                "was_ranked": self.keeper() is not None,
                "lacks_replay": not Path(path, STOCK_REPLAY).exists(),
            }
            parts = {checkpoint.POLICY: self._policy().stored(), checkpoint.ENV: self._factory}
            checkpoint.finish(Folder.at(path), about, parts)

    def load_checkpoint(self, checkpoint_dir: str) -> None:
        folder = Folder.at(checkpoint_dir)
        manifest = checkpoint.verify(folder) if folder.has(checkpoint.MANIFEST) else {}
        if changes := shapes.left_open(self._stock, given := self._stock.settings(), manifest):
            shapes.announce(changes)
            self.reset_config(nested.merged(given, changes))
        learners = self.algorithm.learner_group
        rates = next(iter(learners.foreach_learner(_learning_rates))).get()
        self.algorithm.load_checkpoint(checkpoint_dir)
        learners.foreach_learner(partial(_set_learning_rates, rates=rates))  # the optimisers' state holds the old ones
        ray_compat.set_iteration(self, self.algorithm.iteration)
        self._result = manifest.get("result", {})
        self._steps = int(self._result.get(STEPS, 0))
        self._envs.num_failures = int(self._result.get(f"env_runners/{ENV_FAILURES}", 0))
        if manifest and (normaliser := checkpoint.load(folder, checkpoint.POLICY).get("normaliser")):
            self._envs.normaliser = Normaliser(**normaliser)
        if self.algorithm.local_replay_buffer is not None:
            self._load_replay(folder, manifest)

    def _load_replay(self, folder: Folder, manifest: dict[str, Any]) -> None:
        if other := manifest and other_env(folder, manifest, [identity(self._factory)]):
            notify(f"The checkpoint is of {other}. The replay of that env is left behind.")
        elif folder.has(STOCK_REPLAY):
            with Path(folder.path, STOCK_REPLAY).open("rb") as file:
                self.algorithm.local_replay_buffer.set_state(pickle.load(file))
        elif manifest and not manifest.get("lacks_replay"):  # release 0.1.0 did not list the file
            raise CheckpointError(f"The checkpoint {folder.path} is incomplete: {STOCK_REPLAY} is missing.")
        else:
            notify("This checkpoint was kept without the replay. Training fills a new one.")

    def cleanup(self) -> None:
        self.algorithm.stop()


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
