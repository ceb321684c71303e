"""The sampler, the incentives and the objective together, without Ray."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import DEVICES
from toy_teams import Meeting

from rllib_evo import MOAConfig, SCMConfig, SocialBaselineConfig, parallel_env
from rllib_evo.algorithms.social import objective
from rllib_evo.algorithms.social.actor import ObservingActor
from rllib_evo.algorithms.social.incentives import Influence
from rllib_evo.algorithms.social.objective import Objective
from rllib_evo.algorithms.social.rules import A3CRule, PPORule
from rllib_evo.envs.multi_agent import AgentsEnv
from rllib_evo.envs.pool import batch_of
from rllib_evo.networks.hardware import Hardware, threads_for
from rllib_evo.networks.stack import Stack
from rllib_evo.rollout.actor import StackActor
from rllib_evo.rollout.sampler import Sampler
from rllib_evo.rollout.sequences import joined, step_mask, take
from rllib_evo.updates.adam import StackAdam

with_and_without_memory = pytest.mark.parametrize("recurrent", [True, False])


@pytest.fixture(autouse=True)
def one_thread():
    with threads_for(1):
        yield


def crowded(view_radius=2):
    return parallel_env("cleanup", num_agents=3, map=["PPP.A.", "HH.R.A"], view_radius=view_radius, episode_length=25)


class NoRule(A3CRule):
    def terms(self, *arguments):
        return {}


def ppo(config):
    return PPORule(config, 0.2)


class Team:
    """What it returns is of the first group of agents, and `network` is the first agent's."""

    def __init__(self, config, build=crowded, *, envs=2, length=10, device="cpu", actor=None):
        torch.manual_seed(0)
        env, self.config, self.rng = AgentsEnv(build()), config, np.random.default_rng(0)
        kind, settings = (
            config.module_class.network_class,
            config.model_settings(env.observation_space, env.action_space),
        )
        self.networks = [
            kind(env.observation_space[a], own, settings).to(device) for a, own in env.action_space.items()
        ]
        batch, actor = batch_of(build, envs), actor or (ObservingActor if config.incentives() else StackActor)
        stacks = [Stack([self.networks[agent] for agent in group]) for group in batch.groups]
        self.network, self.stack = self.networks[0], stacks[0]
        self.sampler = Sampler(batch, actor(stacks, batch, self.rng), length)

    def sample(self, steps, steps_so_far=0):
        self.fragment = self.sampler.sample(steps, self.rng)
        for incentive in self.config.incentives():
            incentive.add_weights(self.fragment, self.sampler.envs, steps_so_far)
        return self.fragment.sequences[0]

    def prepared(self, sequences, rule=ppo, hardware=None):
        batch = Objective(self.stack, sequences, rule(self.config), self.config.incentives(), hardware or Hardware())
        batch.prepare()
        return batch

    def steps(self, count, steps_so_far=0, agent=0):
        """Return one agent's columns, without the padding."""
        batch = self.prepared(self.sample(count, steps_so_far))
        columns = {name: each.numpy() for name, each in batch.columns.items()} | batch.sequences
        columns["observations"], mask = columns["observations"][:, :, :-1], columns["mask"]
        by_step = {name: each[agent][mask[agent]] for name, each in columns.items() if each.shape[:3] == mask.shape}
        return SimpleNamespace(**by_step)

    def gradient(self, sequences, *arguments, **options):
        vectors, (terms, _) = self.prepared(sequences, *arguments, **options).gradient()
        return vectors, terms


def parts_moved_by(vector, network):
    sizes = {name: tensor.numel() for name, tensor in network.named_parameters()}
    pieces = zip(sizes, vector.split(list(sizes.values())), strict=True)
    return {".".join(name.split(".")[: 1 + name.startswith("curiosity")]) for name, piece in pieces if piece.any()}


