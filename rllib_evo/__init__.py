"""Evolution with gradient search for Ray Tune and RLlib. Importing this registers every algorithm."""

from rllib_evo.acting.policy import Policy
from rllib_evo.algorithms.policy_search.acemrl import ACEMRLConfig
from rllib_evo.algorithms.policy_search.aesrl import AESRLConfig
from rllib_evo.algorithms.policy_search.cemrl import CEMRLConfig, PCEMRLConfig
from rllib_evo.algorithms.policy_search.one_plus_one import OnePlusOneESConfig
from rllib_evo.algorithms.policy_search.td3 import TD3Config
from rllib_evo.registry import register
from rllib_evo.results.policies import load_policy

__all__ = [
    "ACEMRLConfig",
    "AESRLConfig",
    "CEMRLConfig",
    "OnePlusOneESConfig",
    "PCEMRLConfig",
    "Policy",
    "TD3Config",
    "load_policy",
    "register",
]

register()
