"""IDAPT as a whole: what the learner may know, and what each stage may change."""

from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
import torch
from support import learner_of, own_state, replay_rows, shipped
from toy_pairs import PIXELS, Metered, OtherInfo

import rllib_evo
from rllib_evo.algorithms.idapt.grounded import ActionTransform
from rllib_evo.algorithms.idapt.runner import IDAPTRunner
from rllib_evo.algorithms.idapt.translation import Generator
from rllib_evo.checkpoint.files import CheckpointError
from rllib_evo.networks.pixels import pictures
from rllib_evo.results.evaluation import evaluate
from rllib_evo.state import state_of

SAC = "IDAPT/SAC"
REGRESSION = {"method": "regression", "train_batch_size": 2000, "discriminator_batches": None}
both_kinds = pytest.mark.parametrize("kind", [{}, PIXELS], ids=["states", "pixels"])


def stages(algorithm):
    """Train to the end, and yield the figures at the end of each stage."""
    while True:
        result = algorithm.train()
        assert result["should_checkpoint"] == (result["transfer"]["stage_progress"] == 1)
        if result["should_checkpoint"]:
            yield result["transfer"]
        if result["done"]:
            return


def parts(algorithm):
    state, module = state_of(learner_of(algorithm)), algorithm.get_weights()["default_policy"]
    return {
        "policy": state["policy"]["actor"]["parameters"],
        "critics": state["policy"]["critics"]["parameters"],
        "encoder": [weights for name, weights in module.items() if name.startswith("encoder")],
        "transform": state["dynamics"]["transform"]["parameters"],
        "discriminator": state["dynamics"]["discriminator"],
        **{name: list(state["visual"][name]["weights"].values()) for name in ("estimator", "generators")},
        "judges": list(state["visual"]["discriminators"]["weights"].values()),
    }


@both_kinds
def test_the_targets_reward_and_state_never_reach_the_weights_and_its_steps_are_counted(build, kind):
    states = []
    for poisoned in (False, True):
        Metered.steps = 0
        options = kind.get("target_env_config", {}) | {"poisoned": poisoned}
        algorithm = build(SAC, **kind | {"target_env": Metered, "target_env_config": options})
        *_, last = stages(algorithm)
        states.append(own_state(algorithm)[1:])
        assert np.isnan(last["target_return"]) == poisoned
        assert last["target_steps"] == (3 * 20 if kind else 2 * 60)
        assert last["target_held_out_steps"] == last["target_steps"] / 10
        assert Metered.steps == sum(last[f"target_{what}steps"] for what in ("", "held_out_", "evaluation_"))
    np.testing.assert_equal(*states)


@pytest.mark.parametrize("state", ["moving", np.nan])
def test_the_targets_state_is_not_read_in_evaluation_either(build, state):
    target = {"target_env": OtherInfo, "target_env_config": {"pixels": 20, "info": {"state": state}}}
    (last,) = stages(build(SAC, **PIXELS | target, baseline="no_transfer", critic_update_ratio=0.1))
    assert np.isfinite(last["target_return"])


def test_a_source_whose_steps_lack_the_state_is_told_so(build):
    source = {"source_env": OtherInfo, "source_env_config": {"pixels": 20, "info": {}}}
    with pytest.raises(ValueError, match="`step` must give the true state"):
        build(SAC, **PIXELS | source).train()


def test_each_stage_changes_only_what_it_trains(build):
    algorithm = build(SAC, **PIXELS)
    before, changes = parts(algorithm), []
    for figures in stages(algorithm):
        after = parts(algorithm)
        changed = {name for name in after if not all(map(np.array_equal, after[name], before[name]))}
        changes.append((figures["round"], figures["stage"], changed))
        before = after
    visual = [("collect", set()), ("estimator", {"estimator"}), ("translator", {"generators", "judges"})]
    later = [*visual, ("dynamics", {"transform", "discriminator"}), ("policy", {"policy", "critics"})]
    first = [*visual, ("policy", {"policy", "critics", "encoder"})]
    assert changes == [(round_, *stage) for round_, each in enumerate([first, later, later]) for stage in each]
    assert all(np.isfinite(value) for key, value in figures.items() if "error" in key and key != "grounding_error")


def test_a_fresh_encoder_is_standardised_but_one_that_was_given_is_kept(build):
    settings = PIXELS | {"mode": "dynamics", "lr": 1e-12, "rounds": 1}
    env = gym.make("PointReach", pixels=20)
    fresh, given = (build(SAC, **settings, seed=seed) for seed in (0, 1))
    list(stages(fresh))
    encoder = fresh.env_runner.module.encoder
    stacks = np.stack([[env.reset(seed=seed)[0]] * encoder.pixel_shape.depth for seed in range(100)])
    assert encoder(pictures(stacks, "cpu")).std(0).mean() > 0.4
    given.set_weights(fresh.get_weights())
    list(stages(given))
    torch.testing.assert_close(given.env_runner.module.encoder.state_dict(), encoder.state_dict())


