"""The update rules against recorded outputs of the AES-RL and CEM-RL authors' programs."""

import json

import numpy as np
import pytest

from rllib_evo.search.aes import AES, AESState
from rllib_evo.search.cem import ACEM, CEM, ACEMState, CEMState
from rllib_evo.search.one_plus_one import OnePlusOne, OnePlusOneState


def replay_aesrl(start, params, steps):
    parameter = "return_baseline" if params["mean_rule"] == "baseline-absolute" else "return_scale"
    rule = AES(
        params["mean_rule"],
        params["variance_rule"],
        params["variance_floor"],
        negative_step_ratio=params.get("negative_ratio", 0),
        variance_window=params.get("fixed_n", 1),
        **{parameter: params["mean_param"]},
    )
    state = AESState(*start)
    for step in steps:
        p = rule.step_size(state, step["fitness"], step["mean_fitness"])
        state = rule.tell(state, np.array(step["individual"]), step["fitness"], step["mean_fitness"])
        yield vars(state) | {"p": p}


def replay_one_plus_one(start, params, steps):
    rule = OnePlusOne(params["target_rate"], params["factor"], params["variance_floor"], params["window"])
    state = OnePlusOneState(*start)
    for step in steps:
        state = rule.tell(state, np.array(step["individual"]), step["fitness"], step["mean_fitness"])
        yield vars(state) | {"p": float(state.recent_successes[-1])}


def replay_acem(start, params, steps):
    rule = ACEM(params["population_size"], params["noise_limit"], params["noise_decay"])
    state = ACEMState(*start, params["noise_init"])
    for step in steps:
        state = rule.tell(state, np.array(step["individual"]), step["fitness"])
        yield vars(state)


def replay_cem(start, params, steps):
    rule = CEM(params["population_size"], params["noise_limit"], params["noise_decay"])
    state = CEMState(*start, params["noise_init"])
    for step in steps:
        state = rule.tell(state, np.array(step["individuals"]), np.array(step["fitnesses"]))
        yield vars(state)


REPLAYS = {"aesrl": replay_aesrl, "one_plus_one": replay_one_plus_one, "acem": replay_acem, "cem": replay_cem}


@pytest.mark.reference
def test_every_recorded_case_matches(reference):
    recorded = json.loads((reference / "search_updates.json").read_text())
    assert recorded["cases"]
    for case in recorded["cases"]:
        mean = np.array(case["initial_mean"], np.float64)
        start = mean, np.full_like(mean, case["params"]["variance_init"])
        results = REPLAYS[case["rule"]](start, case["params"], case["steps"])
        for index, (step, result) in enumerate(zip(case["steps"], results, strict=True)):
            for key in ["mean", "variance", *(["p"] if "p" in step else [])]:
                np.testing.assert_allclose(
                    result[key], step[key], recorded["rtol"], recorded["atol"], err_msg=f"{case['name']} {index} {key}"
                )
