"""What RLlib lacks or dropped. Importing this registers every algorithm, model and environment.

The names in `__all__` are public. Every submodule is private.
"""

from rllib_evo import registry
from rllib_evo.algorithms.idapt.config import IDAPTConfig
from rllib_evo.algorithms.maml.config import MAMLConfig
from rllib_evo.algorithms.merl.config import MERLConfig
from rllib_evo.algorithms.policy_search.acemrl import ACEMRLConfig
from rllib_evo.algorithms.policy_search.aesrl import AESRLConfig
from rllib_evo.algorithms.policy_search.ars import ARSConfig
from rllib_evo.algorithms.policy_search.cemrl import CEMRLConfig, PCEMRLConfig
from rllib_evo.algorithms.policy_search.erl import ERLConfig
from rllib_evo.algorithms.policy_search.es import ESConfig
from rllib_evo.algorithms.policy_search.one_plus_one import OnePlusOneESConfig
from rllib_evo.algorithms.policy_search.sac import BaselineSACConfig
from rllib_evo.algorithms.policy_search.td3 import TD3Config
from rllib_evo.algorithms.social.a3c import A3CConfig
from rllib_evo.algorithms.social.baseline import SocialBaselineConfig
from rllib_evo.algorithms.social.moa import MOAConfig
from rllib_evo.algorithms.social.ppo import BaselinePPOConfig
from rllib_evo.algorithms.social.scm import SCMConfig
from rllib_evo.cli.launch import TrainingError, run
from rllib_evo.envs.catalogue import parallel_env
from rllib_evo.experiment.pbt import pbt
from rllib_evo.models.meta_modules import MAMLModule
from rllib_evo.models.social_modules import BaselineModule, MOAModule, SCMModule
from rllib_evo.policy.policy import Policy
from rllib_evo.results.policies import export_policy, load_policy, save_policy
from rllib_evo.version import VERSION

__all__ = [
    "A3CConfig",
    "ACEMRLConfig",
    "AESRLConfig",
    "ARSConfig",
    "BaselineModule",
    "BaselinePPOConfig",
    "BaselineSACConfig",
    "CEMRLConfig",
    "ERLConfig",
    "ESConfig",
    "IDAPTConfig",
    "MAMLConfig",
    "MAMLModule",
    "MERLConfig",
    "MOAConfig",
    "MOAModule",
    "OnePlusOneESConfig",
    "PCEMRLConfig",
    "Policy",
    "SCMConfig",
    "SCMModule",
    "SocialBaselineConfig",
    "TD3Config",
    "TrainingError",
    "export_policy",
    "load_policy",
    "parallel_env",
    "pbt",
    "run",
    "save_policy",
]

__version__ = VERSION

registry.register()
