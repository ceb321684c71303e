"""The sampler, the incentives and the objective together, without Ray."""

import math

import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete
from toy_teams import Meeting

from rllib_evo import MOAConfig, SCMConfig, SocialBaselineConfig, parallel_env
from rllib_evo.algorithms.social import objective
from rllib_evo.algorithms.social.incentives import Influence
from rllib_evo.algorithms.social.objective import Objective
from rllib_evo.algorithms.social.rules import A3CRule, PPORule
from rllib_evo.algorithms.social.sampler import Sampler
from rllib_evo.envs.batches import batch_of
from rllib_evo.envs.multi_agent import AgentsEnv
from rllib_evo.envs.social.mechanisms import RewardTransform
from rllib_evo.learning.adam import NetworkAdam
from rllib_evo.learning.hardware import Hardware, threads_for
from rllib_evo.learning.sequences import continues, joined, next_values, step_mask

DEVICES = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]


@pytest.fixture(autouse=True)
def one_thread():
    with threads_for(1):
        yield


def crowded():
    return parallel_env("cleanup", num_agents=3, map=["PPP.A.", "HH.R.A"], view_radius=2, episode_length=25)


def team(config, build=crowded, *, envs=2, length=10, device="cpu"):
    """Return a sampler, and its first agent's network."""
    torch.manual_seed(0)
    env = AgentsEnv(build())
    settings = config.model_settings(env.action_space)
    networks = {
        agent: config.module_class.network_class(env.observation_space[agent], space, settings).to(device)
        for agent, space in env.action_space.items()
    }
    transform = RewardTransform(config.reward_mechanisms, env.possible_agents, envs)
    sampler = Sampler(batch_of(build, envs), networks, config.incentives(), length, transform)
    return sampler, networks[env.possible_agents[0]]


def sample(sampler, steps, steps_so_far=0, agent=0):
    return sampler.sample(steps, steps_so_far, np.random.default_rng(0)).sequences[agent]


def by_step(sequences, name):
    return sequences[name][step_mask(sequences)]


class NoRule(A3CRule):
    def terms(self, *arguments):
        return {}


def gradient(config, network, sequences, rule=None, hardware=None):
    rule = rule or PPORule(config, kl_weight=0.2)
    return Objective(network, sequences, rule, config.incentives(), hardware or Hardware()).gradient()


def parts_moved_by(vector, network):
    sizes = {name: tensor.numel() for name, tensor in network.named_parameters()}
    pieces = zip(sizes, vector.split(list(sizes.values())), strict=True)
    return {".".join(name.split(".")[: 1 + name.startswith("curiosity")]) for name, piece in pieces if piece.any()}


def test_sequences_hold_each_agents_own_steps_and_never_cross_an_episodes_end():
    sampler, _ = team(MOAConfig(), lambda: Meeting(length=7, joins_at=1, leaves_at=5), envs=1, length=3)
    first, second = sampler.sample(9, 0, np.random.default_rng(0)).sequences

    def times(sequences):
        return [np.round(10 * each["observations"][: each["length"] + 1, 3]).tolist() for each in sequences]

    assert times(first) == [[0, 1, 2, 3], [3, 4, 5, 6], [6, 7], [0, 1, 2]]
    assert times(second) == [[1, 2, 3, 4], [4, 5], [1, 2]]
    assert (first["follows"].tolist(), second["follows"].tolist()) == ([0, 1, 1, 0], [0, 1, 0])
    for sequences in (first, second):
        for memory in ("memory", "others_memory"):
            np.testing.assert_array_equal(sequences[memory].any((1, 2)), sequences["follows"])
    assert (by_step(first, "joint_actions")[:, 1] >= 0).tolist() == [0, 1, 1, 1, 1, 0, 0, 0, 1]
    assert (by_step(first, "influence") > 0).tolist() == [0, 1, 1, 1, 1, 0, 0, 0, 1]
    # Take the time as the value. It is bootstrapped at the time limit and at the fragment's end, not on leaving.
    np.testing.assert_allclose(10 * next_values(first, first["observations"][..., 3]), [*range(1, 8), 1, 2], rtol=1e-6)
    np.testing.assert_allclose(10 * next_values(second, second["observations"][..., 3]), [2, 3, 4, 0, 2], rtol=1e-6)
    assert continues(second).tolist() == [1, 1, 1, 0, 0]


def test_a_step_that_meets_a_nan_is_dropped_and_ends_its_episode():
    sampler, _ = team(SCMConfig(), lambda: Meeting(poisoned_share=1), envs=1, length=2)
    fragment = sampler.sample(7, 0, np.random.default_rng(0))
    sequences = fragment.sequences[0]
    assert (fragment.env_steps, fragment.episodes_were_valid) == (5, [False, False])
    assert (sequences["length"].tolist(), sequences["follows"].any()) == ([2, 2, 1], False)
    assert all(np.isfinite(sequences[name]).all() for name in sequences.dtype.names)


