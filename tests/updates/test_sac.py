import numpy as np
import torch
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from rllib_evo.networks.mlp import MLP, Layout
from rllib_evo.updates import sac


def test_the_actors_gradient_is_that_of_autograd():
    torch.manual_seed(0)
    layout, rng = Layout((5, 6, 1), "elu"), np.random.default_rng(0)
    parameters = torch.tensor(np.stack([layout.initial_parameters(rng) for _ in range(2)]))
    observation, (mean, log_std, noise) = torch.randn(32, 3), 0.5 * torch.randn(3, 32, 2)
    log_std[0, 0] = -11

    draw = sac.squashed_draw(mean, log_std, noise)
    value, slope = sac.lower_value(MLP(layout, parameters), observation, draw.action)
    gradients = sac.actor_gradients(mean, log_std, draw, slope, alpha=0.3, regularisation=0.1)

    mean, log_std = mean.double().requires_grad_(), log_std.double().requires_grad_()
    clamped = log_std.clamp(*sac.LOG_STD_RANGE)
    action = (mean + clamped.exp() * noise).tanh()
    log_probability = TransformedDistribution(Normal(mean, clamped.exp()), TanhTransform()).log_prob(action).sum(1)
    (w1, b1), (w2, b2) = layout.split(parameters.double())
    values = torch.nn.functional.elu(torch.cat([observation, action], 1) @ w1.mT + b1[:, None]) @ w2.mT + b2[:, None]
    loss = (0.3 * log_probability - values.amin(0)[:, 0]).mean() + 0.1 * (mean.square() + clamped.square()).mean()
    expected = (*torch.autograd.grad(loss, [mean, log_std]), log_probability[:, None], values.amin(0))
    torch.testing.assert_close((*gradients, draw.log_probability, value), tuple(each.float() for each in expected))
