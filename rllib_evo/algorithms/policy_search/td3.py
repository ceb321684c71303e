"""TD3 (Fujimoto, van Hoof & Meger 2018, arXiv 1802.09477): the family's pure gradient baseline."""

import time
from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

import numpy as np
from pydantic import TypeAdapter

from rllib_evo.algorithms.policy_search.actor_critic import ActorCritic
from rllib_evo.algorithms.policy_search.config import ActorCriticConfig
from rllib_evo.algorithms.policy_search.learners import TD3Learner
from rllib_evo.algorithms.policy_search.runner import PolicySearchRunner, Segment
from rllib_evo.config.translation import record_rename
from rllib_evo.runtime.seeding import draw_seeds
from rllib_evo.settings import Count, Fraction, NonNegative, Positive, PositiveCount, checked, notify

_NOISE = {"type", "stddev"}
"""With these in `exploration_config`, an old file means RLlib's noise, which is new at each step."""


class TD3Config(ActorCriticConfig):
    """Settings for `TD3`."""

    algorithm_name = "TD3"
    aliases = ActorCriticConfig.aliases | {
        "exploration_config.random_timesteps": "num_steps_sampled_before_learning_starts",
        "exploration_config.stddev": "exploration_noise",
        "exploration_gaussian_sigma": "exploration_noise",
        "pure_exploration_steps": "num_steps_sampled_before_learning_starts",
    }
    without_effect = ActorCriticConfig.without_effect | {
        "exploration_config.scale_timesteps": "the noise is constant",
        "huber_threshold": "the critics' loss is the squared error",
        "replay_buffer_config.no_local_replay_buffer": "the replay is in the Learner",
        "store_buffer_in_checkpoints": "checkpoints always hold the replay",
        **{
            f"{section}prioritized_replay_{key}": "the replay is uniform"
            for section in ("", "replay_buffer_config.")
            for key in ("alpha", "beta", "eps")
        },
    }
    fixed = {
        **ActorCriticConfig.fixed,
        **dict.fromkeys(("twin_q", "smooth_target_policy"), (True,)),
        **dict.fromkeys(("use_huber", "use_state_preprocessor", "parameter_noise", "per_worker_exploration"), (False,)),
        **dict.fromkeys(("prioritized_replay", "replay_buffer_config.prioritized_replay"), (False, -1)),
        **dict.fromkeys(("worker_side_prioritization", "replay_buffer_config.worker_side_prioritization"), (False,)),
        **dict.fromkeys(("exploration_config.initial_scale", "exploration_config.final_scale"), (1,)),
        **dict.fromkeys(("grad_norm_clipping", "training_intensity"), (None,)),
        "exploration_config.type": ("GaussianNoise",),
        "l2_reg": (0,),
        "replay_buffer_config.type": ("ReplayBuffer", "MultiAgentReplayBuffer"),
        "target_network_update_freq": (0, 1),
    }
    advice = ActorCriticConfig.advice | {
        **dict.fromkeys(("prioritized_replay", "replay_buffer_config.type"), "RLlib's SAC has it."),
        "exploration_config.type": "Shape the noise with `exploration_noise` and `exploration_correlation`.",
        "target_network_update_freq": "Slow the targets with `tau` or `policy_delay`.",
        "training_intensity": "Divide it by `train_batch_size`, and give that as `critic_update_ratio`.",
    }
    gpu_users = ("num_gpus_per_learner",)
    search_space = ActorCriticConfig.search_space | {"exploration_noise": {"uniform": [0.05, 0.4]}}

    exploration_noise: NonNegative = 0.2
    exploration_correlation: Fraction = 0.7
    critic_update_ratio: Positive | Literal["auto"] = "auto"
    policy_delay: PositiveCount = 2
    """Critic updates for each update of the actor, and of TD3's targets."""
    rollout_fragment_length: PositiveCount = 50
    """Steps that each runner takes between rounds of updates."""

    @classmethod
    def translate(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """RLlib's TD3 ended random actions and began updates at separate steps. Here one warm-up covers both."""
        exploration = given.get("exploration_config")
        if "exploration_gaussian_sigma" in given or (isinstance(exploration, Mapping) and exploration.keys() & _NOISE):
            given = {"exploration_correlation": 0, **given}
        if not (isinstance(exploration, Mapping) and "random_timesteps" in exploration):
            return super().translate(given)
        name, random_steps = "num_steps_sampled_before_learning_starts", exploration["random_timesteps"]
        record_rename("exploration_config.random_timesteps", name)
        rest = {key: value for key, value in exploration.items() if key != "random_timesteps"}
        config = super().translate({**given, "exploration_config": rest})
        if (steps := config.setdefault(name, random_steps)) != random_steps:
            config[name] = max(checked(name, each, TypeAdapter(Count)) for each in (steps, random_steps))
            notify(f"Random actions end when updates start, both after {config[name]:,} steps.")
        return config


class TD3(ActorCritic):
    """One actor explores with noise, and learns by gradient from twin critics."""

    config_class = TD3Config
    learner_class = TD3Learner
    metric_names = (*ActorCritic.metric_names, "exploration_return")
    saved = ("_genome", "_updates_owed")

    config: TD3Config

    def training_step(self) -> None:
        """Act and learn until an episode ends, so that a checkpoint falls between episodes."""
        while True:
            start, segments = time.perf_counter(), self._explore()
            steps = sum(segment.steps for segment in segments)
            self.pace.step_seconds.append((time.perf_counter() - start) / max(1, steps))
            for segment in segments:
                self.remember(segment.transitions)
                self.count_individual_steps(segment.steps)
            self._learn(steps)
            if ended := [segment.ended for segment in segments if segment.ended is not None]:
                break
        self.count_outcomes([episode.is_valid for episode in ended])
        for episode in ended:
            self.record(exploration_return=episode.total_reward)

    def _explore(self) -> list[Segment]:
        config = self.config
        explore = partial(
            PolicySearchRunner.explore,
            genome=self.folded_genome,
            steps=config.rollout_fragment_length,
            at_random=not (self.is_warm or self.replay_began),
        )
        seeds = draw_seeds(self.rng, max(1, self.dispatcher.num_healthy_runners))
        return self.dispatcher.map(partial(explore, seed=seed) for seed in seeds)

    def _learn(self, new_steps: int) -> None:
        config, counts = self.config, self.counts
        if self.is_warm:
            since_warm_up = counts.individual_steps - config.num_steps_sampled_before_learning_starts
            self._updates_owed += self.update_ratio * min(new_steps, since_warm_up)
        if updates := int(self._updates_owed):
            self.train_learner(updates, config.policy_delay)
            self._genome = self.learner.call(TD3Learner.acting_genome)
            self._updates_owed -= updates

    def start(self) -> None:
        self._updates_owed = 0.0
        super().start()

    def start_from(self, genome: np.ndarray) -> None:
        self._genome = genome
        self.learner.call(TD3Learner.set_actor, genome)