def test_rewards_are_the_same_for_a_whole_episode_and_for_its_fragments():
    whole, pieces = (team(SCMConfig(), envs=1, length=length)[0] for length in (25, 4))
    rng = np.random.default_rng(0)
    cut = [pieces.sample(steps, 0, rng).sequences[0] for steps in (1, 1, 13, 10)]
    sequences = sample(whole, 25)
    for name in ("influence", "curiosity", "rewards"):
        assert by_step(sequences, name).any()
        np.testing.assert_array_equal(np.concatenate([by_step(each, name) for each in cut]), by_step(sequences, name))


def test_the_learner_sees_what_the_sampler_saw():
    config = SCMConfig()
    sampler, network = team(config)
    sequences = sample(sampler, 43)
    columns = Objective(network, sequences, A3CRule(config), config.incentives(), Hardware())._columns
    np.testing.assert_allclose(columns["old_outputs"][columns["mask"]], by_step(sequences, "outputs"), atol=1e-5)
    losses = gradient(config, network, sequences)[1]
    assert losses["scm_forward_loss"] == pytest.approx(by_step(sequences, "curiosity").mean(), rel=1e-4)


def test_influence_equals_a_loop_over_own_actions():
    sampler, network = team(MOAConfig(), envs=1, length=12)
    (record,) = sample(sampler, 12)
    with torch.no_grad():
        features = network.encoder(torch.tensor(record["observations"]))[None]
        for t in range(12):
            joint, predictions = torch.tensor(record["joint_actions"][None, : t + 1]), []
            for own in range(9):
                joint[0, t, 0] = own
                logits, _ = network.others(features[:, : t + 1], joint, torch.zeros(1, 2, 128))
                predictions.append(logits[0, t].double().softmax(-1).numpy())
            policy = torch.tensor(record["outputs"][t]).double().softmax(-1).numpy()
            taken, marginal = predictions[record["actions"][t]], np.tensordot(policy, predictions, 1)
            expected = (taken * np.log(taken / marginal)).sum(-1) @ record["visible"][t]
            assert record["influence"][t] == pytest.approx(expected, rel=0.01, abs=1e-6)


def test_there_is_no_influence_without_sight_or_a_weight_on_the_own_action():
    def apart():
        return parallel_env("harvest", map=["P####P"], view_radius=1)

    assert not sample(team(MOAConfig(), apart)[0], 10)["influence"].any()
    assert sample(team(MOAConfig().training(influence_only_when_visible=False), apart)[0], 10)["influence"].all()
    sampler, network = team(MOAConfig())
    network.others.memory.lstm.weight_ih_l0.data[:, 32 : 32 + 9] = 0
    assert sample(sampler, 10)["influence"].max() < 1e-6


def test_a_label_is_the_next_action_and_counts_if_that_step_saw_it():
    config = MOAConfig()
    sequences = sample(team(config, envs=1)[0], 30)
    labels, mask = Influence(config).labels(sequences), step_mask(sequences)
    actions, visible = by_step(sequences, "joint_actions")[:, 1:], by_step(sequences, "visible")
    assert 0 < visible.mean() < 1
    for t in range(30):
        has_label = t not in (24, 29)  # the ends of the episode and of the fragment
        assert labels["next_actions"][mask][t].tolist() == (actions[t + 1].tolist() if has_label else [-1, -1])
        assert labels["next_counted"][mask][t].tolist() == (visible[t + 1].tolist() if has_label else [0, 0])


class Blind(Meeting):
    def __init__(self):
        super().__init__(length=20, choices=(9, 9))

    def observe(self, agents):
        self.cue = 0
        return {agent: np.zeros(4, np.float32) for agent in agents}


@pytest.mark.slow
@pytest.mark.parametrize(("copies", "loss", "reward"), [("previous", 0, math.log(9)), ("same", math.log(9), 0)])
def test_only_copying_the_previous_action_is_influence(copies, loss, reward):
    config = MOAConfig().training(model_config={"lstm_cell_size": 32})
    sampler, network = team(config, Blind, envs=32, length=20)
    leader, copycat = sampler._players
    network.policy.weight.data[:] = 0
    lead, follow, chosen = leader.decide, copycat.decide, [np.zeros(32, int)]

    def remember(*arguments):
        decision = lead(*arguments)
        chosen.append(decision.actions)
        return decision

    leader.decide = remember
    copycat.decide = lambda *arguments: follow(*arguments)._replace(actions=chosen[-2 if copies == "previous" else -1])
    rng, adam = np.random.default_rng(0), NetworkAdam(network)
    sequences = joined([sampler.sample(20, 0, rng).sequences[0] for _ in range(40)])
    batch = Objective(network, sequences, NoRule(config), config.incentives(), Hardware())
    for _ in range(300):
        adam.apply(batch.gradient(rng.integers(len(sequences), size=32))[0], lr=1e-2, max_norm=40)

    fresh = sampler.sample(20, 0, rng).sequences[0]
    assert gradient(config, network, fresh, NoRule(config))[1]["moa_loss"] == pytest.approx(loss, abs=0.05)
    assert fresh["influence"].mean() == pytest.approx(reward, abs=0.05)


