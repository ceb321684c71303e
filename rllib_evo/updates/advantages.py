"""Advantages and value targets.

Every array is [T]: segments of episodes, laid end to end. `continues[t]` tells whether step t + 1 follows step t in
its episode. `next_values[t]` is the value of the state after step t: 0 at a termination, but not at a time limit.
"""

import numpy as np

from rllib_evo.compiling import kernel

MOST_FEATURES = 128
"""Of the observations, in a linear value. The cost grows with their cube, and more would also fit the actions' luck."""


@kernel()
def discounted_sums(terms: np.ndarray, decays: np.ndarray) -> np.ndarray:
    """Return y with y_t = terms_t + decays_t * y_{t+1}."""
    sums, total = np.empty(len(terms)), 0.0
    for time in range(len(terms) - 1, -1, -1):
        total = terms[time] + decays[time] * total
        sums[time] = total
    return sums


def generalised_advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    continues: np.ndarray,
    *,
    gamma: float,
    lambda_: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the advantages and value targets of GAE (Schulman et al. 2016, arXiv 1506.02438)."""
    advantages = discounted_sums(rewards + gamma * next_values - values, gamma * lambda_ * continues)
    return advantages, advantages + values


def vtrace(
    rewards: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    continues: np.ndarray,
    log_ratios: np.ndarray,
    *,
    gamma: float,
    value_clip: float,
    policy_clip: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the advantages and value targets of V-trace (Espeholt et al. 2018, arXiv 1802.01561).

    `log_ratios` compare the policy being trained with the one that acted.
    """

    def ratios_up_to(clip: float) -> np.ndarray:
        return np.exp(np.minimum(log_ratios, np.log(clip)))

    errors = rewards + gamma * next_values - values
    corrections = discounted_sums(ratios_up_to(value_clip) * errors, gamma * ratios_up_to(1) * continues)
    advantages = ratios_up_to(policy_clip) * (errors + gamma * continues * np.roll(corrections, -1))
    return advantages, values + corrections


def standardised(advantages: np.ndarray) -> np.ndarray:
    return (advantages - advantages.mean()) / (advantages.std() + 1e-8)


def linear_values(observations: np.ndarray, times: np.ndarray, returns: np.ndarray) -> np.ndarray:
    """Return values fitted to `returns` by ridge regression (Duan et al. 2016, arXiv 1604.06778).

    `observations` is [T, O], and `times` counts the steps of each episode.
    """
    seen, time = np.clip(observations, -10, 10), times[:, None] / 100
    seen = _most_telling(np.concatenate([seen, seen**2], axis=1), returns)
    features = np.concatenate([seen, time, time**2, time**3, np.ones_like(time)], axis=1)
    gram, moments = features.T @ features, features.T @ returns
    # Least squares, not `solve`, which fails when rounding swallows the ridge.
    return features @ np.linalg.lstsq(gram + 1e-5 * np.eye(len(gram)), moments)[0]


def _most_telling(features: np.ndarray, returns: np.ndarray) -> np.ndarray:
    """Keep the columns that correlate best with the returns."""
    if features.shape[1] <= MOST_FEATURES or not len(returns):
        return features[:, :MOST_FEATURES]
    centred = features - features.mean(0)
    spreads = np.sqrt(np.einsum("tf,tf->f", centred, centred)) + 1e-8
    correlations = abs((returns - returns.mean()).astype(centred.dtype) @ centred) / spreads
    return features[:, np.sort(np.argsort(-correlations, kind="stable")[:MOST_FEATURES])]


def explained_variance(values: np.ndarray, targets: np.ndarray) -> float:
    """Return 1 - Var(targets - values) / Var(targets), or NaN if the targets do not vary."""
    variance = float(targets.var())
    return 1 - float((targets - values).var()) / variance if variance else np.nan
