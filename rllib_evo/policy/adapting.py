"""What a meta-trained policy keeps, in order to adapt to a new task."""

import copy
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import gymnasium as gym
import numpy as np
from pydantic import TypeAdapter

from rllib_evo.envs.masks import MaskedByInfo, MaskFromInfo
from rllib_evo.envs.meta.tasks import AS_IT_IS, Task, draw_held_out, has_tasks
from rllib_evo.envs.normaliser import Normaliser, freeze
from rllib_evo.envs.pool import EnvPool
from rllib_evo.envs.spaces import check_same_spaces, seen_as
from rllib_evo.envs.time_limits import time_limits
from rllib_evo.networks.meta import MetaArchitecture
from rllib_evo.rollout.adaptation import AdaptationRule, Adapted, Adapter
from rllib_evo.settings import Count, PositiveCount, checked


@dataclass(frozen=True)
class MetaLearned:
    architecture: MetaArchitecture
    rule: AdaptationRule
    parameters: np.ndarray
    rate_offsets: np.ndarray
    training_tasks: list[str] | None
    """Their fingerprints, or None if training left the env's task alone."""
    max_episode_steps: int | None = None
    scaling: np.ndarray | None = None
    test_tasks: list[Task] | None = None

    def stored(self) -> dict[str, Any]:
        """`asdict` would take an encoder's source apart too."""
        architecture = {each.name: getattr(self.architecture, each.name) for each in fields(self.architecture)}
        return vars(self) | {"architecture": architecture, "rule": asdict(self.rule)}

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "MetaLearned":
        architecture, rule = MetaArchitecture(**stored["architecture"]), AdaptationRule(**stored["rule"])
        return replace(cls(**stored), architecture=architecture, rule=rule)

    def adapt(
        self, env: Any, normaliser: Normaliser | None, steps: int | None, task: Task, episodes: int | None, seed: int
    ) -> Adapted:
        """`Policy.adapt` has the arguments."""
        if not isinstance(env, gym.Env):
            raise ValueError(f"`env` cannot be {env!r}: give a built env, as from `gymnasium.make`.")
        if normaliser and not freeze(env, normaliser):
            env = gym.wrappers.TransformObservation(env, normaliser, env.observation_space)
        env = MaskFromInfo(env) if isinstance(self.architecture.observation_space, MaskedByInfo) else env
        check_same_spaces(self.architecture, env, type(env.unwrapped).__name__)
        rule, space = self.rule, self.architecture.observation_space
        if episodes is not None:
            rule = replace(rule, episodes_per_task=checked("episodes", episodes, TypeAdapter(PositiveCount)))
        steps = rule.inner_adaptation_steps if steps is None else checked("steps", steps, TypeAdapter(Count))
        seed = checked("seed", seed, TypeAdapter(Count))
        if self.max_episode_steps and not time_limits(env):
            env = gym.wrappers.TimeLimit(env, self.max_episode_steps)
        inputs, adapter = self.architecture.inputs, Adapter(self.architecture, rule, scaling=self.scaling)
        pool = EnvPool(seen_as(env, space), form=inputs.form, frame_stack=inputs.frame_stack)
        return adapter.adapt(pool, self.parameters, self.rate_offsets, [task], [seed], steps=steps)[0]

    def meta_test(self, env: gym.Env[Any, Any], normaliser: Normaliser | None, seed: int, steps: int | None) -> Adapted:
        """Adapt to the held-out task that `seed` picks, or to the env as it is if it or training had no tasks."""
        if self.test_tasks and has_tasks(env):
            task = copy.deepcopy(self.test_tasks[seed % len(self.test_tasks)])
            return self.adapt(env, normaliser, steps, task, None, seed)
        training = self.training_tasks
        task = draw_held_out(env, seed, training) if training is not None and has_tasks(env) else AS_IT_IS
        return self.adapt(env, normaliser, steps, task, None, seed)
