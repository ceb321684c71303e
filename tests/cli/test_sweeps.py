"""One metric from training to export, the winner of a sweep, and Optuna."""

import csv
import json
import re

import pytest
import yaml
from support import QUICK, results_in

import rllib_evo
from rllib_evo.checkpoint.files import MANIFEST
from rllib_evo.checkpoint.folders import Folder
from rllib_evo.experiment.storing import journal
from rllib_evo.results.runs import choices_by_env
from rllib_evo.runtime.goal import Goal

STEERING = QUICK | {"env": "toy_envs.Steering", "num_ranking_episodes": 0, "population_size": 4, "weight_noise": 0.5}
STEERING |= {"num_cpus_for_main_process": 6}  # all that the tests' Ray has, so that one process serves every trial
SWEEP = {"run": "ARS", "metric": "goal.distance", "mode": "min", "stop": {"training_iteration": 2}, "config": STEERING}


def write(tmp_path, config=(), **changes):
    experiment = SWEEP | changes | {"storage_path": "out", "config": STEERING | dict(config)}
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump({"sweep": experiment}))


@pytest.mark.parametrize(
    ("metric", "key"),
    [
        ("gap", "env_runners/info_final/gap"),
        *((name, "env_runners/info_final/goal/distance") for name in ("goal/distance", "goal.distance")),
        ("info.goal.distance", "env_runners/info_final/goal/distance"),
        ("info_mean/gap", "env_runners/info_mean/gap"),
        ("evaluation/gap", "evaluation/env_runners/info_final/gap"),
        *((name, "env_runners/episode_return_mean") for name in ("return", "episode_reward_mean", None)),
        ("evaluation/return", "evaluation/env_runners/episode_return_mean"),
        ("mine", "mine"),
    ],
)
def test_a_metric_stands_for_its_result_key(metric, key):
    keys = ["mine", "env_runners/info_mean/gap", "env_runners/info_final/goal/distance"]
    keys += [f"{section}env_runners/info_final/gap" for section in ("", "evaluation/")]
    assert Goal(metric).among(keys).key == key


def test_another_metric_does_not_inherit_the_mode_and_the_same_one_does():
    goal = Goal("gap", "min")
    assert goal.changed("return", None) == Goal()
    assert goal.changed("env_runners/info_final/gap", None).mode == "min"
    assert goal.changed(None, "max") == Goal("gap", "max")


def test_a_sweep_ends_with_its_winner_and_the_other_commands_agree(rllib, tmp_path, ray_address):
    write(tmp_path, {"lr": {"grid_search": [0.3, 0.001, 0.03, 0.1]}, "evaluation_interval": 2}, num_samples=3)
    status, output, errors = rllib("train", "-f", "sweep.yaml")
    assert status == 0, errors
    assert re.search(r"goal/distance .* return .* evaluation .* trial 3 of 12 .* left in all", output)
    ranking = re.findall(r"Steering +sweep lr=(\S+) +3 +\S+ +\S+ to ", output)
    assert ranking[0] == "0.001"  # training raises the distance, so the least of it is best
    assert "The best settings are those of sweep lr=0.001." in output
    trials = [path for path in (tmp_path / "out/sweep").iterdir() if path.is_dir()]
    assert len({results_in(trial)[0]["pid"] for trial in trials}) < len(trials)

    for command in re.findall(r"with: rllib (.*)", output):
        status, said, errors = rllib(*command.split())
        assert status == 0, errors
        if command.startswith("report"):
            assert re.findall(r"sweep lr=(\S+)", said) == ranking
        else:
            assert re.search(r"Using \S*lr=0.001\S*: the checkpoint with the lowest goal/distance", errors)
    assert "Final return in evaluation" in (tmp_path / "report.html").read_text()

    (score,) = json.loads(rllib("evaluate", "out/sweep", "--json", "--no-save")[1])
    assert score["metric"]["mean"] == pytest.approx(1 + score["return_mean"] / 5)
    by_return = re.findall(r"sweep lr=(\S+)", rllib("report", "out/sweep", "--metric", "return")[1])
    assert by_return == ranking[::-1]
    assert f"lr={by_return[0]}" in rllib("export", "out/sweep", "--out", "p.pt2", "--metric", "return")[2]
    for command in ("report", "evaluate"):
        status, _, errors = rllib(command, "out/sweep", "--metric", "goal/distanse")
        assert (status, "Did you mean `goal/distance`?" in errors) == (2, True)

    with (trials[0] / "progress.csv").open() as file:
        first, second = (row["evaluation/env_runners/info_final/goal/distance"] for row in csv.DictReader(file))
    assert first == "nan"
    assert float(second) == results_in(trials[0])[1]["evaluation"]["env_runners"]["info_final"]["goal/distance"]
    assert ["config" in row for row in results_in(trials[0])] == [True, False]


