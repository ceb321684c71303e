"""Dividing GPUs among a trial's workers."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from rllib_evo.settings import ConfigError, notify

MOST_WORKERS_ON_A_CARD = 3
SHARES = ("num_gpus_per_learner", "num_gpus_per_env_runner")
_UNITS = 10_000
"""Ray counts resources in ten-thousandths."""


def settled(settings: Mapping[str, Any], usable: Collection[str] = SHARES) -> dict[str, float]:
    """Check a config's GPU settings, and return the two shares. The algorithm computes only on the `usable` ones."""
    for name in ("num_gpus_per_trial", *SHARES):
        if settings[name] > 1 and settings[name] % 1:
            raise ConfigError(f"`{name}` cannot be {settings[name]:g}: above 1, Ray gives only whole GPUs.", name)
    given = {name: settings[name] for name in SHARES}
    for name in (name for name, share in given.items() if share > 1):
        notify(f"`{name}` reserves {given[name]:g} GPUs, but a worker uses only one. Give 1, or add workers.")
    for name in (name for name, share in given.items() if share and name not in usable):
        notify(f"`{name}` reserves a GPU on which this algorithm computes nothing. Only an env could use it.")
    if not settings["num_gpus_per_trial"]:
        return given
    if any(given.values()):
        raise ConfigError(
            f"Give `num_gpus_per_trial`, or `{SHARES[0]}` and `{SHARES[1]}`, not both.", "num_gpus_per_trial"
        )
    if settings["num_learners"] > 1:
        raise ConfigError(
            f"`num_gpus_per_trial` allows for one Learner. With several, give `{SHARES[0]}`.", "num_gpus_per_trial"
        )
    if not usable:
        notify("`num_gpus_per_trial` has no effect: this algorithm computes nothing on a GPU.")
        return given
    num_runners = (settings["num_env_runners"] + settings["evaluation_num_env_runners"]) * (SHARES[1] in usable)
    if settings["num_gpus_per_trial"] > num_runners + 1:
        advice = "Raise `num_env_runners`." if SHARES[1] in usable else "This algorithm's runners use none."
        notify(f"A worker uses one GPU at most, so a trial takes only {num_runners + 1}. {advice}")
    return dict(zip(SHARES, shares(settings["num_gpus_per_trial"], num_runners), strict=True))


def shares(gpus: float, num_runners: int) -> tuple[float, float]:
    """Return the Learner's share of a card and each runner's, for a whole number of cards or a part of one.

    Runners fill the other cards first, and the Learner books all that is left of its own.
    """
    cards, card = math.ceil(gpus), round(min(gpus, 1) * _UNITS)
    per_card = math.ceil((num_runners + 1) / cards)
    runner = card // per_card
    beside_learner = max(0, num_runners - (cards - 1) * per_card)
    return (card - beside_learner * runner) / _UNITS, runner / _UNITS if num_runners else 0


def book(cards: list[list[float]], share: float) -> list[list[float]] | None:
    """Return the shares on each card with one more, or None without room. As in Ray, the fullest card is taken."""
    booked = sorted(cards, key=sum, reverse=True)
    for part in [share] if share < 1 else [1.0] * round(share):
        index = next((index for index, card in enumerate(booked) if round(sum(card) + part, 4) <= 1), None)
        if index is None:
            return None
        booked[index] = [*booked[index], part]
    return booked


def warn_if_crowded(bundles: list[dict[str, float]]) -> None:
    cards: list[list[float]] = []
    for share in (bundle["GPU"] for bundle in bundles if 0 < bundle.get("GPU", 0) < 1):
        cards = book(cards, share) or [*cards, [share]]
    if (most := max(map(len, cards), default=0)) > MOST_WORKERS_ON_A_CARD:
        notify(
            f"{most} workers share one GPU. More than {MOST_WORKERS_ON_A_CARD} mostly wait for each other: "
            "use more GPUs, or leave the runners on the CPU."
        )
