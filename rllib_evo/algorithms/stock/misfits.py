"""Envs on which one of RLlib's algorithms would fail, but only once its trial has started."""

import warnings

import gymnasium as gym
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.env import INPUT_ENV_SINGLE_SPACES

from rllib_evo.algorithms.stock.config import StockConfig
from rllib_evo.algorithms.stock.envs import Fit
from rllib_evo.envs.agent_spaces import PerAgent, by_agent
from rllib_evo.networks.hardware import seeded_torch
from rllib_evo.runtime.environments import Inspection

_ACTIONS = {"DQN": (gym.spaces.Discrete,), "SAC": (gym.spaces.Box, gym.spaces.Discrete)}


def misfit(stock: StockConfig, config: AlgorithmConfig, found: Inspection) -> str | None:
    """Return the cause, in sentences."""
    observations, actions = found.spaces
    if found.is_pettingzoo:
        return "It is a PettingZoo env, which RLlib takes only in its `ParallelPettingZooEnv`, with `policies`."
    if found.vector_size:
        return "It is a vector env, and RLlib builds its own from single ones."
    if isinstance(actions, PerAgent) != config.is_multi_agent:
        several = "It has several agents, for which RLlib needs `policies` and a `policy_mapping_fn`."
        return "It has one agent, so leave out `policies`." if config.is_multi_agent else several
    kinds = _ACTIONS.get(stock.algorithm_name, (gym.Space,)) if stock.flattens else (gym.Space,)
    if wrong := [space for space in by_agent(actions).values() if not isinstance(space, kinds)]:
        return f"Its actions are {wrong[0]}, not {' or '.join(kind.__name__ for kind in kinds)}."
    return (
        _unbuildable(config, Fit(observations, actions, True)) if stock.flattens and not config.is_multi_agent else None
    )


def _unbuildable(config: AlgorithmConfig, fit: Fit) -> str | None:
    spaces = dict.fromkeys((INPUT_ENV_SINGLE_SPACES, DEFAULT_MODULE_ID), (fit.observation_space, fit.action_space))
    try:
        with warnings.catch_warnings(action="ignore"), seeded_torch(0):
            config.get_rl_module_spec(spaces=spaces, inference_only=True).build()
    except Exception as error:
        return f"RLlib cannot build a network for it: {str(error).partition(chr(10))[0].rstrip('.')}."
    return None