def test_a_lucky_seed_does_not_choose_the_settings(build, tmp_path, capsys):
    algorithm = build("ARS")
    algorithm.train()
    for lr, returns in ((0.1, [5, 6, 7]), (0.2, [0, 1, 9])):
        for seed, value in enumerate(returns):
            algorithm._result = result = {
                "env_runners/episode_return_mean": value,
                "timesteps_total": 1,
                "time_total_s": 1,
            }
            algorithm.save((trial := tmp_path / f"ARS_{lr}_{seed}") / "checkpoint_000000")
            (trial / "result.json").write_text(json.dumps(result) + "\n")
            (trial / "params.json").write_text(json.dumps({"lr": lr, "seed": seed}))
    rllib_evo.load_policy(tmp_path)
    assert "ARS_0.1_2/" in capsys.readouterr().err
    rllib_evo.load_policy(tmp_path, mode="min")
    assert "ARS_0.2_0/" in capsys.readouterr().err


def test_an_oracle_and_a_transfer_that_is_not_yet_scored_make_no_second_env(build, tmp_path):
    for baseline, target_return in (("no_transfer", 1), ("oracle", 2), ("wide_randomisation", None)):
        algorithm = build("IDAPT/SAC", baseline=baseline)
        algorithm.train()
        algorithm.save((trial := tmp_path / f"IDAPT_{baseline}") / "checkpoint_000000")
        result = {"env_runners/episode_return_mean": 0, "timesteps_total": 1, "time_total_s": 1}
        (trial / "result.json").write_text(json.dumps(result | {"transfer/target_return": target_return}) + "\n")
        (trial / "params.json").write_text(json.dumps({"env": "A", "target_env": "B", "baseline": baseline}))
    assert list(choices_by_env(tmp_path)) == [""]
    (tmp_path / "IDAPT_oracle/params.json").write_text(json.dumps({"env": "A", "target_env": "C"}))
    assert list(choices_by_env(tmp_path)) == ["A to B", "A to C"]


def test_a_setting_that_fails_cannot_win_and_envs_are_ranked_apart(rllib, tmp_path, ray_address):
    config = {"lr": {"grid_search": [0.001, 0.3]}, "env": {"grid_search": ["toy_envs.Steering", "toy_envs.Shy"]}}
    config |= {"callbacks": "toy_faults.FailsWhenSlow"}
    write(tmp_path, config, metric="return", max_failures=0)
    status, output, _ = rllib("train", "-f", "sweep.yaml")
    assert (status, output.count("1 (1 failed)")) == (1, 2)
    assert re.findall(r"best settings on toy_envs.(\w+) are those of sweep (\S+)\.", output) == [
        ("Shy", "lr=0.3"),
        ("Steering", "lr=0.3"),
    ]
    winners = re.findall(r"Score the best on toy_envs.(\w+) with: rllib evaluate (\S+)", output)
    assert [env for env, _ in winners] == ["Shy", "Steering"]
    assert re.findall(r"--out (\S+)", output) == ["policy-1.pt2", "policy-2.pt2"]
    for manifest in (tmp_path / "out").rglob(MANIFEST):  # as release 0.1.0 wrote them
        manifest.write_text(json.dumps({k: v for k, v in json.loads(manifest.read_text()).items() if k != "envs"}))
    status, _, refusal = rllib("export", "out/sweep", "--out", "p.pt2")
    assert status != 0
    assert not (tmp_path / "p.pt2").exists()
    for env, trial in winners:
        assert f"toy_envs.{env}: {trial.rpartition('/')[2]}" in refusal
        assert "lr=0.3" in rllib("export", trial, "--out", "p.pt2")[2]
    rllib("report", "out/sweep")
    assert "It ended in an error" in (tmp_path / "report.html").read_text()


def test_evaluations_scores_last_until_the_next_and_a_checkpoint_knows_its_runs_metric(rllib, tmp_path, ray_address):
    write(tmp_path, {"evaluation_interval": 3}, metric="evaluation/goal/distance", stop={"training_iteration": 6})
    assert rllib("train", "-f", "sweep.yaml")[0] == 0
    with (tmp_path / "out/sweep/0/progress.csv").open() as file:
        rows = list(csv.DictReader(file))
    for key in ("evaluation/goal/distance", "evaluation/env_runners/episode_return_mean"):
        scores = [row[key] for row in rows]
        assert scores[1] == "nan" != scores[2] == scores[3] == scores[4] != scores[5]

    checkpoint = "out/sweep/0/checkpoint_000000"
    assert "distance" in rllib("evaluate", checkpoint, "--no-save")[1]
    assert rllib("evaluate", checkpoint, "--metric", "nonsense")[0] == 2


def test_episodes_that_mention_no_success_count_as_failures(rllib, tmp_path, ray_address):
    config = {"env": "toy_envs.Shy", "env_config": {"successes": {"grid_search": [0, 30]}}}
    write(tmp_path, config, metric="is_success", mode="max", stop={"training_iteration": 4})
    status, output, _ = rllib("train", "-f", "sweep.yaml")
    assert (status, re.findall(r"successes=\d+ +1 +(\S+)", output)) == (0, ["0", "0"])
    (trial,) = (tmp_path / "out/sweep").glob("*=30")
    rates = [result["is_success"] for result in results_in(trial)]
    assert (rates[0], rates[-1]) == (1, 0)
    assert "from iteration 1." in rllib("export", str(trial), "--out", "p.pt2")[2]


