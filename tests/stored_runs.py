"""Tiny runs as a release stored them, in `data/format-N.tar.xz`.

Running this file stores the runs that the current format lacks: all of a new format, or else, such as for a new
algorithm, the missing ones in a further archive. An archive is never written again.
"""

import contextlib
import pickle
import tarfile
import tempfile
from dataclasses import replace
from pathlib import Path

from support import TINY, TINY_IDAPT, tiny_config, weights
from toy_pairs import PIXELS

import rllib_evo
from rllib_evo.checkpoint import files as checkpoint
from rllib_evo.checkpoint.folders import Folder
from rllib_evo.envs.agent_spaces import LONE_AGENT
from rllib_evo.envs.multi_agent import as_agents
from rllib_evo.experiment.execution.connection import quiet_ray
from rllib_evo.experiment.storing import journal
from rllib_evo.results.runs import find_checkpoint

DATA = Path(__file__).parent / "data"
STEPS_RECORDED = 8
_WORLD = {"env": "harvest_env", "env_config": {"view_radius": 2, "episode_length": 12}}
CHECKPOINTS = {
    **{name: (name, {}) for name in ("AES-RL", "ERL", "(1+1)-ES", "ACEM-RL", "TD3", "ES", "ARS", "MAML")},
    "CEM-RL": ("CEM-RL/paper", {"importance_mixing": True}),
    "P-CEM-RL": ("P-CEM-RL", {"parallel_critic": True}),
    "SocialBaseline": ("SocialBaseline/IMPALA", _WORLD),
    "MOA": ("MOA/A3C", _WORLD),
    "SCM": ("SCM/PPO", _WORLD),
    "A3C": ("A3C", {"env": "Pendulum-v1", "max_episode_steps": 12}),
    "BaselineSAC": ("BaselineSAC", {}),
    "BaselinePPO": (
        "BaselinePPO",
        {
            "env": "rover_env",
            "env_config": {"num_agents": 2, "coupling": 1, "episode_length": 3},
            "central_critic": True,
        },
    ),
    "MERL": ("MERL", {"env": "rover_env", "env_config": {"num_agents": 2, "coupling": 1, "episode_length": 3}}),
    "IDAPT-states": ("IDAPT/PPO", {"initial_steps": 30, "steps_per_round": TINY_IDAPT["initial_steps"]}),
    "IDAPT-tuned": ("IDAPT/tuned", {"source_env": "InvertedPendulumSource", "target_env": "InvertedPendulumHard"}),
    "IDAPT-pixels": ("IDAPT/SAC", PIXELS),
}
"""On the library's own envs, so that they need nothing from the tests."""
EXPERIMENTS = {
    "population": {
        "run": "TD3",
        "config": TINY,
        "num_samples": 2,
        "scheduler": {"type": "pbt", "perturbation_interval": 1},
    },
    "stock": {
        "run": "PPO",
        "env": "Pendulum-v1",
        "config": {"seed": 0, "num_env_runners": 0, "train_batch_size": 200, "model": {"fcnet_hiddens": [8]}},
    },
}
RUNS = [*(f"checkpoints/{name}" for name in CHECKPOINTS), *(f"experiments/{name}" for name in EXPERIMENTS)]
PLAIN_TUNE = {"tune/TD3": "TD3_0/checkpoint_000000", "tune/MOA": "MOA_0/checkpoint_000000"}
"""In format 1 alone, as is `experiments/credential`: `tune.run` made them, so they hold the actor's class by value."""
_NEVER_READ = ("cmd.sh", "git.txt", "packages.txt", "events.out", "experiment_state", "basic-variant", "params.pkl")
"""They describe the machine."""


def archives(number):
    return sorted(DATA.glob(f"format-{number}.*"))


def facts_in(path):
    with tarfile.open(path) as archive:
        return pickle.load(archive.extractfile("facts.pkl"))


def missing_runs():
    stored = {name for path in archives(checkpoint.FORMAT) for name in facts_in(path)}
    return [name for name in RUNS if name not in stored]


def play(run):
    """Return some steps' observations and the policy's likeliest actions."""
    policy, steps = rllib_evo.load_policy(run), []
    with as_agents(checkpoint.load(find_checkpoint(run, latest=True).folder, checkpoint.ENV)()) as env:
        observations = env.reset(0)
        while env.agents and len(steps) < STEPS_RECORDED:
            seen = observations.get(LONE_AGENT, observations)
            steps.append((seen, action := policy.act(seen, greedy=True)))
            observations = env.step({LONE_AGENT: action} if LONE_AGENT in observations else action).observations
    return steps


def write_checkpoint(folder, case, settings):
    algorithm = tiny_config(case, **settings).build_algo()
    result = algorithm.train()
    while result["training_iteration"] < 2 or result.get("transfer", {}).get("stage", "dynamics") != "dynamics":
        result = algorithm.train()
    algorithm.save(folder)
    rows = sum(map(len, algorithm.get_state("replay")["replay"]))
    facts = {key: result[key] for key in ("training_iteration", "timesteps_total")}
    return facts | {"weights": weights(algorithm), "replay_rows": rows, "steps": play(folder)}


def write_experiment(name, experiment):
    rllib_evo.run({name: experiment}, stop={"training_iteration": 2}, storage_path="experiments")
    folder = Folder.at(f"experiments/{name}")
    stored, trials = journal.read_experiment(folder)
    journal.write_experiment(folder, replace(stored, module_folders=()), trials)
    return {"trials": len(trials), "steps": play(folder.path)}


def write_run(run):
    kind, _, name = run.partition("/")
    if kind == "checkpoints":
        return write_checkpoint(run, *CHECKPOINTS[name])
    return write_experiment(name, EXPERIMENTS[name])


def write():
    if not (missing := missing_runs()):
        raise SystemExit(f"Format {checkpoint.FORMAT} has every run already.")
    earlier = len(archives(checkpoint.FORMAT))
    destination = DATA / f"format-{checkpoint.FORMAT}{f'.{earlier}' if earlier else ''}.tar.xz"
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), quiet_ray():
        Path("facts.pkl").write_bytes(pickle.dumps({run: write_run(run) for run in missing}))
        with tarfile.open(destination, "x:xz") as archive:
            for path in sorted(Path().rglob("*")):
                if path.is_file() and not path.name.startswith(_NEVER_READ):
                    archive.add(path)


if __name__ == "__main__":
    write()
