import numpy as np
import pytest
import torch
from ray.rllib.algorithms.impala.torch.vtrace_torch_v2 import vtrace_torch
from ray.rllib.evaluation.postprocessing import compute_advantages
from ray.rllib.policy.sample_batch import SampleBatch

from rllib_evo.updates import ppo as rules
from rllib_evo.updates.adam import NetworkAdam, StackAdam, flat, take_gradient
from rllib_evo.updates.advantages import generalised_advantages, vtrace


def stretches(seed, count=3, length=6):
    """Return rewards and log ratios [count, length], and values [count, length + 1]; then the same, end to end."""
    rng = np.random.default_rng(seed)
    rewards, log_ratios, values = (rng.normal(size=(count, length + extra)) for extra in (0, 0, 1))
    continues = np.tile(np.arange(length) < length - 1, count)
    return (rewards, log_ratios, values), (rewards.ravel(), values[:, :-1].ravel(), values[:, 1:].ravel(), continues)


@pytest.mark.parametrize("lambda_", [0, 0.7, 1])
def test_gae_equals_rllibs(lambda_):
    (rewards, _, values), steps = stretches(0)
    theirs = [
        compute_advantages(SampleBatch(rewards=r, vf_preds=v[:-1]), v[-1], gamma=0.9, lambda_=lambda_)
        for r, v in zip(rewards, values, strict=True)
    ]
    expected = [np.concatenate([each[key] for each in theirs]) for key in ("advantages", "value_targets")]
    np.testing.assert_allclose(generalised_advantages(*steps, gamma=0.9, lambda_=lambda_), expected, atol=1e-5)


@pytest.mark.parametrize(("value_clip", "policy_clip"), [(1, 1), (2, 0.5)])
def test_vtrace_equals_rllibs(value_clip, policy_clip):
    (rewards, log_ratios, values), steps = stretches(1)
    r, ratios, v = (torch.tensor(each.T) for each in (rewards, log_ratios, values))
    targets, advantages = vtrace_torch(
        target_action_log_probs=ratios,
        behaviour_action_log_probs=0 * ratios,
        discounts=torch.full_like(r, 0.9),
        rewards=r,
        values=v[:-1],
        bootstrap_values=v[-1],
        clip_rho_threshold=value_clip,
        clip_pg_rho_threshold=policy_clip,
    )
    ours = vtrace(*steps, log_ratios.ravel(), gamma=0.9, value_clip=value_clip, policy_clip=policy_clip)
    np.testing.assert_allclose(ours, [advantages.T.ravel(), targets.T.ravel()], atol=1e-6)


def test_on_policy_vtrace_is_the_bootstrapped_return():
    _, steps = stretches(2)
    np.testing.assert_allclose(
        vtrace(*steps, np.zeros(18), gamma=0.9, value_clip=1, policy_clip=1),
        generalised_advantages(*steps, gamma=0.9, lambda_=1),
    )


def test_the_ratio_clip_stops_only_steps_that_have_gone_far_enough():
    log_ratios = torch.tensor([1.5, 1.5, 0.5, 0.5, 1.1]).log().requires_grad_()
    rules.clipped_policy_loss(log_ratios, torch.tensor([1.0, -1, 1, -1, 1]), clip=0.3).sum().backward()
    np.testing.assert_allclose(log_ratios.grad, [0, 1.5, -0.5, 0, -1.1], rtol=1e-6)


def test_the_value_clip_limits_movement_and_not_the_error():
    values = torch.tensor([0.0, 11.0, -11.0], requires_grad=True)
    rules.clipped_value_loss(values, torch.zeros(3), torch.full((3,), 100.0), clip=10).sum().backward()
    assert values.grad.tolist() == [-200, 0, -222]


def test_the_kl_penalty_follows_the_target():
    assert [rules.kl_adjustment(kl, target=0.01) for kl in (0.004, 0.01, 0.021)] == [0.5, 1, 1.5]


def test_each_row_of_a_stack_is_clipped_and_descends_as_it_would_alone():
    weights = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))
    alone = [torch.nn.ParameterList([row.clone()]) for row in weights]
    stacked, adams = StackAdam(weights), [NetworkAdam(each) for each in alone]
    for rows in ([0, 1, 2], [0, 2], [1, 2]):
        gradient = torch.randn(3, 4) * torch.tensor([[0.1], [1], [10]])
        norms = stacked.apply(gradient, rows, lr=0.1, max_norm=2)
        assert norms[rows].tolist() == pytest.approx(
            [adams[row].apply(gradient[row], lr=0.1, max_norm=2) for row in rows]
        )
    torch.testing.assert_close(weights, torch.stack([each[0].data for each in alone]))
    stacked.check()
    stacked.apply(torch.full((3, 4), torch.inf), [0], lr=0.1, max_norm=2)
    assert weights.isfinite().all()
    with pytest.raises(FloatingPointError, match="Lower `lr`"):
        stacked.check()


def test_network_adam_equals_torchs_with_clipping():
    torch.manual_seed(0)
    ours, theirs = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2)
    adam, reference = NetworkAdam(ours), torch.optim.Adam(theirs.parameters(), lr=0.1)
    ours.load_state_dict(theirs.state_dict())
    for scale in (0.01, 10, 1):
        x = scale * torch.randn(5, 3)
        reference.zero_grad()
        for network in (ours, theirs):
            network(x).square().sum().backward()
        norm = torch.nn.utils.clip_grad_norm_(theirs.parameters(), 5)
        reference.step()
        assert adam.apply(take_gradient(ours), lr=0.1, max_norm=5) == pytest.approx(float(norm), rel=1e-4)
    torch.testing.assert_close(flat(ours.parameters()), flat(theirs.parameters()))
    with pytest.raises(FloatingPointError, match="Lower `lr`"):
        adam.apply(torch.full((8,), torch.nan), lr=0.1, max_norm=5)
