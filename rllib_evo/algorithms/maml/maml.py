"""MAML for reinforcement learning (Finn, Abbeel & Levine 2017, arXiv 1703.03400)."""

import math
from functools import partial
from typing import Any

import cloudpickle
import numpy as np
from ray.rllib.core import DEFAULT_MODULE_ID

from rllib_evo.algorithms.maml.config import MAMLConfig
from rllib_evo.algorithms.maml.learner import MAMLLearner
from rllib_evo.algorithms.maml.runner import SCALING, TRAINING_TASKS, MAMLRunner, start_and_offsets
from rllib_evo.envs.meta.tasks import AS_IT_IS
from rllib_evo.envs.summaries import EpisodeSummary, success_rate
from rllib_evo.networks.hardware import Weights
from rllib_evo.policy.adapting import MetaLearned
from rllib_evo.policy.policy import Policy
from rllib_evo.runtime.algorithm import Algorithm
from rllib_evo.runtime.charts import ByGradientStep
from rllib_evo.runtime.episode_metrics import RETURN, STEPS, return_metrics
from rllib_evo.runtime.seeding import draw_seeds, stream

_OLD_GAIN, _OLD_RETURN = "adaptation_delta", "episode_reward_mean_adapt_"


class MAML(Algorithm):
    """Learns weights from which a few policy-gradient steps solve a new task."""

    config_class = MAMLConfig
    runner_class = MAMLRunner
    learner_class = MAMLLearner
    result_prefix = "maml"
    metric_names = (
        *("training_gain", "held_out_gain", "policy_loss", "vf_loss", "entropy", "kl", "grad_norm"),
        *("inner_kl", "kl_coeff", "inner_grad_norm", "inner_clipped_share"),
    )
    open_ended_keys = (*Algorithm.open_ended_keys, "maml/training/step_", "maml/held_out/step_", _OLD_RETURN, _OLD_GAIN)
    charts = (
        ByGradientStep(
            "Return by adaptation step",
            "return",
            {
                f"maml/held_out/step_{{step}}/{RETURN}": "held-out tasks",
                f"maml/training/step_{{step}}/{RETURN}": "training tasks",
            },
        ),
    )
    saved = ("_rng", "_pool", "_fingerprints")

    config: MAMLConfig

    def training_step(self) -> None:
        """Adapt to each task of a meta-batch, then improve the weights from which they all started."""
        tasks, adapt = self._meta_batch(), partial(MAMLRunner.adapt_to_pickled, weights=self._weights())
        adapted = self.spread(adapt, tasks=tasks, seeds=draw_seeds(self._rng, len(tasks)))
        self._trained_on += [task.episodes for task in adapted]
        self.count_episodes([episode for task in adapted for stage in task.episodes for episode in stage])
        self.record(**self.learner.call(MAMLLearner.learn, [task.batches for task in adapted], self.lifetime(STEPS)))

    def _meta_batch(self) -> list[bytes]:
        config = self.config
        if not config.use_meta_env:
            return [cloudpickle.dumps(AS_IT_IS)] * config.meta_batch_size
        if config.num_tasks is None:
            return self._draw(config.meta_batch_size)[0]
        if len(self._pool) < config.num_tasks:  # at first, or after a restore with a larger pool
            tasks, fingerprints = self._draw(config.num_tasks - len(self._pool))
            self._pool += [np.frombuffer(task, np.uint8) for task in tasks]
            self._fingerprints += fingerprints
        chosen = self._rng.choice(config.num_tasks, config.meta_batch_size, replace=False)
        return [self._pool[index].tobytes() for index in chosen]

    def _draw(self, count: int) -> tuple[list[bytes], list[str]]:
        return self.dispatcher.map([partial(MAMLRunner.draw, count=count, seed=draw_seeds(self._rng, 1)[0])])[0]

    def _weights(self) -> Weights:
        return self.learner.call(MAMLLearner.get_weights)

    # What the base asks of a family

    def start(self) -> None:
        self._rng = stream(self.config.seed, "tasks")
        self._pool: list[np.ndarray] = []  # pickled, so that no env can change a task
        self._fingerprints: list[str] = []
        # This iteration's episodes, by task and then by step.
        self._trained_on: list[list[list[EpisodeSummary]]] = []
        self._held_out: list[list[list[EpisodeSummary]]] = []
        self.publish_latest()

    def publish_latest(self) -> None:
        self.publish({DEFAULT_MODULE_ID: self._weights()})

    def play_published(self, seeds: list[int]) -> list[EpisodeSummary]:
        """Adapt to a held-out task for each seed, and return all the episodes after the last step."""
        test = partial(MAMLRunner.meta_test, weights=self._weights(), training=set(self._fingerprints))
        tasks = [task.episodes for task in self.spread(test, seeds=self._evenly(seeds))]
        self._held_out += tasks
        return [episode for stages in tasks for episode in stages[-1]]

    def ranking_seeds(self, count: int, played: int) -> list[int]:
        """Tasks differ more than policies do, so every candidate meets the same ones, and all of them."""
        return self._evenly(draw_seeds(stream(self.config.seed, "ranking"), self.config.num_ranking_episodes))

    def _evenly(self, seeds: list[int]) -> list[int]:
        """With `test_tasks`, return at least as many seeds that meet each of them equally often."""
        if not (count := len(self.config.test_tasks or ())):
            return seeds
        return [seeds[0] // 2 + index for index in range(count * math.ceil(len(seeds) / count))]

    def published_policy(self) -> Policy:
        config, architecture = self.config, self.env_runner.module.network.architecture
        tasks, weights = sorted(set(self._fingerprints)) if config.use_meta_env else None, self._weights()
        (start, offsets), limit = start_and_offsets(weights), config.max_episode_steps
        named = config.test_tasks if config.use_meta_env else None
        learned = MetaLearned(architecture, config.rule(), start, offsets, tasks, limit, weights.get(SCALING), named)
        return Policy.of_meta_learned(learned)

    def adopt_weights(self) -> None:
        """The Learner trains the module itself. A change of the scaling would spoil the given weights."""
        self.learner.call(MAMLLearner.fix_scaling)

    def scoring_state(self) -> dict[str, Any]:
        return super().scoring_state() | {TRAINING_TASKS: set(self._fingerprints)}

    def forget_env(self) -> None:
        self._pool, self._fingerprints = [], []

    def own_metrics(self, result: dict[str, Any]) -> dict[str, Any]:
        metrics: dict[str, Any] = {}
        for name, tasks in (("training", self._trained_on), ("held_out", self._held_out)):
            stages = [_stage_metrics([each for task in stage for each in task]) for stage in zip(*tasks, strict=True)]
            metrics[name] = {f"step_{step}": stage for step, stage in enumerate(stages)}
            metrics[f"{name}_gain"] = stages[-1][RETURN] - stages[0][RETURN]
            tasks.clear()
        # As RLlib's MAML had them.
        result |= {f"{_OLD_RETURN}{k}": each[RETURN] for k, each in enumerate(metrics["training"].values()) if k}
        result[_OLD_GAIN] = metrics["training_gain"]
        return metrics


def _stage_metrics(episodes: list[EpisodeSummary]) -> dict[str, Any]:
    success = success_rate(episodes)
    return return_metrics(episodes) | ({} if math.isnan(success) else {"success_rate": success})
