"""The Learner, which keeps the replay beside the gradient loop, and the handle that calls it."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Concatenate, Generic, ParamSpec, TypeVar

import numpy as np
import ray
from ray import cloudpickle
from ray.rllib.core.learner.learner_group import LearnerGroup
from ray.rllib.core.learner.torch.torch_learner import TorchLearner

from rllib_evo import cluster, ray_compat
from rllib_evo.checkpoint.folders import Folder
from rllib_evo.config.base import Config
from rllib_evo.networks.hardware import Hardware, seeded_torch, threads_for
from rllib_evo.rollout.replay import Ring
from rllib_evo.runtime.failures import KeepsFailures
from rllib_evo.runtime.seeding import draw_seeds, stream
from rllib_evo.state import Stateful, restore, state_of

OWN_STATE = "rllib_evo"
REPLAY_BLOCK_BYTES = 8 * 2**20

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Learner(Stateful, KeepsFailures, TorchLearner):
    """Its module holds the published policy. A subclass adds what it trains, and how."""

    saved: ClassVar[tuple[str, ...]] = ("rng",)

    config: Config
    replay: Ring | None = None

    def build(self) -> None:
        cluster.check_own_version()
        self.hardware = Hardware.choose(use_gpu=self.config.num_gpus_per_learner > 0, precision=self.config.precision)
        if self.config.num_gpus_per_learner > 0 and self.hardware.device == "cpu":
            warnings.warn("The Learner was given a GPU, but torch finds no CUDA device. It uses the CPU.", stacklevel=1)
            self.config.num_gpus_per_learner = 0
        ray_compat.mute_needless_warnings(self.config.algo_class)
        self.rng = stream(self.config.seed, "learner")
        with seeded_torch(*draw_seeds(stream(self.config.seed, "networks"), 1)):
            super().build()

    def configure_optimizers(self) -> None:
        """RLlib's optimisers are not used: the update rules bring their own."""

    def compute_loss_for_module(self, **kwargs: Any) -> Any:
        raise NotImplementedError("This Learner brings its own losses. Call `Algorithm.train()`.")

    def run(self, job: Callable[[Any], Result]) -> Result:
        """Do a job in this Learner's own process."""
        with threads_for(self.config.learner_cpus):
            return job(self)

    def diagnosis(self) -> dict[str, float]:
        """Return figures of the latest updates, by their names in `runtime/diagnosis.py`. It changes nothing."""
        return {}

    def get_state(self, components: Any = None, *, not_components: Any = None, **kwargs: Any) -> dict[str, Any]:
        state = dict(super().get_state(components, not_components=not_components, **kwargs))
        if self._check_component(OWN_STATE, components, not_components):
            state[OWN_STATE] = state_of(self)
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        if OWN_STATE in state:
            restore(self, state[OWN_STATE])

    def save_to_path(self, path: Any = None, *, filesystem: Any = None, **kwargs: Any) -> str:
        """RLlib stores `type(self)`, which in an actor is a subclass that can be pickled only by value."""
        folder = Folder.at(super().save_to_path(path, filesystem=filesystem, **kwargs), filesystem)
        constructor = {"class": self.config.learner_class, "ctor_args_and_kwargs": self.get_ctor_args_and_kwargs()}
        folder.write(self.CLASS_AND_CTOR_ARGS_FILE_NAME, cloudpickle.dumps(constructor))
        return folder.path

    # The replay moves a block at a time, so that saving or restoring it never doubles memory.

    def replay_block(self, start: int) -> np.ndarray:
        return np.empty(0) if self.replay is None else self.replay.oldest_first(start, REPLAY_BLOCK_BYTES)

    def has_replay(self) -> bool:
        return self.replay is not None

    def clear_replay(self) -> None:
        if self.replay is not None:
            self.replay.clear()

    def add_replay_block(self, rows: np.ndarray) -> None:
        if self.replay is not None:
            self.replay.add(rows)


AnyLearner = TypeVar("AnyLearner", bound=Learner, covariant=True)


class LearnerHandle(Generic[AnyLearner]):
    """Calls the one Learner, local or remote. Unlike RLlib's group, it drops no call and no error."""

    def __init__(self, group: LearnerGroup) -> None:
        self._learner, self._is_local = ray_compat.only_learner(group), group.is_local

    def call(
        self,
        method: Callable[Concatenate[AnyLearner, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        if self._is_local:
            return method(self._learner, *args, **kwargs)
        return ray.get(self._learner.run.remote(partial(_apply, method, args, kwargs)))


def _apply(method: Callable[..., Result], args: tuple[Any, ...], kwargs: dict[str, Any], learner: Learner) -> Result:
    return method(learner, *args, **kwargs)
