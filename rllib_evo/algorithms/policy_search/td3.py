"""TD3 (Fujimoto, van Hoof & Meger 2018, arXiv 1802.09477): the family's pure gradient baseline."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from pydantic import TypeAdapter

from rllib_evo.algorithms.policy_search.exploring import Exploring, ExploringConfig
from rllib_evo.algorithms.policy_search.learners import TD3Learner
from rllib_evo.algorithms.policy_search.runner import Acting
from rllib_evo.config.translation import record_rename
from rllib_evo.settings import Count, Fraction, NonNegative, Positive, checked, notify

_NOISE = {"type", "stddev"}
"""With these in `exploration_config`, an old file means RLlib's noise, which is new at each step."""


class TD3Config(ExploringConfig):
    """Settings for `TD3`."""

    algorithm_name = "TD3"
    aliases = ExploringConfig.aliases | {
        "exploration_config.random_timesteps": "num_steps_sampled_before_learning_starts",
        "exploration_config.stddev": "exploration_noise",
        "exploration_gaussian_sigma": "exploration_noise",
        "pure_exploration_steps": "num_steps_sampled_before_learning_starts",
    }
    without_effect = ExploringConfig.without_effect | {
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
        **ExploringConfig.fixed,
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
    advice = ExploringConfig.advice | {
        **dict.fromkeys(("prioritized_replay", "replay_buffer_config.type"), "RLlib's SAC has it."),
        "exploration_config.type": "Shape the noise with `exploration_noise` and `exploration_correlation`.",
        "target_network_update_freq": "Slow the targets with `tau` or `policy_delay`.",
        "training_intensity": "Divide it by `train_batch_size`, and give that as `critic_update_ratio`.",
    }
    search_space = ExploringConfig.search_space | {"exploration_noise": {"uniform": [0.05, 0.4]}}

    exploration_noise: NonNegative = 0.2
    exploration_correlation: Fraction = 0.7
    critic_update_ratio: Positive | Literal["auto"] = "auto"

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


class TD3(Exploring):
    """One actor explores with noise, and learns by gradient from twin critics."""

    config_class = TD3Config
    learner_class = TD3Learner

    def explorer(self) -> tuple[np.ndarray, Acting]:
        return self.folded_genome, "noisy"

    def after_updates(self) -> None:
        self._genome = self.learner.call(TD3Learner.acting_genome)

    def start_from(self, genome: np.ndarray) -> None:
        self._genome = genome
        self.learner.call(TD3Learner.set_actor, genome)
