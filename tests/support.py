"""Helpers that several test files share."""

import csv
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from ray import tune
from ray.rllib.callbacks.callbacks import RLlibCallback

import rllib_evo
from rllib_evo.checkpoint.format_1 import defaults_of
from rllib_evo.experiment.reading import files
from rllib_evo.registry import ALGORITHMS
from rllib_evo.updates.adam import Adam

_ADAM_STEP = Adam.step

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]

TINY = {
    "env": "Pendulum-v1",
    "seed": 0,
    "max_episode_steps": 20,
    "model_config": {"fcnet_hiddens": [8]},
    "train_batch_size": 16,
    "critic_update_ratio": 1,
    "normalize_observations": True,
    "n_step": 3,
    "num_steps_sampled_before_learning_starts": 60,
    "min_sample_timesteps_per_iteration": 240,
}

TINY_MIRRORED = {
    "env": "Pendulum-v1",
    "seed": 0,
    "max_episode_steps": 20,
    "model_config": {"fcnet_hiddens": [8]},
    "population_size": 4,
    "min_sample_timesteps_per_iteration": 240,
}
TINY_SOCIAL = {
    "env": "toy_teams.Meeting",
    "seed": 0,
    "model_config": {"fcnet_hiddens": [8], "lstm_cell_size": 8, "max_seq_len": 4},
    "num_envs_per_env_runner": 2,
    "rollout_fragment_length": 9,
    "min_sample_timesteps_per_iteration": 30,
    "lr": 0.01,
}
TINY_PPO = TINY_SOCIAL | {
    "model_config": {"fcnet_hiddens": [8], "max_seq_len": 4},
    "train_batch_size": 18,
    "num_epochs": 2,
}
TINY_MAML = {
    "env": "PointEnv",
    "seed": 0,
    "max_episode_steps": 10,
    "model_config": {"fcnet_hiddens": [8]},
    "num_tasks": 6,
    "meta_batch_size": 2,
    "episodes_per_task": 3,
    "maml_optimizer_steps": 2,
    "num_report_episodes": 5,
    "min_sample_timesteps_per_iteration": 100,
}
TINY_MERL = {
    "env": "toy_teams.Pulling",
    "seed": 0,
    "model_config": {"fcnet_hiddens": [8]},
    "population_size": 4,
    "episodes_per_team": 2,
    "num_learner_episodes": 2,
    "generations_per_iteration": 3,
    "train_batch_size": 4,
    "critic_update_ratio": 0.1,
    "lr": 0.01,
}
TINY_IDAPT = {
    "source_env": "PointReach",
    "target_env": "PointReachRotated",
    "seed": 0,
    "model_config": {"fcnet_hiddens": [8]},
    "rounds": 2,
    "initial_steps": 140,
    "steps_per_round": 60,
    "target_steps_per_round": 60,
    "dynamics": {"iterations": 2, "train_batch_size": 40, "minibatch_size": 16, "discriminator_batches": 2},
    "num_target_episodes": 2,
    "min_sample_timesteps_per_iteration": 60,
    "train_batch_size": 16,
    "lr": 0.01,
}
QUICK = {"env": "toy_envs.Toy", "seed": 0, "min_sample_timesteps_per_iteration": 80, "normalize_observations": False}
PPO = {"num_env_runners": 0, "seed": 0, "train_batch_size": 64, "minibatch_size": 32, "num_epochs": 1}
TINY_BY_FAMILY = {
    **{"search": TINY, "social": TINY_SOCIAL, "a3c": TINY_SOCIAL, "ppo": TINY_PPO},
    **{"maml": TINY_MAML, "merl": TINY_MERL, "transfer": TINY_IDAPT},
}
TINY_BY_RULE = {
    "PPO": {"num_epochs": 2},
    "SAC": {"num_steps_sampled_before_learning_starts": 25, "alpha_lr": None, "critic_update_ratio": 0.5},
    "tuned": {
        **{"rl_algorithm": "SAC", "num_steps_sampled_before_learning_starts": 25},
        "dynamics": {"method": "auto", "iterations": 1, "train_batch_size": 2000, "discriminator_batches": None},
    },
}
MIRRORED = ["ES", "ARS"]
HYBRIDS = ["AES-RL", "CEM-RL", "ERL"]
PAPER_LOOPS = ["AES-RL/paper", "CEM-RL/paper"]
"""Without the persistent learner."""
POLICY_SEARCH = [name for name, each in ALGORITHMS.items() if each.result_prefix == "search" and name not in MIRRORED]
POLICY_SEARCH += PAPER_LOOPS
SOCIAL_PAIRS = [f"{name}/{rule}" for name in ("SocialBaseline", "MOA", "SCM") for rule in ("PPO", "A3C", "IMPALA")]
_PAIRS = [*SOCIAL_PAIRS, "IDAPT/SAC", "IDAPT/PPO", "IDAPT/tuned"]
CASES = [*(name for name in ALGORITHMS if f"{name}/PPO" not in _PAIRS), *_PAIRS, *PAPER_LOOPS]
"""Every registered name, with each `rl_algorithm` or loop that it offers."""


