"""The figures that show why a run does not learn. They have the same keys in every algorithm: `docs/diagnosis.md`."""

import math
from collections.abc import Mapping
from typing import Any

from rllib_evo.rollout.meter import Reading
from rllib_evo.runtime.charts import AcrossGroups, ChartSpec, Magnitudes, WithinGroup

SECTION = "diagnosis"
NAMES = (
    *("actor_loss", "critic_loss", "q_mean", "real_return", "explained_variance", "entropy", "kl"),
    *("actor_grad_norm", "critic_grad_norm", "saturated_actions", "updates", "return_range"),
    *("env_time", "acting_time", "learning_time"),
)
FAMILY_NAMES = {
    **{name: name for name in ("critic_loss", "explained_variance", "entropy", "kl")},
    **{"policy_loss": "actor_loss", "vf_loss": "critic_loss", "grad_norm": "actor_grad_norm"},
    "critic_updates": "updates",
}
"""A family's own metrics that are among these."""


def _keys(**labels: str) -> dict[str, str]:
    return {f"{SECTION}/{name}": label for name, label in labels.items()}


CHARTS: tuple[ChartSpec, ...] = (
    AcrossGroups("Actor's loss", "loss", _keys(actor_loss="")),
    Magnitudes("Critic's loss", "loss", _keys(critic_loss="")),
    AcrossGroups("Explained variance", "share of the targets' variance", _keys(explained_variance="")),
    AcrossGroups("Entropy", "nats", _keys(entropy="")),
    Magnitudes("KL", "nats between updates", _keys(kl="")),
    Magnitudes("Actor's gradient norm", "norm", _keys(actor_grad_norm="")),
    Magnitudes("Critic's gradient norm", "norm", _keys(critic_grad_norm="")),
    AcrossGroups("Saturated actions", "share at the bounds", _keys(saturated_actions="")),
    WithinGroup("Q against the real return", "discounted return", _keys(q_mean="mean Q", real_return="real")),
    WithinGroup("Where the time goes", "share", _keys(env_time="env", acting_time="acting", learning_time="learning")),
)


def figures(own: Mapping[str, Any], reading: Reading) -> dict[str, float]:
    """Return all of `NAMES`, from a family's metrics and what the loops have read."""
    found = {name: own[key] for key, name in FAMILY_NAMES.items() if math.isfinite(own.get(key, math.nan))}
    seconds = {"env": reading.env_seconds, "acting": reading.acting_seconds, "learning": reading.other_seconds}
    found |= {f"{name}_time": each / sum(seconds.values()) for name, each in seconds.items()}
    found |= {"saturated_actions": reading.saturated / reading.numbers} if reading.numbers else {}
    return dict.fromkeys(NAMES, math.nan) | found


def findings(result: Mapping[str, Any]) -> list[str]:
    """Return a sentence for each sure sign that a run has learned nothing, from its last flat result."""
    signs = {
        "updates": "It made no gradient update, because it never got past its warm-up. Let it run for longer, "
        "or lower `num_steps_sampled_before_learning_starts` (for MERL, `train_batch_size`).",
        "return_range": "Its reward never varied: every episode had the same return, so there was nothing to learn "
        "from. Check the env's reward, or explore more.",
    }
    return [sentence for name, sentence in signs.items() if result.get(f"{SECTION}/{name}") == 0]
