"""Changes to a network's output layer that each add a linear function of the observation to its outputs.

Along these, a search is as small as ARS's for a linear policy, however wide the network is, and it keeps the
features that a gradient learner has found.
"""

import math

import numpy as np

RIDGE = 0.01
"""As a share of the features' variance. It keeps the weights small where features are nearly dependent."""


def linear_offsets(features: np.ndarray, observations: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Return K offsets [K, A * (H + 1)] to an output layer's weights and biases.

    `features` [N, H] are that layer's inputs for `observations` [N, O], which have a mean of 0 and a variance of 1.
    As nearly as the features allow, offset k adds `coefficients[k]` [A, O + 1] times (observation, 1) / sqrt(O + 1).
    So standard normal coefficients move each output by about 1.
    """
    mean = features.mean(0, dtype=np.float64)
    centred = features - mean
    products = centred.T @ centred
    products += (RIDGE * products.diagonal().mean() or 1) * np.eye(len(mean))
    reading = np.linalg.solve(products, centred.T @ observations)  # [H, O]: the observation, from the features
    coefficients = coefficients / math.sqrt(coefficients.shape[-1])
    weights = coefficients[..., :-1] @ reading.T  # [K, A, H]
    return np.concatenate([weights.reshape(len(weights), -1), coefficients[..., -1] - weights @ mean], axis=1)