def test_an_agent_that_comes_starts_with_blank_memories_and_is_influenced_only_while_present():
    def team():
        return Team(MOAConfig(), lambda: Meeting(length=7, joins_at=1, leaves_at=5), envs=1, length=3)

    sequences, steps = team().sample(9), team().steps(9)
    for memory in ("memory", "others_memory"):
        np.testing.assert_array_equal(sequences[memory].any((1, 2)), sequences["follows"])
    assert (steps.joint_actions[:, 1] >= 0).tolist() == [0, 1, 1, 1, 1, 0, 0, 0, 1]
    assert (steps.influence > 0).tolist() == [0, 1, 1, 1, 1, 0, 0, 0, 1]


def test_a_step_that_meets_a_nan_is_dropped_and_ends_its_episode():
    team = Team(SCMConfig(), lambda: Meeting(poisoned_share=1), envs=1, length=3)
    sequences = team.sample(7)
    assert (team.fragment.env_steps, team.fragment.episodes_were_valid) == (5, [False, False])
    assert (sequences["length"].tolist(), sequences["follows"].any()) == ([2, 2, 1] * 2, False)
    assert all(each.isfinite().all() for each in team.prepared(sequences).columns.values())


@with_and_without_memory
def test_rewards_are_the_same_for_a_whole_episode_and_for_its_fragments(recurrent):
    whole, pieces = (Team(SCMConfig().training(moa_use_lstm=recurrent), envs=1, length=length) for length in (25, 4))
    cut, steps = [vars(pieces.steps(count)) for count in (1, 1, 13, 10)], vars(whole.steps(25))
    for name in ("influence", "curiosity", "rewards"):
        assert steps[name].any()
        np.testing.assert_allclose(np.concatenate([each[name] for each in cut]), steps[name], rtol=1e-3, atol=1e-6)


def test_the_learner_sees_what_the_actor_saw():
    steps, team = Team(SCMConfig()).steps(43), Team(SCMConfig())
    np.testing.assert_allclose(steps.old_outputs, steps.outputs, atol=1e-5)
    assert team.gradient(team.sample(43))[1]["scm_forward_loss"][0] == pytest.approx(steps.curiosity.mean(), rel=1e-4)


@with_and_without_memory
@torch.no_grad()
def test_influence_equals_a_loop_over_own_actions(recurrent):
    team = Team(MOAConfig().training(moa_use_lstm=recurrent), envs=1, length=5)
    steps, network = team.steps(12, agent=1), team.networks[1]
    features = network.encoder(torch.tensor(steps.observations))[None]
    for t in range(12):
        joint, predictions = torch.tensor(steps.joint_actions[None, : t + 1]), []
        for own in range(9):
            joint[0, t, 0] = own
            logits, _, _ = network.others(features[:, : t + 1], joint, network.blank_memories(1)["others_memory"])
            predictions.append(logits[0, t].double().softmax(-1).numpy())
        policy = torch.tensor(steps.outputs[t]).double().softmax(-1).numpy()
        taken, marginal = predictions[steps.actions[t]], np.tensordot(policy, predictions, 1)
        expected = (taken * np.log(taken / marginal)).sum(-1) @ steps.visible[t]
        assert steps.influence[t] == pytest.approx(expected, rel=0.01, abs=1e-6)
    assert steps.influence.max() > 1e-4


def test_there_is_no_influence_without_sight_or_a_weight_on_the_own_action():
    def apart():
        return parallel_env("harvest", map=["P####P"], view_radius=1)

    assert not Team(MOAConfig(), apart).steps(10).influence.any()
    assert Team(MOAConfig().training(influence_only_when_visible=False), apart).steps(10).influence.all()
    team = Team(MOAConfig())
    team.network.others.memory.lstm.weight_ih_l0.data[:, 32 : 32 + 9] = 0
    assert team.steps(10).influence.max() < 1e-6