def test_each_loss_moves_only_its_own_networks():
    def moved(**weights):
        config = SCMConfig().training(**weights)
        sampler, network = team(config)
        network.curiosity.inverse_model[1].bias.data += 1  # its one ReLU may start dead
        return parts_moved_by(gradient(config, network, sample(sampler, 20), NoRule(config))[0], network)

    assert moved(scm_loss_weight=0) == {"encoder", "others"}
    assert moved(moa_loss_weight=0) == {"curiosity.encoder", "curiosity.forward_model", "curiosity.inverse_model"}
    assert moved(moa_loss_weight=0, scm_forward_vs_inverse_loss_weight=1) == {
        "curiosity.encoder",
        "curiosity.forward_model",
    }


def test_with_all_weights_at_zero_the_policy_learns_as_the_baseline():
    names = ("moa_loss_weight", "scm_loss_weight", "influence_reward_weight", "curiosity_reward_weight")
    plain, muted = SocialBaselineConfig(), SCMConfig().training(**dict.fromkeys(names, 0))
    (plain_sampler, plain_network), (sampler, network) = team(plain), team(muted)
    for ours, theirs in zip(sampler._players, plain_sampler._players, strict=True):
        ours.network.load_state_dict(theirs.network.state_dict(), strict=False)
    expected = gradient(plain, plain_network, sample(plain_sampler, 30))[0]
    actual = gradient(muted, network, sample(sampler, 30))[0]
    torch.testing.assert_close(actual[: len(expected)], expected)
    assert expected.any()
    assert not actual[len(expected) :].any()


def test_the_forward_error_falls_on_a_repeated_batch():
    config = SCMConfig()
    sampler, network = team(config)
    sequences, adam, errors = sample(sampler, 20), NetworkAdam(network), []
    for _ in range(30):
        vector, losses = gradient(config, network, sequences, NoRule(config))
        adam.apply(vector, lr=3e-3, max_norm=40)
        errors.append(losses["scm_forward_loss"])
    assert errors[-1] < errors[0] / 2


@pytest.mark.parametrize("rule", [A3CRule, lambda config: PPORule(config, 0.2)])
def test_neither_padding_nor_splitting_changes_a_loss(rule, monkeypatch):
    config = SCMConfig()
    sampler, network = team(config)
    sequences = sample(sampler, 33)
    expected = gradient(config, network, sequences, rule(config))
    padding = ~step_mask(sequences)
    assert padding.any()
    sequences["observations"][:, 1:][padding] = 200
    for name in ("actions", "joint_actions", "rewards", "influence", "visible", "outputs"):
        sequences[name][padding] = 1
    monkeypatch.setitem(objective.STEPS_AT_ONCE, "cpu", 25)
    torch.testing.assert_close(gradient(config, network, sequences, rule(config)), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
def test_bfloat16_gives_nearly_the_same_gradient(device):
    if device == "cpu" and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        pytest.skip("This CPU cannot even emulate an LSTM in bfloat16.")
    config = SCMConfig()
    sampler, network = team(config, device=device)
    sequences = sample(sampler, 30)
    exact, rough = (
        gradient(config, network, sequences, hardware=Hardware(device, dtype))[0]
        for dtype in (torch.float32, torch.bfloat16)
    )
    assert 0 < (exact - rough).norm() < 0.1 * exact.norm()


def test_the_training_reward_is_the_clipped_and_scheduled_sum():
    config = SCMConfig().training(
        influence_reward_weight=3,
        influence_reward_clip=1e-4,
        curiosity_reward_weight=2,
        curiosity_reward_schedule_steps=[0, 100],
        curiosity_reward_schedule_weights=[0, 1],
        influence_agents=["agent-0"],
    )
    plain = SCMConfig().training(influence_reward_weight=0, curiosity_reward_weight=0)
    for agent, influence_weight in enumerate((3, 0)):
        paid, unpaid = (sample(team(each)[0], 20, steps_so_far=25, agent=agent) for each in (config, plain))
        assert paid["influence"].max() > 1e-4
        bonus = influence_weight * np.minimum(paid["influence"], 1e-4) + 0.5 * paid["curiosity"]
        np.testing.assert_allclose(paid["rewards"] - unpaid["rewards"], bonus, atol=1e-5)


def test_the_published_influence_schedule():
    (influence,) = (
        MOAConfig()
        .training(
            influence_reward_weight=1,
            influence_reward_schedule_steps=[0, 1e7, 1e8, 3e8],
            influence_reward_schedule_weights=[0, 0, 1, 0.5],
        )
        .incentives()
    )
    assert [influence.weight(steps) for steps in (5e6, 5.5e7, 2e8, 4e8)] == pytest.approx([0, 0.5, 0.75, 0.5])


def test_agents_may_differ_in_their_number_of_actions():
    config = SCMConfig()
    sampler, network = team(config, lambda: Meeting(choices=(3, 5)))
    assert network.action_space == Discrete(3)
    sequences = sample(sampler, 40)
    assert by_step(sequences, "joint_actions").max(0).tolist() == [2, 4]
    assert gradient(config, network, sequences)[1]["moa_loss"] == pytest.approx(math.log(5), abs=0.1)
