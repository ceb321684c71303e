"""`rllib report`, on logs with known figures."""

import csv
import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from scipy import stats

from rllib_evo.report import page
from rllib_evo.report.statistics import estimate, interquartile_mean, on_one_grid

HOSTILE = '=1+1 <img src=x onerror="alert(1)"> $\\nosuch$ </svg>'


def write_trial(folder, returns, *, log="progress.csv", more=None, **settings):
    columns = {
        "num_env_steps_sampled_lifetime": [100 * (index + 1) for index in range(len(returns))],
        "time_total_s": range(1, len(returns) + 1),
        "env_runners/episode_return_mean": returns,
        **(more or {}),
    }
    rows = list(zip(*columns.values(), strict=True))
    folder.mkdir(parents=True)
    (folder / "params.json").write_text(json.dumps({"env": "Toy"} | settings))
    with (folder / log).open("w", newline="") as file:
        if log == "progress.csv":
            csv.writer(file).writerows([columns, *rows])
        else:
            file.writelines(json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows)


def charts_of(folder):
    return {chart.title: chart for section in page.sections_of([str(folder)]) for chart in section.charts}


def test_the_interquartile_mean_and_its_interval_are_scipys():
    values = np.random.default_rng(0).exponential(size=(12, 2))
    np.testing.assert_allclose(interquartile_mean(values), stats.trim_mean(values, 0.25))
    trimmed = lambda x, axis: stats.trim_mean(x, 0.25, axis)  # noqa: E731
    expected = stats.bootstrap([values], trimmed, method="percentile", rng=0).confidence_interval
    np.testing.assert_allclose(estimate(values).interval, expected, rtol=0.1)
    assert interquartile_mean(np.array([0, 6, 60])) == pytest.approx((0 + 4 * 6 + 60) / 6)


def test_a_grid_covers_what_series_of_like_length_all_do_and_averages_dense_ones():
    dense, sparse = np.arange(5500.0), np.array([1000, 3000, 4000, 5000.0])
    grid, values = on_one_grid([dense, sparse], [dense % 2, np.array([1, np.nan, 4, 5])], 5)
    np.testing.assert_allclose(grid, [1000, 2000, 3000, 4000, 5000])
    np.testing.assert_allclose(values, [[0.5] * 5, [1, 2, 3, 4, 5]], atol=0.01)


def test_seeds_are_grouped_across_folders_and_too_few_get_no_interval(rllib, tmp_path):
    for seed, final in enumerate([10, 20, 30, 1000]):
        write_trial(tmp_path / f"runs/first{'-2' * (seed > 1)}/TD3_{seed}", [5000, final, np.nan], seed=seed, lr=0.1)
    write_trial(tmp_path / "runs/first/TD3_9", [1, 2], seed=0, lr=0.5, log="result.json")
    write_trial(tmp_path / "runs/other/TD3_0", [1, 3], env="Other")
    write_trial(tmp_path / "runs/other/TD3_1", [])
    with (tmp_path / "runs/first/TD3_0/progress.csv").open("a") as running:
        running.write("400,4,99")

    status, output, errors = rllib("report", "runs", "runs/first", "--out", "new/r.html", "--figures", "figures")
    assert status == 0, errors
    assert "TD3_1 has reported no return yet" in errors
    assert output.count("too few seeds") == (tmp_path / "new/r.html").read_text().count(">too few seeds<") == 2
    other, many, one = csv.DictReader((tmp_path / "figures/summary.csv").open())
    assert [(row["group"], row["trials"], row["iqm"], row["lr"]) for row in (many, one, other)] == [
        ("first lr=0.1", "4", "25.0", "0.1"),
        ("first lr=0.5", "1", "2.0", "0.5"),
        ("other", "1", "3.0", ""),
    ]
    assert float(many["low"]) < 25 < float(many["high"])
    assert {path.suffix for path in (tmp_path / "figures").glob("toy-return-against-steps.*")} == {
        ".png",
        ".svg",
        ".csv",
    }


def test_names_and_values_stay_text_and_the_page_loads_nothing(rllib, tmp_path):
    for index, note in enumerate([HOSTILE, "plain"]):
        write_trial(tmp_path / f"runs/_<b>&/@x_{index}", [-1, -2], env=HOSTILE, note=note, api_key=f"hunter{index}")
    assert rllib("report", "runs", "--title", HOSTILE, "--figures", "figures")[0] == 0
    tags, words, parser, text = [], [], HTMLParser(), (tmp_path / "report.html").read_text()
    parser.handle_starttag, parser.handle_data = lambda tag, attributes: tags.append(tag), words.append
    parser.feed(text)
    assert not {"img", "b", "script", "link"} & set(tags)
    assert words.count(HOSTILE) == 4  # two titles, the env and the setting
    assert words.count("_<b>& note=plain") == 4  # two tables and two legends
    assert "hunter" not in text
    assert not re.search(r'(src|href)="[^#]', text)
    cells = [cell for path in (tmp_path / "figures").glob("*.csv") for row in csv.reader(path.open()) for cell in row]
    assert f"'{HOSTILE}" in cells
    assert not [cell for cell in cells if cell.startswith(("=", "@"))]


