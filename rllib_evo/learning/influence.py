"""Social influence (Jaques et al. 2019, arXiv 1810.08647): how much an action changes what others do next."""

import math
from typing import Literal

import torch
from torch import Tensor

Divergence = Literal["kl", "jsd"]


def influence(predictions: Tensor, policy_logits: Tensor, actions: Tensor, divergence: Divergence) -> Tensor:
    """Return D(q(. | a) || sum_b pi(b) q(. | b)) for each other agent, as [B, J].

    `predictions` [B, A, J, K] are logits of J other agents' next actions, for each of one's own A actions.
    `policy_logits` [B, A] drew `actions` [B]. It all stays in log space, so the result is always finite.
    """
    log_q = predictions.log_softmax(-1)
    log_marginal = (log_q + policy_logits.log_softmax(-1)[:, :, None, None]).logsumexp(1)  # [B, J, K]
    log_taken = log_q[torch.arange(len(actions), device=actions.device), actions]
    if divergence == "kl":
        return _kl(log_taken, log_marginal)
    log_middle = torch.logaddexp(log_taken, log_marginal) - math.log(2)
    return (_kl(log_taken, log_middle) + _kl(log_marginal, log_middle)) / 2


def _kl(log_p: Tensor, log_q: Tensor) -> Tensor:
    return (log_p.exp() * (log_p - log_q)).sum(-1).clamp(min=0)  # rounding can take it just below
