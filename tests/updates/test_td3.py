"""The hand-written passes and updates against plain torch modules, autograd and torch's Adam."""

import copy
from itertools import pairwise

import numpy as np
import pytest
import torch
from support import DEVICES
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from rllib_evo.networks.hardware import Hardware
from rllib_evo.networks.mlp import MLP, Layout
from rllib_evo.networks.passes import fastest_mlp
from rllib_evo.state import state_of
from rllib_evo.updates.actor_critic import ActorTrainer, Critics, Others
from rllib_evo.updates.adam import Adam, flat
from rllib_evo.updates.td3 import TD3, TD3Agent
from rllib_evo.updates.transitions import columns

MODULES = {"relu": nn.ReLU, "leaky_relu": nn.LeakyReLU, "tanh": nn.Tanh}


def twin_critics(layout, rng, hardware):
    return Critics(layout, np.stack([layout.initial_parameters(rng) for _ in range(2)]), hardware)


def plain_network(layout, parameters):
    layers = []
    for depth, (inputs, outputs) in enumerate(pairwise(layout.sizes)):
        if depth == 1 and layout.layer_norm:
            layers.append(nn.LayerNorm(inputs, elementwise_affine=False))
        layers += [*([MODULES[layout.activation]()] if depth else []), nn.Linear(inputs, outputs)]
    network = nn.Sequential(*layers).to(parameters.device)
    vector_to_parameters(parameters.clone(), network.parameters())
    return network


def relative_error(actual, expected):
    return float((actual - expected).detach().norm() / expected.detach().norm())


def test_the_published_actor_has_the_published_size():
    assert Layout((17, 400, 300, 6), "tanh").num_parameters == 129_306


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.2)])  # rounding flips ReLUs
@pytest.mark.parametrize("layer_norm", [False, True])
@pytest.mark.parametrize("activation", MODULES)
@pytest.mark.parametrize("sizes", [(5, 2), (5, 16, 1), (5, 16, 12, 8, 3)])
@pytest.mark.parametrize("fastest", [False, True])
def test_both_passes_match_autograd(fastest, sizes, activation, layer_norm, dtype, tolerance, device):
    rng, hardware, layout = np.random.default_rng(0), Hardware(device, dtype), Layout(sizes, activation, layer_norm)
    parameters = hardware.tensor(layout.initial_parameters(rng))
    x, upstream = hardware.tensor(rng.normal(size=(256, 5))), hardware.tensor(rng.normal(size=(256, sizes[-1])))
    plain, plain_x = plain_network(layout, parameters), x.clone().requires_grad_()
    plain(plain_x).backward(upstream)

    gradient = torch.full_like(parameters, torch.nan)
    parts = layout, parameters, gradient
    network = fastest_mlp(*parts, hardware=hardware) if fastest else MLP(*parts, dtype=dtype)
    output = network.forward(x)
    network.backward_to_parameters(upstream.clone())

    assert output.dtype == torch.float32
    assert relative_error(output, plain(x)) < tolerance
    assert relative_error(gradient, parameters_to_vector(p.grad for p in plain.parameters())) < tolerance
    assert relative_error(network.backward_to_input(upstream, slice(3, None)), plain_x.grad[:, 3:]) < tolerance


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("layer_norm", [False, True])
@pytest.mark.parametrize(("delay", "interval"), [(1, 1), (2, 2), (3, 1)])
@pytest.mark.parametrize(("num_others", "place"), [(0, 0), (2, 0), (2, 1), (2, 2)])
def test_twenty_updates_match_a_plain_td3(num_others, place, delay, interval, layer_norm, device):
    rng, hardware = np.random.default_rng(0), Hardware(device)
    layout, critic_layout = Layout((3, 16, 4), "tanh"), Layout((5 + 4 * num_others, 16, 8, 1), "leaky_relu", layer_norm)
    critics = twin_critics(critic_layout, rng, hardware)
    actor = ActorTrainer(layout, layout.initial_parameters(rng), hardware)
    agent = TD3Agent(critics, MLP(layout, target := actor.parameters.clone()), target, actor, head := slice(1, 3))
    td3 = TD3(0.9, 0.1, 1e-3, 1e-2, 0, 0, policy_delay=delay, target_update_interval=interval)
    plain_critics = nn.ModuleList(plain_network(critic_layout, row) for row in critics.parameters)
    plain_actor = plain_network(layout, actor.parameters)
    plain_targets, plain_target = copy.deepcopy((plain_critics, plain_actor))
    critic_adam = torch.optim.Adam(plain_critics.parameters(), 1e-2)
    actor_adam = torch.optim.Adam(plain_actor.parameters())

    def inputs(theirs, *own):
        return torch.cat([*theirs[:place], *own, *theirs[place:]], 1)

    def follow(target, online):
        vector_to_parameters(flat(target.parameters()).lerp(flat(online.parameters()), 0.1), target.parameters())

    for number in range(1, 21):
        batch = columns(hardware.tensor(rng.normal(size=(32, 10))), 3)
        batch.terminated.gt_(0.5)
        now, then = map(list, hardware.tensor(rng.normal(size=(2, num_others, 32, 4))))
        td3.update(agent, batch, number, rng, others=Others(now, then, place))

        with torch.no_grad():
            after = inputs(then, batch.next_observation, plain_target(batch.next_observation)[:, head].tanh())
            y = batch.reward + 0.9 * (1 - batch.terminated) * torch.minimum(*(q(after) for q in plain_targets))
        critic_adam.zero_grad()
        sum(((q(inputs(now, batch.observation, batch.action)) - y) ** 2).mean() for q in plain_critics).backward()
        critic_adam.step()
        if number % delay == 0:
            actor_adam.zero_grad()
            action = plain_actor(batch.observation)[:, head].tanh()
            (-plain_critics[0](inputs(now, batch.observation, action)).mean()).backward()
            actor_adam.step()
            follow(plain_target, plain_actor)
        if number % interval == 0:
            follow(plain_targets, plain_critics)

    pairs = (
        (critics.parameters, plain_critics),
        (critics.target_parameters, plain_targets),
        (actor.parameters, plain_actor),
        (target, plain_target),
    )
    for ours, plain in pairs:
        torch.testing.assert_close(ours.flatten(), parameters_to_vector(plain.parameters()), atol=2e-5, rtol=0)


