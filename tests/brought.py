"""What a user may bring. Run this to write the table in `docs/your-env.md`, by asking each algorithm's checks."""

import re
import warnings
from pathlib import Path

from support import algorithm_of, tiny_config
from toy_pairs import PIXELS

from rllib_evo.runtime.environments import check_training_and_evaluation_envs
from rllib_evo.settings import ConfigError

PAGE = Path(__file__).parents[1] / "docs" / "your-env.md"
COLUMNS = {
    "AES-RL, CEM-RL, ERL": ["AES-RL", "CEM-RL", "ERL", "AES-RL/paper", "CEM-RL/paper"],
    "P-CEM-RL, ACEM-RL, (1+1)-ES": ["P-CEM-RL", "ACEM-RL", "(1+1)-ES"],
    "TD3, BaselineSAC": ["TD3", "BaselineSAC"],
    "ES, ARS": ["ES", "ARS"],
    "SocialBaseline, A3C, BaselinePPO": ["SocialBaseline/PPO", "BaselinePPO", "A3C", "SocialBaseline/IMPALA"],
    "MOA, SCM": ["MOA/PPO", "SCM/IMPALA"],
    "MAML": ["MAML"],
    "MERL": ["MERL"],
    "IDAPT": ["IDAPT/SAC", "IDAPT/PPO", "IDAPT/tuned"],
}
ENCODER = {"custom_model": "toy_spaces.Encoder", "custom_model_config": {"width": 5}}
MODES = ("NextStep", "SameStep", "Disabled")
ROWS = {
    "A bounded `Box` of floats": {"actions": "box"},
    "An unbounded `Box`": {"actions": "unbounded"},
    "A `Box` of integers": {"actions": "integers"},
    "`Discrete`": {"actions": "discrete"},
    "`MultiDiscrete`": {"actions": "multi-discrete"},
    "`MultiBinary`": {"actions": "multi-binary"},
    "A `Dict` or `Tuple` of actions": {"actions": "nested"},
    "A mask in the observation": {"actions": "discrete", "mask": "observation"},
    "A mask in `info`": {"actions": "discrete", "mask": "info"},
    "An image": {"sees": "image"},
    "An image beside vectors": {"sees": "both"},
    "Images with `frame_stack`": {"sees": "image", "model": {"frame_stack": 2}},
    "`use_lstm`": {"model": {"use_lstm": True}},
    "Your encoder": {"model": ENCODER},
    "Your encoder on images": {"sees": "image", "model": ENCODER},
    **{f"A `VectorEnv`, `{mode}`": {"env": "vector", "mode": mode} for mode in MODES},
    "PettingZoo's parallel form": {"env": "Several"},
    "Its turn-based form, if convertible": {"env": "in_turns"},
    "RLlib's `MultiAgentEnv`": {"env": "rllibs"},
    "A `Tuple` entry for each agent": {"env": "InTuples"},
    "Teams that share networks": {"env": "Several", "settings": {"share_parameters": ["red_*"]}},
    "`env_wrappers`": {"settings": {"env_wrappers": [{"toy_spaces.paying": {"factor": 2}}]}},
}


def config_for(case, env=None, model=(), settings=(), **options):
    """What the row leaves open is chosen to suit the algorithm."""
    family, name = algorithm_of(case).result_prefix, case.partition("/")[0]
    models_others = name in ("MOA", "SCM")
    options = {"actions": "discrete" if models_others else "box"} | options
    env = f"toy_spaces.{env or ('Several' if models_others or name == 'MERL' else 'Cued')}"
    own = {"env": env, "env_config": options}
    if family == "maml":
        own |= {"use_meta_env": False, "num_tasks": 500}
    elif family == "transfer":
        own |= {"target_env": env, "target_env_config": options, "initial_steps": 60, "rounds": 1}
        if options.get("sees") == "image":
            own, case = PIXELS | {"mode": "dynamics", "visual": {}}, "IDAPT/SAC"
    elif family == "search":
        own |= {"min_sample_timesteps_per_iteration": 100}
    return tiny_config(case, **own).update_from_dict({"model": dict(model), **dict(settings)})


def refusal(case, row):
    """Return the error that a dry run gives, if any."""
    try:
        config = config_for(case, **ROWS[row])
        config.validate()
        check_training_and_evaluation_envs(config)
    except ConfigError as error:
        return str(error)
    return None


def table():
    cells = {row: ["no" if refusal(cases[0], row) else "yes" for cases in COLUMNS.values()] for row in ROWS}
    lines = [["", *COLUMNS], ["---"] * (1 + len(COLUMNS)), *([row, *own] for row, own in cells.items())]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def table_in_the_docs():
    return re.search(r"^\|  \| AES-RL.*?(?=\n\n)", PAGE.read_text(), re.M | re.S)[0]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    PAGE.write_text(PAGE.read_text().replace(table_in_the_docs(), table()))
