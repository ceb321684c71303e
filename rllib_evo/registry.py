"""The one table of what the library registers with Tune and RLlib."""

import gymnasium as gym
from ray import tune
from ray.rllib.models import ModelCatalog

from rllib_evo import cluster, ray_compat
from rllib_evo.algorithms.idapt.idapt import IDAPT
from rllib_evo.algorithms.maml.maml import MAML
from rllib_evo.algorithms.merl.merl import MERL
from rllib_evo.algorithms.policy_search.acemrl import ACEMRL
from rllib_evo.algorithms.policy_search.aesrl import AESRL
from rllib_evo.algorithms.policy_search.ars import ARS
from rllib_evo.algorithms.policy_search.cemrl import CEMRL, PCEMRL
from rllib_evo.algorithms.policy_search.erl import ERL
from rllib_evo.algorithms.policy_search.es import ES
from rllib_evo.algorithms.policy_search.one_plus_one import OnePlusOneES
from rllib_evo.algorithms.policy_search.sac import BaselineSAC
from rllib_evo.algorithms.policy_search.td3 import TD3
from rllib_evo.algorithms.social.a3c import A3C
from rllib_evo.algorithms.social.baseline import SocialBaseline
from rllib_evo.algorithms.social.moa import MOA
from rllib_evo.algorithms.social.ppo import BaselinePPO
from rllib_evo.algorithms.social.scm import SCM
from rllib_evo.algorithms.stock.trainable import STOCK, StockTrainable
from rllib_evo.envs.catalogue import MULTI_AGENT, SPECS
from rllib_evo.envs.sources import EnvSource, GymnasiumEntry
from rllib_evo.models.meta_modules import MAML_MLP, MAMLModel
from rllib_evo.models.social_modules import MODELS
from rllib_evo.runtime.algorithm import Algorithm
from rllib_evo.runtime.checkpointing import from_checkpoint_if_ours
from rllib_evo.runtime.own_worlds import RLlibWorld
from rllib_evo.settings import ConfigError, suggestion

ALGORITHMS: dict[str, type[Algorithm]] = {
    algorithm.config_class.algorithm_name: algorithm
    for algorithm in (
        *(AESRL, CEMRL, ERL, PCEMRL, ACEMRL, OnePlusOneES, TD3, ES, ARS),
        *(SocialBaseline, MOA, SCM, A3C),
        *(MAML, MERL, IDAPT),
        *(BaselinePPO, BaselineSAC),
    )
}
ENVIRONMENTS: dict[str, EnvSource] = {
    **{f"{world}_env": RLlibWorld(world) for world in MULTI_AGENT},
    **{name: GymnasiumEntry(spec) for name, spec in SPECS.items()},
}
ALTERNATIVES = {
    **dict.fromkeys(("A2C", "PG"), "A3C or PPO"),
    **dict.fromkeys(("DDPG", "APEX_DDPG"), "TD3"),
    **dict.fromkeys(("APEX", "APEX_DQN", "SimpleQ", "Rainbow"), "DQN"),
    **dict.fromkeys(("R2D2", "RNNSAC"), "PPO or IMPALA with `model_config.use_lstm`"),
    **dict.fromkeys(("QMIX", "MADDPG", "AlphaStar"), "SocialBaseline, or PPO with `multiagent`"),
    **dict.fromkeys(("Dreamer", "DREAMER", "MBMPO"), "DreamerV3"),
    **dict.fromkeys(("CRR", "DT"), "CQL, IQL or MARWIL"),
    "DDPPO": "PPO with `num_learners`",
}
"""For algorithms that RLlib dropped and we lack."""

Trainable = type[Algorithm] | type[StockTrainable]


def register() -> None:
    """Register every name with Tune, and the lone agents' envs with Gymnasium. Importing `rllib_evo` does this."""
    for name, algorithm in ALGORITHMS.items():
        tune.register_trainable(name, algorithm)
    for stock in STOCK.values():
        tune.register_trainable(stock.__name__, stock)
    for name, source in ENVIRONMENTS.items():
        if not ray_compat.has_env(name):  # the papers' programs register their own `cleanup_env`
            tune.register_env(name, source)
    for name, spec in SPECS.items():
        gym.registry.setdefault(name, spec)
    for name, model in {**MODELS, MAML_MLP: MAMLModel}.items():
        ModelCatalog.register_custom_model(name, model)
    cluster.announce_version()
    ray_compat.redirect_from_checkpoint(from_checkpoint_if_ours)
    ray_compat.call_after_every_init(register)  # `ray.shutdown()` empties Tune's registry


def add(algorithm: type[Algorithm]) -> None:
    """Register an algorithm from outside the library."""
    ALGORITHMS[algorithm.config_class.algorithm_name] = algorithm
    tune.register_trainable(algorithm.config_class.algorithm_name, algorithm)


def algorithm_named(name: str) -> Trainable:
    """Return one of ours, or one of RLlib's in its wrapper."""
    known: dict[str, Trainable] = {**ALGORITHMS, **STOCK}
    if alternative := ALTERNATIVES.get(name.removeprefix("contrib/")):
        raise ConfigError(f"Neither RLlib nor rllib_evo has `{name}` today. Use {alternative}.", "run")
    if name not in known:
        hint = suggestion(name, known) or f" There are {', '.join(known)}."
        raise ConfigError(f"Unknown algorithm `{name}`.{hint}", "run")
    return known[name]


def tune_name(name: str) -> str:
    """RLlib's own names stay RLlib's, so their wrappers are registered under others."""
    return STOCK[name].__name__ if name in STOCK else name