def test_each_family_has_its_own_charts(tmp_path):
    families = {
        "search": {"search/gradient_fitness": [1, 2, 3, 4], "search/plain_fitness": [0, 0, 0, np.nan]},
        "social": {"env_runners/info_final/equality": [1, 1, 0.5, 0.5], "social/peace": [np.nan] * 4},
        "maml": {f"maml/held_out/step_{step}/episode_return_mean": [0, 0, 0, 10 * step] for step in range(3)},
        "transfer": {
            "transfer/round": [0, 0, 1, 1],
            "transfer/stage": ["policy", "policy", "collect", "policy"],
            "transfer/target_return": [1, 2, 2, 9],
            "transfer/source_return": [0] * 4,
        },
    }
    for name, columns in families.items():
        write_trial(tmp_path / name / "X_0", [0, 1, 2, 3], more=columns, family=name)
    charts = charts_of(tmp_path)
    assert list(charts)[2:] == [
        "Equality",
        "Transfer by stage",
        "Return by adaptation step",
        "Gradient against plain individuals",
    ]
    assert charts["Return by adaptation step"].lines[0].y.centre.tolist() == [0, 10, 20]
    assert charts["Transfer by stage"].ticks == ["0 policy", "1 policy"]
    assert charts["Transfer by stage"].lines[0].y.centre.tolist() == [2, 9]


def test_a_population_is_one_row_without_an_interval_and_shows_its_winners_schedule(tmp_path):
    for index in range(4):
        write_trial(tmp_path / f"pbt/TD3_{index}", [0, 1, index], lr=index, seed=index)
    schedule = [{"timesteps_total": steps, "values": {"lr": lr}} for steps, lr in ((0, 0.1), (200, 0.12))]
    (tmp_path / "pbt/pbt_schedule.json").write_text(json.dumps({"schedule": schedule}))
    ((group,),) = (section.groups for section in page.sections_of([str(tmp_path)]))
    assert (len(group.trials), page.summary(group)["no_interval"], group.settings["lr"]) == (
        4,
        "one population",
        "by PBT",
    )
    (line,) = charts_of(tmp_path)["PBT's schedule of lr"].lines
    assert (line.x.tolist(), line.y.centre.tolist()) == ([0, 200, 300], [0.1, 0.12, 0.12])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("report nowhere", "holds no trial's progress.csv"),
        ("report runs --out report.pdf", "should end in .html"),
        ("report runs --out s3://bucket/report.html", "not a URI"),
        ("report runs --figures tiny.yaml", "cannot write to tiny.yaml"),
        ("report runs", "progress.csv is damaged"),
        ("export runs --out policy.h5", "should end in .onnx or .pt2"),
    ],
)
def test_bad_input_is_refused_with_the_cause(rllib, tmp_path, arguments, message):
    write_trial(tmp_path / "runs/X_0", ["high"])
    status, _, errors = rllib(*arguments.split())
    assert status == 2
    assert message in errors


@pytest.mark.parametrize(("seeds", "reason"), [((0, 1, 2, 0), "repeated seeds"), ((None,) * 4, None)])
def test_a_repeated_seed_is_no_independent_trial(tmp_path, seeds, reason):
    for index, seed in enumerate(seeds):
        write_trial(tmp_path / f"run-{index}/TD3_0", [0, 5], seed=seed)
    ((group,),) = (section.groups for section in page.sections_of([str(tmp_path)]))
    assert page.summary(group)["no_interval"] == reason


@pytest.mark.parametrize(
    "abouts", [[{"scheduler": {"type": "pbt"}}] * 2, [{"restore": None}, {"restore": "earlier/checkpoint_000003"}]]
)
def test_other_populations_and_other_starting_checkpoints_are_other_groups(tmp_path, abouts):
    for day, about in enumerate(abouts):
        for index in range(2):
            write_trial(tmp_path / f"day-{day}/run/TD3_{index}", [0, 10 * day], seed=2 * day + index)
        (tmp_path / f"day-{day}/run/params.json").write_text(json.dumps(about))
    (section,) = page.sections_of([str(tmp_path)])
    assert [group.finals().tolist() for group in section.groups] == [[10, 10], [0, 0]]


