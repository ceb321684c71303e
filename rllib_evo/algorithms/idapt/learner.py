"""IDAPT's Learner: the policy, the two groundings, and the data that they learn from."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from ray.rllib.core import DEFAULT_MODULE_ID

from rllib_evo.algorithms.idapt.config import IDAPTConfig
from rllib_evo.algorithms.idapt.design import design_of
from rllib_evo.algorithms.idapt.dynamics import DynamicsGrounding
from rllib_evo.algorithms.idapt.grounded import GroundedEpisode
from rllib_evo.algorithms.idapt.matching import Matching
from rllib_evo.algorithms.idapt.policy_rules import PPORule, SACRule, TunedRule, joined
from rllib_evo.algorithms.idapt.probing import Linearised, Steps
from rllib_evo.algorithms.idapt.runner import ActingWeights
from rllib_evo.algorithms.idapt.visual import CycleGAN
from rllib_evo.envs.inputs import Inputs
from rllib_evo.networks.hardware import to_numpy, weights_of
from rllib_evo.networks.pixels import pictures
from rllib_evo.rollout.episode_rows import stacks
from rllib_evo.runtime.learner import Learner
from rllib_evo.updates.transitions import columns

Trainee = Literal["policy", "transform"] | None
_ROWS_AT_ONCE = 256


class IDAPTLearner(Learner):
    saved = ("policy", "dynamics", "visual", "_data")

    config: IDAPTConfig
    dynamics: Any = None
    visual: Any = None
    """Each is there if that grounding is."""

    def start(self, state_size: int) -> None:
        """`state_size` is 0 for states, which the critics see as they are."""
        config, hardware, rng = self.config, self.hardware, self.rng
        self._published = module = self.module[DEFAULT_MODULE_ID]
        design = design_of(config, module.observation_space, module.action_space)
        self.policy: TunedRule | SACRule | PPORule
        if design.is_tuned:
            inputs = Inputs(module.observation_space, module.action_space, "flat")
            self.policy = TunedRule(config, design, hardware, rng, inputs)
        elif config.rl_algorithm == "SAC":
            self.policy = SACRule(config, design, hardware, rng, module.encoder, state_size)
        else:
            self.policy = PPORule(config, design, hardware, rng)
        self.replay = self.policy.replay
        if design.grounds_dynamics:
            self.dynamics = DynamicsGrounding(design, hardware.device, rng)
        if design.grounds_look and (shape := design.pixel_shape):
            self.visual = (
                CycleGAN(config.visual, shape, design.generator, state_size, hardware, rng)
                if design.generator
                else Matching(shape.frame[2], hardware, rng)
            )
        self._data: dict[str, np.ndarray] = {}

    def acting_weights(self, trainee: Trainee = None) -> ActingWeights:
        """Return what a runner needs to play, for the training of `trainee` or of nothing."""
        return ActingWeights(
            weights_of(self._published) | {"actor": self.policy.weights(in_training=trainee == "policy")},
            weights_of(self.visual.to_target) if self.visual else None,
            self.dynamics.transform(in_training=trainee == "transform") if self.dynamics else None,
            self.dynamics.calibration if self.dynamics else None,
        )

    def adopt_published(self) -> None:
        self.policy.adopt(to_numpy(self._published.actor))

    def take_data(self, data: dict[str, np.ndarray]) -> None:
        """Hold a round's rows, under `source`, `target`, `source_held_out` and `target_held_out`."""
        self._data = data

    def forget_target(self) -> None:
        self._data = {}
        if self.visual:
            self.visual.forget_attempts()
        if self.dynamics:
            self.dynamics.forget_target_data()

    def target_steps(self) -> Steps:
        """This round's."""
        return Steps.of(self._data["target"])

    def held_out_steps(self) -> Steps | None:
        return self.dynamics.held_out

    def train_estimator(self, epoch: int) -> dict[str, float]:
        return self.visual.train_estimator(self._data["source"], self._data["source_held_out"], epoch)

    def train_translator(self, epoch: int) -> dict[str, float]:
        data = self._data
        held_out = data["source_held_out"], data["target_held_out"]
        return self.visual.train_translator(data["source"], data["target"], held_out, epoch)

    def end_pretraining(self) -> tuple[float, bool]:
        """Return the redrawing error, and whether the pre-training has failed and begins again."""
        data, settings = self._data, self.config.visual
        error = self.visual.redrawing_error(data["source"], data["target"], data["target_held_out"])
        return self.visual.end_attempt(error, tolerance=settings["tolerance"], most_attempts=settings["attempts"])

    def paired_errors(self, source: np.ndarray, target: np.ndarray) -> dict[str, float]:
        return self.visual.paired_errors(source, target)

    def begin_grounding(self) -> None:
        self.dynamics.take_target_data(self._data["target"], self._features(self._data["target"]))
        if self._published.encoder is None:
            self.dynamics.hold_out(Steps.of(self._data["target_held_out"]))

    def may_calibrate(self) -> bool:
        """Not once the transform has been fitted, since it makes up for the model as it was."""
        return self.dynamics.is_unfitted

    def take_calibration(self, log_factors: np.ndarray) -> None:
        self.dynamics.calibration = log_factors

    def take_linearised(self, shares: Sequence[Linearised]) -> None:
        for each in shares:
            self.dynamics.take_linearised(each)

    def regress_transform(self, progress: float) -> dict[str, float]:
        return self.dynamics.regress(progress)

    def note_grounding_error(self, error: float, *, is_last: bool) -> float:
        return self.dynamics.note_error(error, is_last=is_last)

    def train_transform(self, episodes: Sequence[GroundedEpisode]) -> dict[str, float]:
        return self.dynamics.learn(*joined(episodes, "rows", "features", "transform_draws"))

    def remembered_steps(self, most: int) -> Steps:
        """Draw some from the tuned learner's replay."""
        replay: Any = self.replay
        rows = columns(replay.take(self.rng.permutation(len(replay))[:most], slice(None)), replay.observation_size)
        return Steps(rows.observation, rows.action, rows.next_observation)

    def begin_policy_training(self, replayed: Sequence[np.ndarray]) -> None:
        """The old replay is of another grounded env, and the round's data has served."""
        self._data = {}
        self.clear_replay()
        for rows in replayed:
            self.add_replay_block(rows)

    def diagnosis(self) -> dict[str, float]:
        return self.policy.diagnosis()

    def train_policy(
        self, episodes: Sequence[GroundedEpisode], *, updates: int, trains_encoder: bool
    ) -> dict[str, float]:
        return self.policy.learn(episodes, updates=updates, trains_encoder=trains_encoder)

    @torch.no_grad()
    def _features(self, rows: np.ndarray) -> np.ndarray:
        if (encoder := self._published.encoder) is None:
            return rows["observation"]
        batches = np.split(np.arange(len(rows)), range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE))
        images = (pictures(stacks(rows, batch, encoder.pixel_shape.depth), self.hardware.device) for batch in batches)
        return np.concatenate([to_numpy(encoder(each)) for each in images])