@pytest.mark.slow
def test_pbt_follows_the_experiments_metric(rllib, tmp_path, ray_address):
    scheduler = {"type": "pbt", "perturbation_interval": 1, "hyperparam_mutations": {"weight_noise": [0.4, 0.5]}}
    write(tmp_path, {"lr": {"grid_search": [0.001, 0.3]}}, scheduler=scheduler, stop={"training_iteration": 1})
    assert rllib("train", "-f", "sweep.yaml")[0] == 0
    winner = json.loads((tmp_path / "out/sweep/pbt_schedule.json").read_text())
    assert (winner["metric"], winner["trial"]) == ("goal.distance", "0_lr=0.001")


def test_a_misspelt_metric_stops_the_run_at_its_first_result(rllib, tmp_path, ray_address):
    write(tmp_path, metric="goal/distanse", stop={"training_iteration": 1000})
    status, _, errors = rllib("train", "-f", "sweep.yaml")
    assert status == 1
    assert "Did you mean `goal/distance`?" in errors


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"mode": "lowest"}, "`mode` cannot be 'lowest'"),
        ({"metric": "evaluation/gap"}, "needs `evaluation_interval`"),
        ({"metric": "search/plain_fitnes"}, "Did you mean `search/plain_fitness`"),
        ({"search_alg": "hyperopt"}, "it should be 'optuna'"),
        ({"search_alg": "optuna"}, "nothing to search"),
        ({"search_alg": "optuna", "config": {"lr": {"grid_search": [0.1, 0.2]}}}, "cannot search `lr`"),
        ({"search_alg": "optuna", "scheduler": "pbt"}, "cannot go with pbt"),
    ],
)
def test_a_dry_run_refuses(rllib, tmp_path, changes, message):
    write(tmp_path, **changes)
    status, _, errors = rllib("train", "-f", "sweep.yaml", "--dry-run")
    assert (status, message in errors) == (2, True), errors


@pytest.mark.slow
def test_optuna_learns_from_the_trials_that_have_ended_and_resumes(rllib, tmp_path, ray_address):
    config = {"lr": {"loguniform": [0.001, 1]}, "seed": {"grid_search": [0, 1]}}
    config |= {"model_config": {"fcnet_hiddens": {"choice": [[4], [8]]}}}
    search = {"type": "optuna", "n_startup_trials": 2}
    write(tmp_path, config, search_alg=search, num_samples=4, stop={"training_iteration": 1})
    assert rllib("train", "-f", "sweep.yaml")[0] == 0
    folder = Folder.at(tmp_path / "out/sweep")
    assert json.loads(folder.read("params.json"))["config"]["lr"] == config["lr"]
    first = journal.read_suggestions(folder)
    assert [each.own["lr"] for each in first[::2]] == [each.own["lr"] for each in first[1::2]]
    assert len({each.own["lr"] for each in first}) == 4

    # As if it had been killed before the last suggestion.
    journal.write_suggestions(folder, first[:6])
    for trial in first[6:]:
        folder.filesystem.delete_dir((folder / trial.label).path)
    kept = (tmp_path / "out/sweep" / first[0].label / "result.json").read_text()
    status, output, errors = rllib("train", "--resume", "out/sweep")
    assert (status, output.count("has finished")) == (0, 6), errors
    assert journal.read_suggestions(folder)[:6] == first[:6]
    assert all((folder / each.label).has(journal.FINISHED) for each in journal.read_suggestions(folder)[6:8])
    assert (tmp_path / "out/sweep" / first[0].label / "result.json").read_text() == kept


def test_an_envs_option_that_optuna_leaves_alone_draws_a_notice(rllib, tmp_path):
    write(tmp_path, {"lr": {"uniform": [0, 1]}, "env_config": {"far": {"uniform": [0, 1]}}}, search_alg="optuna")
    assert "does not search `env_config.far`" in rllib("train", "-f", "sweep.yaml", "--dry-run")[2]


def test_optunas_suggestions_gather_where_the_scores_are_high():
    from rllib_evo.experiment.reading import spec, trials
    from rllib_evo.experiment.searching import Search

    given = SWEEP | {"search_alg": "optuna", "num_samples": 25, "config": STEERING | {"lr": {"uniform": [0, 1]}}}
    ended, experiment = [], spec.from_dict("sweep", given)
    for planned in trials.plan(experiment):
        (trial,) = Search(experiment).suggest([planned], ended)
        ended.append((trial, -abs(trial.own["lr"] - 0.9)))
    assert sum(score for _, score in ended[-10:]) / 10 > -0.2  # random draws average -0.41
