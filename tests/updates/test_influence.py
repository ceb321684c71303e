import numpy as np
import pytest
import torch

from rllib_evo.updates.influence import influence


def random_case(seed, scale=2.0):
    generator = torch.Generator().manual_seed(seed)
    predictions, policy = (scale * torch.randn(shape, generator=generator) for shape in ((50, 4, 3, 5), (50, 4)))
    return predictions, policy, torch.randint(4, (50,), generator=generator)


@pytest.mark.parametrize(("divergence", "expected"), [("kl", 0.368064), ("jsd", 0.101749)])
def test_a_worked_example(divergence, expected):
    predictions = torch.tensor([[0.9, 0.1], [0.1, 0.9]]).log().reshape(1, 2, 1, 2)
    value = influence(predictions, torch.zeros(1, 2), torch.tensor([0]), divergence)
    assert value.item() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("divergence", ["kl", "jsd"])
def test_there_is_none_without_a_choice_or_an_effect(divergence):
    predictions, policy, actions = random_case(0)
    certain = 1e4 * torch.nn.functional.one_hot(actions)
    assert influence(predictions, certain, actions, divergence).max() < 1e-6
    assert influence(predictions[:, :1].expand_as(predictions), policy, actions, divergence).max() < 1e-6


@pytest.mark.parametrize("scale", [0.1, 2, 300])
def test_it_lies_between_zero_and_the_actions_surprise(scale):
    predictions, policy, actions = random_case(1, scale)
    terms, surprise = influence(predictions, policy, actions, "kl"), -policy.log_softmax(-1).gather(1, actions[:, None])
    assert torch.all((terms >= 0) & (terms <= surprise * (1 + 1e-5) + 1e-4))


def test_its_mean_over_the_policy_is_the_mutual_information():
    predictions, policy, _ = random_case(2)
    terms = torch.stack([influence(predictions, policy, torch.full((50,), own), "kl") for own in range(4)], dim=1)
    joint = policy.softmax(-1)[:, :, None, None] * predictions.softmax(-1)
    information = (joint * (joint / joint.sum(1, keepdim=True) / joint.sum(3, keepdim=True)).log()).sum((1, 3))
    np.testing.assert_allclose((policy.softmax(-1)[..., None] * terms).sum(1), information, atol=1e-5)