def test_a_label_is_the_next_action_and_counts_if_that_step_saw_it():
    config = MOAConfig()
    sequences = Team(config, lambda: crowded(view_radius=1), envs=1).sample(30)
    labels, mask = Influence(config).labels(sequences), step_mask(sequences)
    actions, visible = sequences["joint_actions"][mask][:, 1:], sequences["visible"][mask]
    assert 0 < visible.mean() < 1
    for t in range(3 * 30):
        has_label = t % 30 not in (24, 29)  # the ends of the episode and of the fragment
        assert labels["next_actions"][mask][t].tolist() == (actions[t + 1].tolist() if has_label else [-1, -1])
        assert labels["next_counted"][mask][t].tolist() == (visible[t + 1].tolist() if has_label else [0, 0])


class Blind(Meeting):
    def __init__(self):
        super().__init__(length=20, choices=(9, 9))

    def observe(self, agents):
        self.cue = 0
        return {agent: np.zeros(4, np.float32) for agent in agents}


@pytest.mark.slow
@with_and_without_memory
@pytest.mark.parametrize(("copies", "loss", "reward"), [("previous", 0, math.log(9)), ("same", math.log(9), 0)])
def test_only_copying_the_previous_action_is_influence(copies, loss, reward, recurrent):
    chosen = [np.zeros(32, int)]

    class Copying(StackActor):
        def __call__(self, envs):
            (decisions,) = super().__call__(envs)
            chosen.append(decisions["actions"][:, 0])
            decisions["actions"][:, 1] = chosen[-2 if copies == "previous" else -1]
            return [decisions]

    config = MOAConfig().training(model_config={"lstm_cell_size": 32}, moa_use_lstm=recurrent)
    team = Team(config, Blind, envs=32, length=20, actor=type("Both", (ObservingActor, Copying), {}))
    team.network.policy.weight.data[:] = 0
    batch, adam = team.prepared(joined([team.sample(20) for _ in range(40)]), NoRule), StackAdam(team.stack.weights)
    for _ in range(300):
        adam.apply(batch.gradient(team.rng.integers(batch.size, size=32))[0], [0], lr=1e-2, max_norm=40)

    assert team.gradient(team.sample(20), NoRule)[1]["moa_loss"][0] == pytest.approx(loss, abs=0.05)
    assert team.steps(20).influence.mean() == pytest.approx(reward, abs=0.05)


@with_and_without_memory
def test_each_loss_moves_only_its_own_networks(recurrent):
    def moved(**weights):
        team = Team(SCMConfig().training(**weights, moa_use_lstm=recurrent))
        team.network.curiosity.inverse_model[1].bias.data += 1  # its one ReLU may start dead
        return parts_moved_by(team.gradient(team.sample(20), NoRule)[0][0], team.network)

    assert moved(scm_loss_weight=0) == {"encoder", "others"}
    assert moved(moa_loss_weight=0) == {"curiosity.encoder", "curiosity.forward_model", "curiosity.inverse_model"}
    assert moved(moa_loss_weight=0, scm_forward_vs_inverse_loss_weight=1) == {
        "curiosity.encoder",
        "curiosity.forward_model",
    }


def test_with_all_weights_at_zero_the_policy_learns_as_the_baseline():
    names = ("moa_loss_weight", "scm_loss_weight", "influence_reward_weight", "curiosity_reward_weight")
    plain, muted = Team(SocialBaselineConfig()), Team(SCMConfig().training(**dict.fromkeys(names, 0)))
    size = plain.stack.weights.shape[1]
    muted.stack.weights[:, :size] = plain.stack.weights
    expected, actual = (team.gradient(team.sample(30))[0] for team in (plain, muted))
    torch.testing.assert_close(actual[:, :size], expected)
    assert expected.any()
    assert not actual[:, size:].any()