@pytest.mark.parametrize("penalty", [0, 0.3])
def test_the_saturation_penalty_matches_autograd(penalty):
    rng, hardware = np.random.default_rng(0), Hardware()
    layout, critic_layout = Layout((3, 8, 2), "relu"), Layout((5, 8, 1), "tanh")
    critics = twin_critics(critic_layout, rng, hardware)
    actor = ActorTrainer(layout, 3 * layout.initial_parameters(rng), hardware)
    plain_actor = plain_network(layout, actor.parameters)
    plain_critic = plain_network(critic_layout, critics.parameters[0])
    adam = torch.optim.Adam(plain_actor.parameters())

    for _ in range(20):
        observation = hardware.tensor(rng.normal(size=(32, 3)))
        actor.update(observation, critics.first, lr=1e-3, saturation_penalty=penalty)
        output = plain_actor(observation)
        excess = (output.abs() - 2).relu()
        assert excess.any()
        assert not excess.all()
        value = plain_critic(torch.cat([observation, output.tanh()], 1))
        adam.zero_grad()
        (penalty * excess.square().sum(1).mean() - value.mean()).backward()
        adam.step()

    torch.testing.assert_close(actor.parameters, parameters_to_vector(plain_actor.parameters()), atol=2e-5, rtol=0)


def test_each_side_leaves_the_other_bit_identical():
    rng, hardware, layout = np.random.default_rng(0), Hardware(), Layout((3, 8, 2), "relu")
    critics = twin_critics(Layout((5, 8, 1), "relu"), rng, hardware)
    actor = ActorTrainer(layout, layout.initial_parameters(rng), hardware)
    batch = columns(hardware.tensor(rng.normal(size=(32, 10))), 3)

    critics_before, actor_before = state_of(critics), actor.parameters.clone()
    actor.update(batch.observation, critics.first, lr=0.1)
    np.testing.assert_equal(state_of(critics), critics_before)
    assert not torch.equal(actor.parameters, actor_before)

    actor_before = state_of(actor)
    agent = TD3Agent(critics, MLP(layout, actor.parameters), actor.parameters)
    TD3(0.9, 0.1, 0.1, 0.1, 0.2, 0.5).update(agent, batch, 1, rng)
    np.testing.assert_equal(state_of(actor), actor_before)
    assert not np.array_equal(state_of(critics)["parameters"], critics_before["parameters"])


def test_a_new_reward_unit_keeps_the_values():
    critics = twin_critics(Layout((5, 8, 8, 1), "relu", True), np.random.default_rng(0), Hardware())
    x = torch.linspace(-1, 1, 20).reshape(4, 5)
    before = critics.first.forward(x)
    critics.expect_rewards_of(75.0, keep_values=True)
    torch.testing.assert_close(250 * critics.first.forward(x), before)


@pytest.mark.parametrize(("bias", "low", "high"), [(0.0, -0.5, 0.5), (20.0, 0.5, 1.0)])
def test_target_noise_is_clipped_and_then_the_action(bias, low, high):
    agent = TD3Agent(None, MLP(Layout((1, 1), "relu"), torch.tensor([0.0, bias])), None)
    actions = TD3(1, 1, 0, 0, 1.0, 0.5).target_action(agent, torch.zeros(1000, 1), np.random.default_rng(0))
    assert (actions.min(), actions.max()) == (low, high)


def test_adam_keeps_no_subnormal_moment():
    adam = Adam(torch.zeros(4))
    for step in range(1000):
        adam.gradient.fill_(step == 0)
        adam.step(1e-3)
    assert not state_of(adam)["first_moment"].any()
