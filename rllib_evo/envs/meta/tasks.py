"""Drawing and setting an env's tasks, under either protocol and through any wrappers. A task is never looked into."""

import hashlib
import inspect
import io
import random
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import cloudpickle
import numpy as np

from rllib_evo.envs.guard import GuardedEnv
from rllib_evo.envs.time_limits import layers

Task = Any
AS_IT_IS = ...
"""In place of a task: the one that the env has."""

_SETTERS = ("set_task", "reset_task")
_TEST_SAMPLER = "sample_test_tasks"
_SINGLE_DRAWS = 20
_POOL_SIZED_DRAWS = 10


def has_tasks(env: Any) -> bool:
    return bool(_owner(env, "sample_tasks", "sample_reset_args") and _setter(env))


def check_has_tasks(env: Any) -> None:
    if not has_tasks(env):
        if _owner(env, "sample_reset_args"):
            raise ValueError(
                "It has `sample_reset_args`, but its `reset` cannot take them. "
                "Write `reset(self, reset_args=None, *, seed=None, options=None)`."
            )
        wanted = {"`sample_tasks(n)`": ("sample_tasks",), "`set_task(task)`": _SETTERS}
        missing = " and ".join(text for text, names in wanted.items() if not _owner(env, *names))
        raise ValueError(
            f"It lacks {missing}, or else `sample_reset_args(rng, n)` with `reset(reset_args)`. "
            "For an env without tasks, set `use_meta_env` to false."
        )


def check_takes_tasks(env: Any, tasks: Iterable[Task]) -> None:
    """For tasks that a user has named."""
    check_has_tasks(env)
    for task in tasks:
        try:
            set_task(env, task)
            (env.env if isinstance(env, GuardedEnv) else env).reset(seed=0)
        except Exception as error:
            raise ValueError(f"It does not take the task {task!r}. {type(error).__name__}: {error}") from error


def draw_tasks(env: Any, count: int, seed: int, sampler: str = "sample_tasks") -> list[Task]:
    """Whichever generator the env draws from, `seed` decides the tasks."""
    check_has_tasks(env)
    env = env.env if isinstance(env, GuardedEnv) else env  # a reset that fails here is no lost episode
    with global_generators_seeded(seed):
        try:
            env.reset(seed=seed)
        except Exception:  # it may need a task first. Any other fault comes up again
            set_task(env, _sampled(env, 1, seed, sampler)[0])
            env.reset(seed=seed)
    with global_generators_seeded(seed):
        env.unwrapped.np_random = np.random.default_rng(seed)  # how much a reset draws may depend on the last task
        return _sampled(env, count, seed, sampler)


def _sampled(env: Any, count: int, seed: int, sampler: str) -> list[Task]:
    if owner := _owner(env, sampler):
        given = getattr(owner, sampler)(count)
    else:
        given = _owner(env, "sample_reset_args").sample_reset_args(_EitherGenerator(seed), count)
    if not np.iterable(given):
        raise ValueError(f"The env was asked for a list of {count} tasks, and gave {given!r}.")
    if len(tasks := list(given)) != count:
        raise ValueError(f"The env was asked for {count} tasks, and gave {len(tasks)}.")
    return tasks


def draw_held_out(env: Any, seed: int, training: Collection[str]) -> Task:
    """Return one of the env's own test tasks, or else one not in `training`, unless the family seems to have none."""
    if _owner(env, _TEST_SAMPLER):
        return draw_tasks(env, 1, seed, _TEST_SAMPLER)[0]
    rng, seen = np.random.default_rng([seed, 2]), set(training)
    for each in rng.integers(2**31, size=_SINGLE_DRAWS).tolist():
        (task,) = draw_tasks(env, 1, each)
        if fingerprint(task) not in seen:
            return task
    # The pool holds most of the family, so a draw of the pool's size meets each other task about once.
    draws = (draw_tasks(env, len(seen), each) for each in rng.integers(2**31, size=_POOL_SIZED_DRAWS).tolist())
    return next((other for tasks in draws for other in tasks if fingerprint(other) not in seen), task)


def set_task(env: Any, task: Task) -> None:
    """The task holds from the next reset."""
    if task is AS_IT_IS:
        return
    if setter := _setter(env):
        setter(task)
    else:
        check_has_tasks(env)


def fingerprint(task: Task) -> str:
    _ClassesByName(file := io.BytesIO()).dump(task)
    return hashlib.blake2b(file.getvalue(), digest_size=8).hexdigest()


class _ClassesByName(cloudpickle.Pickler):
    """A class that cannot be imported is otherwise written out whole, and differently in each process."""

    def persistent_id(self, value: Any) -> str | None:
        if not isinstance(value, type):
            return None
        module = None if value.__module__ == "__main__" else sys.modules.get(value.__module__)
        return None if getattr(module, value.__name__, None) is value else value.__name__


def _setter(env: Any) -> Callable[[Task], object] | None:
    if owner := _owner(env, *_SETTERS):
        return next(getattr(owner, name) for name in _SETTERS if hasattr(owner, name))
    # A wrapper may pass `sample_reset_args` on, and yet have Gymnasium's `reset`.
    owner = _owner(env, "sample_reset_args")
    return next(filter(None, map(_reset_with_arguments, layers(owner))), None) if owner else None


def _reset_with_arguments(layer: Any) -> Callable[[Task], object] | None:
    parameters = inspect.signature(layer.reset).parameters
    first = next(iter(parameters.values()), None)
    if first and first.name not in ("seed", "options") and first.kind not in (first.KEYWORD_ONLY, first.VAR_KEYWORD):
        return layer.reset
    return (lambda task: layer.reset(reset_args=task)) if "reset_args" in parameters else None


def _owner(env: Any, *names: str) -> Any:
    """Return the outermost layer with one of these methods, or None."""
    return next((layer for layer in layers(env) if any(hasattr(layer, name) for name in names)), None)


class _EitherGenerator(np.random.RandomState):
    """The protocol dates from `RandomState`, but an env written today may call `integers`."""

    def integers(self, *args: Any, **kwargs: Any) -> Any:
        return np.random.default_rng(self.randint(2**31)).integers(*args, **kwargs)


@contextmanager
def global_generators_seeded(seed: int) -> Iterator[None]:
    numpys, pythons = np.random.get_state(), random.getstate()
    np.random.seed(seed)
    random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(numpys)
        random.setstate(pythons)