@pytest.mark.parametrize("rule", [A3CRule, ppo])
def test_an_agent_learns_in_a_stack_what_it_would_alone(rule):
    team = Team(SCMConfig(), lambda: Meeting(length=7, joins_at=1, leaves_at=5), length=3)
    sequences = team.sample(17)
    vectors, terms = team.gradient(sequences, rule)
    for agent, network in enumerate(team.networks):
        team.stack = Stack([network], [0, 0])
        alone = team.gradient(take(sequences, sequences["agent"] == agent), rule)
        own = vectors[agent, None], {name: each[agent, None] for name, each in terms.items()}
        torch.testing.assert_close(own, alone, rtol=1e-3, atol=1e-5)


def test_ppo_weighs_the_steps_of_an_older_policy_by_how_much_likelier_they_are_now():
    team = Team(SocialBaselineConfig().training(sample_while_learning=True))
    sequences = team.sample(20)
    sequences["outputs"][:] = 0  # as if it had acted uniformly
    batch = team.prepared(sequences)
    columns = batch.columns
    weights = 9 * columns["old_outputs"].softmax(-1).gather(-1, columns["actions"][..., None])[..., 0]
    expected = -(weights.clamp(max=2) * columns["advantages"]).mean((1, 2))
    assert expected.abs().min() > 1e-4
    torch.testing.assert_close(batch.gradient()[1].terms["policy_loss"], expected)


def test_an_agent_that_never_acted_is_left_as_it_is():
    team = Team(SCMConfig(), lambda: Meeting(joins_at=5))
    vectors, (terms, copies) = team.prepared(team.sample(4)).gradient()
    assert (copies, vectors.any(1).tolist()) == ([0], [True, False])
    assert all(each[1] == 0 for each in terms.values())


def test_the_forward_error_falls_on_a_repeated_batch():
    team = Team(SCMConfig())
    batch, adam, errors = team.prepared(team.sample(20), NoRule), StackAdam(team.stack.weights), []
    for _ in range(30):
        vectors, (terms, copies) = batch.gradient()
        adam.apply(vectors, copies, lr=3e-3, max_norm=40)
        errors.append(terms["scm_forward_loss"])
    assert (errors[-1] < errors[0] / 2).all()


@pytest.mark.parametrize("rule", [A3CRule, ppo])
def test_neither_padding_nor_splitting_changes_a_loss(rule, monkeypatch):
    team = Team(SCMConfig())
    sequences = team.sample(33)
    expected = team.gradient(sequences, rule)
    padding = ~step_mask(sequences)
    assert padding.any()
    sequences["observations"][:, 1:][padding] = 200
    for name in ("actions", "joint_actions", "rewards", "visible", "outputs"):
        sequences[name][padding] = 1
    monkeypatch.setitem(objective.STEPS_AT_ONCE, "cpu", 75)
    torch.testing.assert_close(team.gradient(sequences, rule), expected, rtol=1e-3, atol=1e-4)


@with_and_without_memory
@pytest.mark.parametrize("device", DEVICES)
def test_bfloat16_gives_nearly_the_same_gradient(device, recurrent):
    if device == "cpu" and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        pytest.skip("This CPU cannot even emulate an LSTM in bfloat16.")
    team = Team(SCMConfig().training(moa_use_lstm=recurrent), device=device)
    sequences = team.sample(30)
    exact, rough = (
        team.gradient(sequences, hardware=Hardware(device, each))[0] for each in (torch.float32, torch.bfloat16)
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
        paid, unpaid = (Team(each).steps(20, steps_so_far=25, agent=agent) for each in (config, plain))
        assert paid.influence.max() > 1e-4
        bonus = influence_weight * np.minimum(paid.influence, 1e-4) + 0.5 * paid.curiosity
        np.testing.assert_allclose(paid.rewards - unpaid.rewards, bonus, atol=1e-5)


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
    team = Team(SCMConfig(), lambda: Meeting(choices=(3, 5)))
    sequences = team.sample(40)
    assert sequences["joint_actions"].max((0, 1)).tolist() == [2, 4]
    assert team.gradient(sequences)[1]["moa_loss"].item() == pytest.approx(math.log(5), abs=0.1)
