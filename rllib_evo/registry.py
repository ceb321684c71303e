"""The one table of what the library registers with Tune and RLlib."""

from functools import partial

from ray import tune
from ray.rllib.models import ModelCatalog

from rllib_evo.algorithms.policy_search.acemrl import ACEMRL
from rllib_evo.algorithms.policy_search.aesrl import AESRL
from rllib_evo.algorithms.policy_search.cemrl import CEMRL, PCEMRL
from rllib_evo.algorithms.policy_search.one_plus_one import OnePlusOneES
from rllib_evo.algorithms.policy_search.td3 import TD3
from rllib_evo.algorithms.social.a3c import A3C
from rllib_evo.algorithms.social.baseline import SocialBaseline
from rllib_evo.algorithms.social.moa import MOA
from rllib_evo.algorithms.social.scm import SCM
from rllib_evo.core import ray_private
from rllib_evo.core.algorithm import Algorithm
from rllib_evo.core.grid_worlds import GridWorldEnv
from rllib_evo.envs.social.options import WORLDS
from rllib_evo.envs.sources import EnvSource
from rllib_evo.models.social_modules import MODELS
from rllib_evo.settings import ConfigError, suggestion

ALGORITHMS: dict[str, type[Algorithm]] = {
    algorithm.config_class.algorithm_name: algorithm
    for algorithm in (AESRL, CEMRL, PCEMRL, ACEMRL, OnePlusOneES, TD3, SocialBaseline, MOA, SCM, A3C)
}
ENVIRONMENTS: dict[str, EnvSource] = {f"{world}_env": partial(GridWorldEnv, world) for world in WORLDS}


def register() -> None:
    """Register every name with Tune. Importing `rllib_evo` does this; calling it again is harmless."""
    for name, algorithm in ALGORITHMS.items():
        tune.register_trainable(name, algorithm)
    for name, source in ENVIRONMENTS.items():
        tune.register_env(name, source)
    for name, model in MODELS.items():
        ModelCatalog.register_custom_model(name, model)
    ray_private.call_after_every_init(register)  # `ray.shutdown()` empties Tune's registry


def algorithm_named(name: str) -> type[Algorithm]:
    if name not in ALGORITHMS:
        hint = suggestion(name, ALGORITHMS) or f" There are {', '.join(ALGORITHMS)}."
        raise ConfigError(f"Unknown algorithm `{name}`.{hint}")
    return ALGORITHMS[name]