def test_the_factor_on_the_cyclegans_rates_spares_its_pretraining(build):
    algorithm = build(SAC, **PIXELS | {"visual": PIXELS["visual"] | {"finetuning_lr_factor": 0}}, rounds=1)
    before, changed = parts(algorithm)["judges"], []
    for figures in stages(algorithm):
        after = parts(algorithm)["judges"]
        changed += [figures["round"]] * (not np.array_equal(after[0], before[0]))
        before = after
    assert changed == [0]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "policy | collect dynamics policy"),
        (PIXELS | {"mode": "dynamics"}, "policy | collect dynamics policy"),
        (PIXELS | {"mode": "visual"}, "collect estimator translator policy | collect estimator translator policy"),
        (PIXELS | {"baseline": "no_transfer"}, "policy"),
    ],
)
@pytest.mark.filterwarnings("ignore::rllib_evo.settings.ConfigNotice")
def test_a_mode_has_only_the_stages_that_it_has_the_parts_for(build, settings, expected):
    done = list(stages(build(SAC, rounds=1, **settings)))
    rounds = [[each["stage"] for each in done if each["round"] == round_] for round_ in (0, 1)]
    assert " | ".join(map(" ".join, filter(None, rounds))) == expected


@pytest.mark.parametrize(
    ("settings", "copies"), [({}, 3), ({"num_envs_per_env_runner": 2}, 2), ({"baseline": "action_noise"}, 3)]
)
def test_only_episodes_that_can_end_within_the_budget_play_side_by_side(build, settings, copies):
    algorithm = build("IDAPT/PPO", max_episode_steps=10, **settings)
    weights, runner = learner_of(algorithm).acting_weights(), algorithm.env_runner
    episodes = runner.gather(weights, "source", "sampling", 34, 0, once=False)
    assert [each.summary.length for each in episodes] == [10, 10, 10, 4]
    assert len({id(env.unwrapped) for env in runner._source_copies}) == copies


def test_the_policy_meets_the_target_bare_and_loads_as_it_was_scored(build, tmp_path):
    algorithm = build(SAC, **PIXELS, rounds=1)
    *_, last = stages(algorithm)
    algorithm.save(tmp_path)
    weights, runner = learner_of(algorithm).acting_weights(), algorithm.env_runner
    with (
        mock.patch.object(Generator, "forward", autospec=True, side_effect=Generator.forward) as redraw,
        mock.patch.object(ActionTransform, "__call__", autospec=True, side_effect=ActionTransform.__call__) as replace,
    ):
        runner.watch(weights, "target", [0], films=False, keeps=False)
        runner.gather(weights, "target", "sampling", 5, 0, once=False)
        scored = evaluate(tmp_path, episodes=2, seed=0)
        assert not redraw.called
        assert not replace.called
        runner.report(weights, [0])
        assert redraw.call_count == replace.call_count == 11
    assert evaluate(tmp_path, episodes=2, seed=0, env="PointReach")["returns"] != scored["returns"]
    assert scored["env"] == "PointReachRotated"
    assert scored["return_mean"] == pytest.approx(last["target_return"], rel=1e-4)


@pytest.mark.slow
def test_a_run_on_pixels_continues_exactly_from_the_end_of_any_stage(build, tmp_path):
    straight = build(SAC, **PIXELS, rounds=1)
    places = []
    for figures in stages(straight):
        straight.save(tmp_path / str(len(places)))
        places.append((figures["round"], figures["stage"], own_state(straight)))
    resumed = build(SAC, **PIXELS, rounds=1)
    for index, (round_, stage, state) in reversed(list(enumerate(places[1:]))):
        resumed.restore(str(tmp_path / str(index)))
        figures = next(stages(resumed))
        assert (figures["round"], figures["stage"]) == (round_, stage)
        np.testing.assert_equal(own_state(resumed), state)


def test_a_finished_run_stays_as_it_is_and_goes_on_with_more_rounds(build, tmp_path):
    algorithm = build(SAC, rounds=1)
    *_, last = stages(algorithm)
    assert algorithm.train()["transfer"]["target_evaluation_steps"] == last["target_evaluation_steps"]
    algorithm.save(tmp_path)
    longer = build(SAC, rounds=2)
    longer.restore(str(tmp_path))
    assert [(each["round"], each["stage"]) for each in stages(longer)] == [
        (2, "collect"),
        (2, "dynamics"),
        (2, "policy"),
    ]
    with pytest.raises(CheckpointError, match="stage `policy` of round 1"):
        build(SAC, rounds=0).restore(str(tmp_path))


