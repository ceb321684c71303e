"""A cooperative run and a selfish one, trained on a user's env and then seated together."""

import json

import imageio.v3 as imageio
import numpy as np
import pytest
from support import own_state, tiny_config

import rllib_evo
from rllib_evo.policy.seating import Seating
from rllib_evo.results.schelling import diagram
from rllib_evo.settings import ConfigError

CASE = "SocialBaseline/PPO"
GAME = {"env": "toy_teams.PublicGoods", "num_envs_per_env_runner": 16, "rollout_fragment_length": 4, "num_epochs": 2}
GAME |= {"model_config": {"fcnet_hiddens": [8], "use_lstm": False}, "kl_coeff": 0, "lr": 0.03}


@pytest.fixture(scope="module")
def runs(ray_address, tmp_path_factory):
    folder, shares = tmp_path_factory.mktemp("runs"), {"cooperative": 1 / 3, "selfish": 1}
    for name, share in shares.items():
        settings = {"mechanisms": {"own_reward_share": share}, "min_sample_timesteps_per_iteration": 500}
        algorithm = tiny_config(CASE, **GAME, **settings).build_algo()
        algorithm.train()
        algorithm.save_to_path(folder / name)
        algorithm.stop()
    return {name: str(folder / name) for name in shares}


def scores(rllib, *arguments):
    status, output, errors = rllib("evaluate", *arguments, "--greedy", "--episodes", "3", "--json", "--no-save")
    assert status == 0, errors
    return json.loads(output)


def test_agents_that_share_learn_to_contribute_and_selfish_ones_do_not(runs, rllib):
    cooperative, selfish = scores(rllib, runs["cooperative"], runs["selfish"])
    assert cooperative["agent_returns"] == {"a": 6, "b": 6, "c": 6}
    assert selfish["agent_returns"] == {"a": 0, "b": 0, "c": 0}


def test_a_free_rider_from_another_run_takes_a_seat(runs, rllib):
    (score,) = scores(rllib, runs["cooperative"], "--seat", f"b={runs['selfish']}")
    assert (score["agent_returns"], score["return_mean"]) == ({"a": 2, "b": 8, "c": 2}, 12)
    assert score["seats"] == {"b": runs["selfish"]}
    table = rllib("evaluate", runs["cooperative"], "--seat", f"b={runs['selfish']}", "--greedy")[1]
    assert [line.split()[::2] for line in table.splitlines()[-3:]] == [
        [runs[name], agent] for name, agent in zip(("cooperative", "selfish", "cooperative"), "abc", strict=True)
    ]


def test_the_schelling_diagram_is_the_games_payoff_table(runs, rllib, tmp_path):
    rows = scores(rllib, runs["cooperative"], runs["selfish"], "--schelling", "new/schelling.png")
    assert [row["cooperators"] for row in rows] == [0, 1, 2, 3]
    assert [row["return_mean"] for row in rows] == [0, 6, 12, 18]
    assert rows[0]["cooperator_payoff_mean"] is rows[3]["defector_payoff_mean"] is None
    lines = {line.label: line.y.centre.tolist() for line in diagram(rows).lines}
    assert lines == {"a cooperator": [-2, 2, 6], "a defector": [0, 4, 8]}
    assert imageio.imread(tmp_path / "new/schelling.png").std() > 0


def test_a_mechanism_of_the_env_changes_the_payoffs_but_not_the_return(build, rllib, tmp_path):
    world = {"num_agents": 2, "episode_length": 20, "view": "kinds", "map": ["PPAAA", "AAAAA"]}
    build(CASE, env="harvest_env", env_config=world, model_config={"conv_filters": []}).save_to_path(tmp_path / "run")

    def mixed_row(share):
        flags = ("--schelling", "a.svg", "--episodes", "2", "--json", "--env-config", f"{{own_reward_share: {share}}}")
        row = json.loads(rllib("evaluate", "run", "run", *flags)[1])[1]
        return row["cooperator_payoff_mean"], row["defector_payoff_mean"], row["return_mean"]

    cooperator, defector, total = mixed_row(1)
    assert cooperator != defector
    assert mixed_row(0) == (defector, cooperator, total)


def test_two_runs_in_one_episode_do_not_share_their_draws(build, tmp_path):
    build(CASE, **GAME, share_parameters=True).save_to_path(tmp_path)
    policy = Seating(rllib_evo.load_policy(tmp_path), {"b": rllib_evo.load_policy(tmp_path)})
    policy.reset(0)
    actions = [policy.act(dict.fromkeys("ab", np.zeros(1, np.float32))) for _ in range(200)]
    assert 0.35 < np.mean([each["a"] == each["b"] for each in actions]) < 0.65


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--seat b", "should be AGENT=RUN"),
        ("--seat d=SELFISH", "The agents are a, b, c"),
        ("--seat a=SELFISH --seat a=other", "gives `a` to two runs"),
        ("--seat a=other", "cannot join those of"),
        ("--schelling out.png", "takes two runs"),
        ("SELFISH --schelling out.pdf", "should end in .png or .svg"),
        ("SELFISH --schelling out.png --steps 5", "cannot go with --steps"),
    ],
)
def test_a_bad_seating_is_refused_with_the_cause(runs, build, rllib, tmp_path, arguments, message):
    if arguments == "--seat a=other":
        build(CASE).save_to_path(tmp_path / "other")
    status, _, errors = rllib("evaluate", runs["cooperative"], *arguments.replace("SELFISH", runs["selfish"]).split())
    assert (status, message in errors) == (2, True), errors


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mechanisms": {"own_share": 0.5}}, "Did you mean `own_reward_share`"),
        ({"mechanisms": {"svo_weight": {"z": 1}}}, "names `z`, which is no agent"),
        ({"own_reward_share": 0.5}, "for your own env in `mechanisms`"),
        ({"env": "cleanup_env", "mechanisms": {"own_reward_share": 1}}, "takes those keys in `env_config`"),
        ({"clip_rewards": True}, "`clip_rewards` cannot be True: it should be a number"),
    ],
)
def test_bad_mechanisms_are_refused_before_training(build, settings, message):
    with pytest.raises(ConfigError, match=message):
        build(CASE, **settings)


def test_smoothed_rewards_survive_a_restore(build, tmp_path):
    straight, restored = (build(CASE, mechanisms={"svo_weight": 1}) for _ in range(2))
    straight.train()
    straight.save_to_path(tmp_path)
    restored.restore_from_path(tmp_path)
    first, second = (each.train()["social"]["vf_loss"] for each in (straight, restored))
    assert first == second
    np.testing.assert_equal(own_state(straight), own_state(restored))