def test_a3c_has_the_social_charts_too(tmp_path):
    write_trial(tmp_path / "A3C_0", [0, 1], more={"env_runners/info_final/equality": [0.5, 0.75]})
    assert charts_of(tmp_path)["Equality"].lines[0].y.centre[[0, -1]].tolist() == [0.5, 0.75]


def test_each_agents_return_and_cleaning_are_those_of_the_median_trial(tmp_path):
    for seed, final in enumerate([30, 10, 20]):
        more = {f"env_runners/agent_episode_returns_mean/{agent}": [0, final * at] for at, agent in enumerate("ab")}
        more |= {f"env_runners/info_final/waste_cleaned_by_{agent}": [0, seed + at] for at, agent in enumerate("ab")}
        write_trial(tmp_path / f"MOA_{seed}", [0, final], more=more, seed=seed)
    charts = charts_of(tmp_path)
    for title, expected in {
        "Each agent's return": {"a": 0, "b": 20},
        "Each agent's cleaning": {"a": 2, "b": 3},
    }.items():
        assert {line.label: line.y.centre[-1] for line in charts[title].lines} == expected


def test_a_return_that_the_first_result_lacked_is_read_from_the_json_log(tmp_path):
    write_trial(tmp_path / "PPO_0", [None, 7], log="result.json")
    (tmp_path / "PPO_0/progress.csv").write_text("num_env_steps_sampled_lifetime,time_total_s\n100,1\n200,2\n")
    assert charts_of(tmp_path)["Return against steps"].lines[0].y.centre.tolist() == [7]


def test_a_long_log_may_hold_values_of_several_lines(tmp_path):
    write_trial(tmp_path / "X_0", [3] * 3000, more={"matrix": [str(np.eye(16))] * 3000})
    assert charts_of(tmp_path)["Return against steps"].lines[0].x[-1] == 300_000


def test_the_labels_of_a_sweep_keep_the_values_that_differ(tmp_path):
    for index, (width, size) in enumerate([(400, 10), (400, 20), (64, 20)]):
        settings = {"model_config": {"fcnet_hiddens": [width, width]}, "population_size": size, "lr": 1 / width}
        write_trial(tmp_path / f"halfcheetah-aesrl/X_{index}", [-index], **settings)
    assert [line.label for line in charts_of(tmp_path)["Return against steps"].lines] == [
        "lr=0.0025 fcnet_hiddens=[400, 400] population_size=10",
        "lr=0.0025 fcnet_hiddens=[400, 400] population_size=20",
        "lr=0.015625 fcnet_hiddens=[64, 64] population_size=20",
    ]


@pytest.mark.parametrize(("lengths", "text"), [((20, 20, 2), "200 to 2,000"), ((20, 20, 19), "2,000")])
def test_the_table_shows_when_a_trial_is_far_behind(tmp_path, lengths, text):
    for seed, length in enumerate(lengths):
        write_trial(tmp_path / f"X_{seed}", range(length), seed=seed)
    (section,) = page.sections_of([str(tmp_path)])
    assert f'<td class="number">{text}</td>' in page.page([page.Section(section.env, section.groups, [], [])], "")


def test_a_page_that_cannot_be_written_is_named(rllib, tmp_path):
    write_trial(tmp_path / "X_0", [1])
    name = f"{'a' * 300}.html"
    assert rllib("report", "X_0", "--out", name) == (2, "", f"Error: Cannot write {name}: File name too long.\n")


def test_transfers_are_ranked_by_their_return_in_the_target(tmp_path):
    for name, source, target in (("no_transfer", 100, 1), ("grounded", 50, 40)):
        more = {"transfer/target_return": [0, target], "transfer/source_return": [0, source]}
        more |= {"transfer/round": [0, 0], "transfer/stage": ["policy"] * 2}
        write_trial(tmp_path / name / "IDAPT_0", [0, source], more=more, baseline=name, target_env="Other")
    (section,) = page.sections_of([str(tmp_path)])
    assert [(group.experiment, page.summary(group)["iqm"]) for group in section.groups] == [
        *(("grounded", 40), ("no_transfer", 1))
    ]


def test_a_curve_goes_on_after_a_seed_has_died_and_says_how_many_are_left(rllib, tmp_path):
    for seed, (level, length) in enumerate([(0, 3), (10, 10), (20, 10), (30, 10)]):
        write_trial(tmp_path / f"runs/TD3_{seed}", [level] * length, seed=seed)
    assert rllib("report", "runs", "--figures", "figures")[0] == 0
    rows = list(csv.DictReader((tmp_path / "figures/toy-return-against-steps.csv").open()))
    ends = [[float(row[key]) for key in ("env steps", "iqm", "trials")] for row in (rows[0], rows[-1])]
    np.testing.assert_allclose(ends, [[100, 15, 4], [1000, 20, 3]])
    assert ">3 left<" in (tmp_path / "report.html").read_text()