def test_the_replay_starts_anew_each_round_and_no_step_ends_on_a_reset(build):
    algorithm = build(SAC, source_env="toy_pairs.OneStep", target_env="toy_pairs.OneStep", rounds=1)
    list(stages(algorithm))
    assert len(replay_rows(algorithm)) == 2 * algorithm.config.steps_per_round
    before, action, change = state_of(learner_of(algorithm).dynamics)["target"].T
    assert len(before) == algorithm.config.target_steps_per_round
    np.testing.assert_allclose(before + change, 1 + 2.5 * (action + 1), atol=1e-5)


@pytest.mark.parametrize(
    "baseline", ["no_transfer", "action_noise", "narrow_randomisation", "wide_randomisation", "oracle"]
)
def test_a_baseline_trains_once_in_its_own_kind_of_env(build, baseline):
    algorithm = build(SAC, baseline=baseline, initial_steps=500, critic_update_ratio=0.01)
    (last,) = stages(algorithm)
    rows = replay_rows(algorithm)
    is_small = ~rows["is_last"][:-1] & (np.abs(rows["action"][:-1]).max(1) < 0.7)
    is_small &= np.abs(rows["observation"][1:]).max(1) < 1
    move, action = (
        each[is_small, :2] @ [1, 1j] for each in (np.diff(rows["observation"], axis=0), rows["action"][:-1])
    )
    turns, gains = np.angle(move / action, deg=True), np.abs(10 * move / action)
    low, high = {"narrow": (10, 30.1), "wide": (50, 100.1), "oracle": (89.9, 90.1), "action": (10, 180)}.get(
        baseline.partition("_")[0], (0, 0.1)
    )
    assert low <= np.abs(turns).max() <= high
    assert np.allclose(gains, 1, atol=0.01) == (baseline != "action_noise")
    assert last["target_steps"] == (500 if baseline == "oracle" else 0)


def test_every_step_of_the_oracle_is_counted_once_and_as_the_targets(build):
    Metered.steps = 0
    (last,) = stages(build(SAC, baseline="oracle", target_env=Metered))
    assert (last["source_steps"], last["target_steps"]) == (0, 140)
    assert Metered.steps == last["target_steps"] + last["target_evaluation_steps"]


def test_the_tuned_learners_policy_takes_raw_observations_of_any_size(build, tmp_path):
    def far_off(config):
        env = gym.make("PointReach")
        return gym.wrappers.TransformObservation(env, lambda x: 1000 * x + 50, gym.spaces.Box(-950, 1050, (4,)))

    settings = {"initial_steps": 3000, "min_sample_timesteps_per_iteration": 3000, "gamma": 0.9, "lr": 3e-3}
    settings |= {"model_config": {"fcnet_hiddens": [32, 32]}, "train_batch_size": 64, "num_target_episodes": 10}
    algorithm = build("IDAPT/tuned", source_env=far_off, target_env=far_off, baseline="no_transfer", **settings)
    (last,) = stages(algorithm)
    algorithm.save(tmp_path)
    assert last["target_return"] > -4  # from -14
    assert evaluate(tmp_path, episodes=10, seed=0)["return_mean"] == pytest.approx(last["target_return"], rel=1e-3)


def test_regression_finds_the_turn_of_the_controls_and_continues_exactly(build, tmp_path):
    settings = {"dynamics": REGRESSION | {"iterations": 3, "lr": 0.01}, "target_steps_per_round": 200}
    straight, resumed = build(SAC, **settings), build(SAC, **settings)
    done = []
    for figures in stages(straight):
        done.append(figures)
        if (figures["round"], figures["stage"]) == (1, "policy"):
            straight.save(tmp_path)
    assert [each["grounding_error"] < 0.2 for each in done if each["stage"] == "dynamics"] == [True, True]
    assert np.isnan(figures["dynamics_discriminator_loss"])
    resumed.restore(str(tmp_path))
    list(stages(resumed))
    np.testing.assert_equal(own_state(resumed), own_state(straight))


@pytest.mark.parametrize("keeps_best", [True, False])
def test_a_round_that_spoils_the_grounding_keeps_the_last_one(build, tmp_path, keeps_best):
    good = build(SAC, dynamics=REGRESSION | {"iterations": 2, "lr": 0.01}, rounds=1)
    *_, before = stages(good)
    good.save(tmp_path)
    spoiling = build(SAC, dynamics=REGRESSION | {"iterations": 1, "lr": 30, "keeps_best": keeps_best})
    spoiling.restore(str(tmp_path))
    *_, after = stages(spoiling)
    transforms = [learner_of(each).dynamics._transform.parameters for each in (good, spoiling)]
    assert np.array_equal(*transforms) == keeps_best
    assert (after["grounding_error"] < 2 * before["grounding_error"]) == keeps_best


