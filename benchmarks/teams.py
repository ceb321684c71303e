"""Train a MERL file, its two halves and its baselines through the real command, and score their last checkpoints.

All get the file's stop rule. Each run is kept in `teams.jsonl`, and with no file the script only shows those.
"""

import argparse
import json
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import fmean, median
from typing import Any

import yaml
from measuring import machine, trained

from rllib_evo import MERLConfig
from rllib_evo.checkpoint import files as checkpoint
from rllib_evo.cli.terminal import number, print_table
from rllib_evo.envs.agent_spaces import by_agent
from rllib_evo.envs.multi_agent import AgentsEnv
from rllib_evo.policy.scoring import score
from rllib_evo.results.policies import announced_checkpoint, policy_in
from rllib_evo.runtime.environments import check_env

RESULTS = Path(__file__).with_suffix(".jsonl")
LEARNERS_ONLY = ["population_size=0", "num_learner_episodes=50"]
SETTINGS = {
    "MERL": [],
    "evolution": ["num_learner_episodes=0"],
    "learners": LEARNERS_ONLY,
    "summed": [*LEARNERS_ONLY, "env_config.reward=summed"],  # only the rovers have that reward
}
SHARED = ("env_config", "max_episode_steps", "num_env_runners", "gamma")
"""IPPO takes these from the file too."""
IPPO = {
    "share_parameters": True,
    "model_config": {"use_lstm": False, "vf_share_layers": False, "fcnet_hiddens": [64, 64]},
    "num_envs_per_env_runner": 40,
    "train_batch_size": 2000,
    "num_epochs": 8,
    "lr": 2e-3,
    "lambda": 0.9,
    "vf_loss_coeff": 0.5,
    "entropy_coeff": 0.01,
    "kl_coeff": 0,
}


class RandomTeam:
    """As much of a `Policy` as scoring needs."""

    normaliser = meta_learned = None
    team_reward = "default"

    def __init__(self, env: AgentsEnv, seed: int) -> None:
        self._spaces = by_agent(env.action_space)
        for index, space in enumerate(self._spaces.values()):
            space.seed(seed * len(self._spaces) + index)

    def reset(self, _: Any) -> None:
        """It remembers nothing."""

    forget = reset

    def act(self, seen: dict[str, Any], *, greedy: bool) -> dict[str, Any]:
        return {agent: self._spaces[agent].sample() for agent in seen}


def run(file: str, method: str, seed: int, episodes: int, flags: list[str]) -> dict[str, Any]:
    (experiment,) = yaml.safe_load(Path(file).read_text()).values()
    task = {"env": experiment["env"]} | {key: value for key, value in experiment["config"].items() if key in SHARED}
    env = check_env(MERLConfig.resolved(task)).factory()

    def team_reward(team: Any, *, greedy: bool = True) -> float:
        return fmean(score(env, team, each, greedy=greedy).total_reward for each in range(episodes))

    if method == "random":
        return {"team_reward": team_reward(RandomTeam(env, seed)), "steps": 0}
    flags = [*(word for each in SETTINGS.get(method, ()) for word in ("--set", each)), *flags]
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as ippo:
        yaml.safe_dump({"ippo": {"run": "SocialBaseline", "stop": experiment["stop"], "config": IPPO | task}}, ippo)
        with trained(ippo.name if method == "IPPO" else file, seed, flags) as (folder, _, _, results):
            policy = policy_in(announced_checkpoint(folder, [checkpoint.POLICY], latest=True).folder)
    policy.team_reward = policy.team_reward or "default"
    # IPPO gets the better of drawing its actions and taking the likeliest.
    best = max(team_reward(policy, greedy=greedy) for greedy in ({True, False} if method == "IPPO" else {True}))
    return {"team_reward": best, "steps": results[-1]["timesteps_total"]}


def show(runs: list[dict[str, Any]]) -> None:
    groups = defaultdict(list)
    for each in runs:
        groups[each["file"], " ".join([each["method"], *each.get("flags", ())])].append(each)
    rows = [
        [
            *key,
            ", ".join(f"{each['seed']}: {number(each['team_reward'])}" for each in own),
            number(median(each["team_reward"] for each in own)),
            f"{median(each['steps'] for each in own):,.0f}",
        ]
        for key, own in sorted(groups.items())
    ]
    print_table(["file", "", "team reward by seed", "median", "frames"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `rllib train`.")
    parser.add_argument("--file")
    parser.add_argument("--methods", nargs="+", choices=[*SETTINGS, "IPPO", "random"], default=["MERL"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--episodes", type=int, default=200)
    arguments, flags = parser.parse_known_args()
    for method in arguments.methods if arguments.file else ():
        for seed in arguments.seeds:
            about = {"machine": machine(), "file": arguments.file, "method": method, "flags": flags, "seed": seed}
            result = about | run(arguments.file, method, seed, arguments.episodes, flags)
            with RESULTS.open("a") as file:
                file.write(json.dumps(result) + "\n")
    show([*map(json.loads, RESULTS.read_text().splitlines())])


if __name__ == "__main__":
    main()