def algorithm_of(case):
    return ALGORITHMS[case.partition("/")[0]]


def tiny_config(case, **settings):
    tiny, rule = TINY_BY_FAMILY[algorithm_of(case).result_prefix], case.partition("/")[2]
    tiny = TINY_MIRRORED if case in MIRRORED else tiny
    chosen = {"rl_algorithm": rule, **TINY_BY_RULE.get(rule, {})} if rule else {}
    chosen = defaults_of(case.partition("/")[0]) if rule == "paper" else chosen
    chosen |= {"num_pairs": 2} if case == "AES-RL" else {}
    chosen |= {"gradient_share": 0.6, "num_contest_episodes": 1} if case in HYBRIDS else {}
    chosen |= {"train_batch_size": 30, "minibatch_size": 16} if case == "IDAPT/PPO" else {}
    return algorithm_of(case).get_default_config().update_from_dict(tiny | chosen).update_from_dict(settings)


def shipped(name):
    (experiment,) = files.from_file(Path(__file__).parents[1] / "experiments" / f"{name}.yaml")
    return experiment.config


def turning(tmp_path):
    env = {"env": "toy_faults.Turning", "env_config": {"turned": str(tmp_path / "turned")}}
    return QUICK | env | {"callbacks": "toy_faults.Turn", "lr": 0.3, "weight_noise": 2, "population_size": 16}


def action_of(run, **options):
    return rllib_evo.load_policy(run, **options).act([0.5, -0.5]).item()


def weights(algorithm):
    return np.concatenate([array.ravel() for module in algorithm.get_weights().values() for array in module.values()])


def learner_of(algorithm):
    """The local Learner itself."""
    return algorithm.learner.call(lambda learner: learner)


def own_state(algorithm):
    """All that steers training, without RLlib's timers."""
    state = algorithm.get_state()
    learner = state["learner_group"]["learner"]
    return [state["rllib_evo"], state["replay"], learner["rllib_evo"], learner["rl_module"]]


def replay_rows(algorithm):
    return np.concatenate(algorithm.get_state("replay")["replay"])


def run_python(*arguments, cwd=None, timeout=400, **variables):
    """Run a new interpreter. A single argument is a program's text."""
    if len(arguments) == 1:
        arguments = ("-c", textwrap.dedent(arguments[0]))
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True, timeout=timeout)


class Witness(RLlibCallback):
    """Adds to each result the learning rates that Adam was called with, and the weights before and after."""

    def on_algorithm_init(self, *, algorithm, **details):
        self.rates, self.weights = set(), None

        def step(adam, lr):
            self.rates.add(lr)
            _ADAM_STEP(adam, lr)

        Adam.step = step

    def on_checkpoint_loaded(self, *, algorithm, **details):
        self.weights = float(weights(algorithm).sum())

    def on_train_result(self, *, algorithm, result, **details):
        before, self.weights = self.weights, float(weights(algorithm).sum())
        result["witness"] = {"rates": sorted(self.rates), "before": before, "after": self.weights}
        self.rates.clear()


def results_in(trial_folder):
    return [json.loads(line) for line in Path(trial_folder, "result.json").read_text().splitlines()]


def iterations_in(trial_folder):
    """In each of the two logs."""
    with Path(trial_folder, "progress.csv").open() as file:
        logs = results_in(trial_folder), list(csv.DictReader(file))
    return [[int(row["training_iteration"]) for row in log] for log in logs]


def files_holding(text, folder):
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    assert files
    forms = text.encode(), text.encode().hex().encode()  # Tune's state holds pickles in hexadecimal
    return [path for path in files if any(form in path.read_bytes() for form in forms)]


class ReplaySize(RLlibCallback):
    def on_train_result(self, *, algorithm, result, **details):
        result["replay_size"] = algorithm.local_replay_buffer.get_num_timesteps()


class Notebook(tune.logger.LoggerCallback):
    def __init__(self, path):
        self.path = path

    def log_trial_result(self, iteration, trial, result):
        with Path(self.path).open("a") as file:
            print(result["training_iteration"], file=file)