def test_a_round_that_is_shorter_than_the_warm_up_still_learns(build):
    pair = {"source_env": "toy_pairs.OneStep", "target_env": "toy_pairs.OneStep", "rounds": 1}
    algorithm = build("IDAPT/tuned", **pair, num_steps_sampled_before_learning_starts=100)
    first, *_, last = (learner_of(algorithm).policy.num_updates for _ in stages(algorithm))
    assert last > first


def test_a_grounding_error_that_cannot_be_measured_is_explained(build, caplog):
    build(SAC, source_env="toy_pairs.OneStep", target_env="toy_pairs.OneStep")
    assert "cannot be measured" in caplog.text
    assert "no `set_observation`" in caplog.text


def test_a_target_may_give_none_as_its_reward(build, tmp_path):
    algorithm = build(SAC, target_env="toy_pairs.Rewardless", rounds=1)
    *_, last = stages(algorithm)
    algorithm.save(tmp_path)
    scored = evaluate(tmp_path, episodes=2, seed=0)
    assert np.isnan([last["target_return"], scored["return_mean"]]).all()
    assert (last["target_steps"], scored["lengths"], scored["success_rate"]) == (60, [25, 25], last["target_success"])


def test_a_pixel_policy_remembers_frames_until_it_is_reset(build):
    algorithm = build(SAC, **PIXELS)
    policy, frames = algorithm.get_policy(), np.random.default_rng(0).integers(256, size=(2, 20, 20, 3), dtype=np.uint8)
    first, _, again = (policy.act(frames[index]) for index in (0, 1, 0))
    policy.reset()
    assert not np.array_equal(again, first)
    np.testing.assert_array_equal(policy.act(frames[0]), first)
    with pytest.raises(ValueError, match="Expected one observation"):
        policy.act(frames[0] / 255)


@pytest.mark.slow
def test_collection_is_spread_over_runners_and_still_exact(build):
    algorithm = build(SAC, **PIXELS | {"target_steps_per_round": 21}, rounds=1, num_env_runners=2, num_learners=1)
    with mock.patch.object(algorithm.dispatcher, "submit", side_effect=algorithm.dispatcher.submit) as submit:
        *_, last = stages(algorithm)
    jobs = [call.args[0] for call in submit.call_args_list]
    shares = [
        job.keywords["steps"] for job in jobs if job.func is IDAPTRunner.gather and job.keywords["domain"] == "target"
    ]
    assert shares == [10, 10, 1, 1, 10, 11, 1, 1]
    assert last["target_steps"] == 41


@pytest.mark.slow
def test_ppo_learns_within_an_action_box_that_is_not_the_unit_one(build):
    pair = {"source_env": "toy_pairs.OneStep", "target_env": "toy_pairs.OneStep", "baseline": "no_transfer"}
    algorithm = build("IDAPT/PPO", **pair, initial_steps=3000, train_batch_size=100)
    *_, last = stages(algorithm)
    assert last["target_return"] > -0.2  # from -1.5


@pytest.mark.slow
def test_the_shipped_point_experiment_transfers_in_each_of_two_rounds(ray_address):
    successes, errors = [], []
    for seed in range(3):
        algorithm = rllib_evo.IDAPTConfig().update_from_dict(shipped("point_idapt") | {"seed": seed}).build_algo()
        rounds = [figures for figures in stages(algorithm) if figures["stage"] == "policy"]
        algorithm.stop()
        successes.append([figures["target_success"] for figures in rounds])
        errors.append([figures["grounding_error"] for figures in rounds[1:]])
    before, *after = np.median(successes, axis=0)
    assert before <= 0.05
    assert min(after) >= 0.9
    assert np.median(errors, axis=0).max() <= 0.4


@pytest.mark.slow
def test_grounding_closes_most_of_the_gap_to_a_heavy_pendulum(ray_address):
    algorithm = rllib_evo.IDAPTConfig().update_from_dict(shipped("pendulum_idapt") | {"seed": 0}).build_algo()
    figures = next(figures for figures in stages(algorithm) if figures["stage"] == "dynamics")
    algorithm.stop()
    assert figures["grounding_error"] <= 0.35


@pytest.mark.gpu
def test_a_learner_given_a_gpu_trains_every_stage_on_it(build):
    algorithm = build(SAC, **PIXELS, rounds=1, num_gpus=1)
    list(stages(algorithm))
    learner = learner_of(algorithm)
    for tensor in (
        learner.policy.parameters,
        *learner.visual.to_target.parameters(),
        learner.dynamics._adam.parameters,
    ):
        assert tensor.is_cuda
