"""Critics that are normalised over the batch and have no targets, against torch's own layers and autograd."""

import numpy as np
import pytest
import torch
from support import DEVICES
from torch.nn.functional import batch_norm, leaky_relu

from rllib_evo.networks.compiled_product import product
from rllib_evo.networks.hardware import Hardware
from rllib_evo.networks.mlp import MLP, Layout
from rllib_evo.networks.passes import fastest_mlp
from rllib_evo.updates import sac
from rllib_evo.updates.actor_critic import ActorTrainer, Critics
from rllib_evo.updates.transitions import columns

LAYOUT = Layout((5, 40, 33, 1), "leaky_relu", batch_norm=True)


def plain_pass(parameters, x, moments):
    """If `moments` is empty, they are measured and added to it."""
    *hidden, (weight, bias) = LAYOUT.split(parameters)
    for depth, (own_weight, own_bias) in enumerate(hidden):
        x = x @ own_weight.T
        if measures := len(moments) == depth:
            moments.append((x.mean(0).detach(), x.var(0, correction=0).detach()))
        x = leaky_relu(batch_norm(x, *((None, None) if measures else moments[depth]), training=measures) + own_bias)
    return x @ weight.T + bias


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.2)])
@pytest.mark.parametrize("fastest", [False, True])
@pytest.mark.parametrize("copies", [1, 2], ids=["whole batch", "its first half"])
def test_both_passes_match_autograd(copies, fastest, dtype, tolerance, device):
    rng, hardware = np.random.default_rng(0), Hardware(device, dtype)
    parameters = hardware.tensor(np.stack([LAYOUT.initial_parameters(rng) for _ in range(2)]))
    gradient, statistics = torch.zeros_like(parameters), hardware.tensor(np.ones((2, 2, 73)))
    (x, other), upstream = hardware.tensor(rng.normal(size=(2, 100, 5))), hardware.tensor(rng.normal(size=(2, 100, 1)))
    kind, options = (fastest_mlp, {"hardware": hardware}) if fastest else (MLP, {"dtype": dtype})
    trained, frozen = (kind(LAYOUT, parameters, each, statistics=statistics, **options) for each in (gradient, None))

    outputs = trained.forward(x.repeat(copies, 1))[:, :100]  # with equal halves, the shortcut is exact
    trained.backward_to_parameters(upstream.clone())
    ours = outputs, gradient, frozen.forward(other), frozen.backward_to_input(upstream.clone(), slice(3, None))

    for network in range(2):
        own, inputs, moments = parameters[network].clone().requires_grad_(), other.clone().requires_grad_(), []
        first, second = plain_pass(own, x, moments), plain_pass(own, inputs, moments)
        (by_own,) = torch.autograd.grad(first, own, upstream[network], retain_graph=True)
        (by_inputs,) = torch.autograd.grad(second, inputs, upstream[network])
        for found, expected in zip(ours, (first, by_own, second, by_inputs[:, 3:]), strict=True):
            assert (found[network] - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize("terminates", [False, True])
def test_they_learn_the_soft_value_of_a_constant_reward(terminates):
    """With a frozen actor of entropy H, Q = (r + gamma alpha H) / (1 - gamma), or r at an end."""
    rng, hardware, layout = np.random.default_rng(0), Hardware(), Layout((2, 8, 1), "relu", batch_norm=True)
    critics = Critics(layout, np.stack([layout.initial_parameters(rng) for _ in range(2)]), hardware)
    agent = sac.SACAgent(ActorTrainer(Layout((1, 2), "relu"), np.array([0, 0, 0, -3]), hardware), critics)
    rule = sac.SAC(gamma=0.5, tau=0, actor_lr=0, critic_lr=0.01, alpha=0.4)
    for first in range(1, 1000, 10):
        rows = np.column_stack(
            [np.zeros(640), rng.normal(0, 0.05, 640), np.ones(640), np.full(640, terminates), np.zeros(640)]
        )
        rule.update_without_targets(agent, columns(hardware.tensor(rows), 1), range(first, first + 10), rng)
    expected = 1 if terminates else 2 + 0.4 * (0.5 * np.log(2 * np.pi * np.e) - 3)
    assert critics.frozen.forward(torch.zeros(1, 2)).mean() == pytest.approx(expected, abs=0.08)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_the_compiled_product_is_numpys_for_any_shape_and_writes_nothing_else(is_transposed):
    rng = np.random.default_rng(0)
    for rows, inner, width in rng.integers(1, 80, (200, 3)):
        a = rng.standard_normal((inner, rows), np.float32).T
        a, b = a if is_transposed else a.copy(), rng.standard_normal((inner, width), np.float32)
        out = np.full((rows + 2, width), np.nan, np.float32)
        product(a, b, out[1:-1])
        np.testing.assert_allclose(out[1:-1], a @ b, atol=1e-4)
        assert np.isnan(out[[0, -1]]).all()
