"""Social influence (Jaques et al. 2019, arXiv 1810.08647): how much an action changes what others do next."""

import math
from typing import Literal

import torch
from torch import Tensor

from rllib_evo.networks.distributions import log_softmax_first

Divergence = Literal["kl", "jsd"]
_NEGLIGIBLE = 1e-30


def influence(predictions: Tensor, policy_logits: Tensor, actions: Tensor, divergence: Divergence) -> Tensor:
    """Return D(q(. | a) || sum_b pi(b) q(. | b)) for each other agent, as [B, J].

    `predictions` [B, A, J, K] are logits of J other agents' next actions, for each of one's own A actions.
    `policy_logits` [B, A] drew `actions` [B]. The result is always finite.
    """
    q = predictions.permute(3, 1, 2, 0).contiguous().softmax(0)  # [K, A, J, B]: along short axes, a CPU is slow
    marginal = (q * log_softmax_first(policy_logits).exp()[:, None]).sum(1)
    taken = q.gather(1, actions.expand_as(q[:, :1]))[:, 0]
    log_taken, log_marginal = (each.clamp(min=_NEGLIGIBLE).log() for each in (taken, marginal))
    if divergence == "kl":
        return _kl(log_taken, log_marginal)
    log_middle = torch.logaddexp(log_taken, log_marginal) - math.log(2)
    return (_kl(log_taken, log_middle) + _kl(log_marginal, log_middle)) / 2


def _kl(log_p: Tensor, log_q: Tensor) -> Tensor:
    return (log_p.exp() * (log_p - log_q)).sum(0).clamp(min=0).T  # rounding can take it just below
