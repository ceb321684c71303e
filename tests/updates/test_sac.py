import numpy as np
import pytest
import torch
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from rllib_evo.networks.hardware import Hardware
from rllib_evo.networks.mlp import MLP, Layout
from rllib_evo.updates import sac
from rllib_evo.updates.actor_critic import ActorTrainer, Critics
from rllib_evo.updates.transitions import columns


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


@pytest.mark.parametrize("has_state_value", [False, True], ids=["second form", "first form"])
def test_the_critics_learn_the_soft_value_of_a_constant_reward(has_state_value):
    """With a frozen actor of entropy H, Q = (r + gamma alpha H) / (1 - gamma)."""
    rng, hardware, layout = np.random.default_rng(0), Hardware(), Layout((1, 2), "relu")

    def critics(inputs, count):
        own = Layout((inputs, 1), "relu")
        return Critics(own, np.stack([own.initial_parameters(rng) for _ in range(count)]), hardware)

    actor = ActorTrainer(layout, np.array([0, 0, 0, -3]), hardware)
    agent = sac.SACAgent(actor, critics(2, 2), critics(1, 1) if has_state_value else None)
    rule = sac.SAC(gamma=0.5, tau=0.2, actor_lr=0, critic_lr=0.02, alpha=0.4)
    for number in range(1, 500):
        rows = np.column_stack([np.zeros(64), rng.uniform(-1, 1, 64), np.ones(64), np.zeros((64, 2))])
        rule.update(agent, columns(hardware.tensor(rows), 1), number, rng)
    entropy = 0.5 * np.log(2 * np.pi * np.e) - 3  # so narrow that the tanh does not matter
    assert agent.critics.first.forward(torch.zeros(1, 2)).item() == pytest.approx(2 + 0.4 * entropy, abs=0.05)
