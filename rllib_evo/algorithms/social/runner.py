"""The jobs that the family's runners do: sample, compute A3C's gradients, and score."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from rllib_evo.acting.agents import play_together
from rllib_evo.acting.episodes import EpisodeSummary
from rllib_evo.algorithms.social.config import PolicyGradientConfig
from rllib_evo.algorithms.social.objective import Objective
from rllib_evo.algorithms.social.rules import A3CRule
from rllib_evo.algorithms.social.sampler import Fragment, Sampler
from rllib_evo.core.env_runner import EnvRunner
from rllib_evo.envs.agent_spaces import Agent, by_agent
from rllib_evo.envs.batches import EnvBatch
from rllib_evo.envs.info import mean_by_key
from rllib_evo.envs.social.mechanisms import RewardTransform
from rllib_evo.learning.hardware import Weights, to_numpy
from rllib_evo.learning.sequences import joined
from rllib_evo.models.social import BaselineNetwork

WeightsByModule = dict[str, Weights]


def by_module(fragments: Sequence[Fragment], module_ids: Sequence[str]) -> dict[str, np.ndarray]:
    """Return the sequences from which each network learns. One whose agents never acted has no entry."""
    parts: dict[str, list[np.ndarray]] = {}
    for fragment in fragments:
        for module_id, sequences in zip(module_ids, fragment.sequences, strict=True):
            if len(sequences):
                parts.setdefault(module_id, []).append(sequences)
    return {module_id: each[0] if len(each) == 1 else joined(each) for module_id, each in parts.items()}


class PolicyGradientRunner(EnvRunner):
    """Its open episodes carry on between jobs. A runner that is restarted begins new ones."""

    config: PolicyGradientConfig
    _saved_episodes: dict[str, Any] | None = None
    _sampler: Sampler | None = None

    def collect(self, weights: WeightsByModule, steps_so_far: int, seed: int) -> Fragment:
        config = self.config
        self.modules.set_state(weights)
        if self._sampler is None:
            envs = self.build_batch(config.num_envs_per_env_runner)
            agents = list(map(str, self._networks))
            transform = RewardTransform(config.reward_mechanisms, agents, envs.size, config.clip_rewards)
            length = config.model_config["max_seq_len"]
            self._sampler = Sampler(envs, self._networks, config.incentives(), length, transform)
        if self._saved_episodes is not None:
            saved, self._saved_episodes = self._saved_episodes, None
            self._sampler.set_state(saved or None)
        return self._sampler.sample(config.fragment_length, steps_so_far, np.random.default_rng(seed))

    def compute_gradients(
        self, weights: WeightsByModule, steps_so_far: int, seed: int
    ) -> tuple[Fragment, dict[str, np.ndarray]]:
        """Return a fragment without its sequences, and each network's gradient on them."""
        config, fragment = self.config, self.collect(weights, steps_so_far, seed)
        gradients, losses = {}, []
        for module_id, sequences in by_module([fragment], config.module_ids(self.action_space)).items():
            network = self.modules[module_id].network
            gradient, means = Objective(
                network, sequences, A3CRule(config), config.incentives(), self.hardware
            ).gradient()
            gradients[module_id] = to_numpy(gradient)
            losses.append(means)
        return replace(fragment, sequences=[], figures=fragment.figures | mean_by_key(losses)), gradients

    def score(self, weights: WeightsByModule, seeds: list[int]) -> list[EpisodeSummary]:
        self.modules.set_state(weights)
        return self.play_module(seeds)

    def play_module(self, seeds: list[int]) -> list[EpisodeSummary]:
        envs, networks, names = self._scoring_envs, list(self._networks.values()), list(map(str, self._networks))
        rounds = [seeds[start : start + envs.size] for start in range(0, len(seeds), envs.size)]
        return [episode for each in rounds for episode in play_together(envs, networks, names, each)]

    def get_episodes(self) -> dict[str, Any]:
        """Return the open episodes, as plain data."""
        if self._saved_episodes is not None:
            return self._saved_episodes
        return {} if self._sampler is None else self._sampler.get_state()

    def set_episodes(self, episodes: dict[str, Any]) -> None:
        """They are played again at the next job, so that a restore for evaluation builds no env."""
        self._saved_episodes = episodes

    def forget_envs(self) -> None:
        super().forget_envs()
        self._sampler = self._saved_episodes = None

    @cached_property
    def _networks(self) -> dict[Agent, BaselineNetwork]:
        for module in self.modules.values():
            module.to(self.hardware.device).eval()
        agents = zip(by_agent(self.action_space), self.config.module_ids(self.action_space), strict=True)
        return {agent: self.modules[module_id].network for agent, module_id in agents}

    @cached_property
    def _scoring_envs(self) -> EnvBatch:
        return self.build_batch(self.config.num_report_episodes)
