"""The order of the stages, and their budgets."""

from typing import Literal, NamedTuple

from rllib_evo.algorithms.idapt.config import IDAPTConfig
from rllib_evo.algorithms.idapt.design import Design

StageName = Literal["collect", "estimator", "translator", "dynamics", "policy"]


class Stage(NamedTuple):
    name: StageName
    round: int
    """Round 0 holds the visual pre-training and the first policy."""
    budget: int
    """In steps for `collect` and `policy`, iterations for `dynamics`, and epochs for the others."""


def schedule(config: IDAPTConfig, design: Design) -> list[Stage]:
    visual, stages = config.visual, []
    for round_ in range(1 + config.rounds * (design.grounds_look or design.grounds_dynamics)):
        is_first = round_ == 0
        epochs = visual["pretraining_epochs" if is_first else "finetuning_epochs"] * design.grounds_look
        iterations = 0 if is_first else config.dynamics["iterations"] * design.grounds_dynamics
        target_steps = visual["pretraining_steps"] if is_first else config.target_steps_per_round
        stages += [
            Stage("collect", round_, target_steps if epochs or iterations else 0),
            Stage("estimator", round_, epochs),
            Stage("translator", round_, epochs),
            Stage("dynamics", round_, iterations),
            Stage("policy", round_, config.initial_steps if is_first else config.steps_per_round),
        ]
    return [stage for stage in stages if stage.budget]
