"""The distributions of experiment files as Tune's domains, and PBT's steps within them."""

import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field, TypeAdapter
from ray import tune
from ray.tune.search import sample
from ray.tune.search.sample import Categorical, Domain

from rllib_evo.config.translation import same
from rllib_evo.nested import DISTRIBUTIONS, is_distribution
from rllib_evo.settings import ConfigError, Integer, Number, Positive, checked

_RANGES = {
    "uniform": (tune.uniform, tuple[Number, Number]),
    "loguniform": (tune.loguniform, tuple[Positive, Positive]),
    "randint": (tune.randint, tuple[Integer, Integer]),
}


class Exponential(sample.Float):
    def __init__(self, mean: float) -> None:
        super().__init__(0.0, math.inf)
        self.mean = mean

    def sample(self, config: Any = None, size: int = 1, random_state: Any = None) -> Any:
        return -self.mean * np.log1p(-tune.uniform(0, 1).sample(config, size, random_state))


def domain_of(name: str, given: Any) -> Domain:
    """Accept `{uniform: [0, 1]}` and the like, a list of choices, a function without arguments, or a domain."""
    if isinstance(given, Domain):
        return given
    if callable(given):
        return sample.Function(given)
    if isinstance(given, (list, tuple)):
        given = {"choice": given}
    if not is_distribution(given):
        kinds = ", ".join(DISTRIBUTIONS)
        raise ConfigError(f"`{name}` cannot be {given!r}: give a list of choices, or a distribution: {kinds}.", name)
    ((kind, arguments),) = given.items()
    name = f"{name}.{kind}"
    if kind == "choice":
        return tune.choice(checked(name, arguments, TypeAdapter(Annotated[list[Any], Field(min_length=1)])))
    if kind == "exponential":
        return Exponential(checked(name, arguments, TypeAdapter(Positive)))
    make, bounds = _RANGES[kind]
    low, high = checked(name, arguments, TypeAdapter(bounds))
    if low >= high:
        raise ConfigError(f"`{name}` cannot be {arguments!r}: the lower bound comes first.", name)
    return make(low, high)


def draw(domain: Domain, rng: np.random.Generator, config: Any = None) -> Any:
    value = domain.sample(config, random_state=rng)
    return value.item() if isinstance(value, np.generic) else value


def perturb(domain: Domain, value: Any, factors: Sequence[float], rng: np.random.Generator) -> Any:
    """Return a neighbouring choice, or a number times one of `factors`, within the domain."""
    if isinstance(domain, Categorical):
        choices = domain.categories
        index = next((index for index, choice in enumerate(choices) if same(choice, value)), None)
        if index is not None:
            return choices[np.clip(index + rng.choice([-1, 1]), 0, len(choices) - 1)]
    if isinstance(domain, Categorical) or isinstance(value, bool) or not isinstance(value, (int, float)):
        return draw(domain, rng)
    factor = float(rng.choice(factors))
    low, high = getattr(domain, "lower", -math.inf), getattr(domain, "upper", math.inf)
    step = getattr(domain.sampler, "q", 1 if isinstance(value, int) or isinstance(domain, sample.Integer) else None)
    if step is None:
        return min(max(value * factor, low), high)
    # Away from the old value, or a small whole number could never move.
    towards: Callable[[float], int] = math.ceil if value * factor > value else math.floor
    high -= isinstance(domain, sample.Integer) and step == 1  # `randint` leaves out its upper bound
    first, last = np.ceil(round(low / step, 9)), np.floor(round(high / step, 9))
    return int(np.clip(towards(round(value * factor / step, 9)), first, last)) * step
