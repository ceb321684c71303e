"""How an episode went."""

import math
from collections.abc import Sequence

import numpy as np

OUTCOMES = {
    "efficiency": "collective reward a step",
    "equality": "1 - Gini index of apples",
    "sustainability": "mean time of eating",
    "peace": "agents not being hit",
}
SOCIAL_METRICS = (*OUTCOMES, "apples_eaten", "waste_cleaned", "fire_beams", "clean_beams", "hits")
CLEANED_BY = "waste_cleaned_by_"
"""An agent's name follows."""


def social_metrics(tallies: np.ndarray, steps: int) -> dict[str, float]:
    """After Perolat et al. 2017 (arXiv 1707.06600), from the agents' tallies [N].

    Equality is of apples, since a Gini index of returns means nothing once fines make them negative.
    """
    apples, ate = tallies["apples"], tallies["apples"] > 0
    gini = np.abs(apples[:, None] - apples).sum() / (2 * len(apples) * max(1, apples.sum()))
    return {
        "efficiency": float(tallies["reward"].sum() / steps),
        "equality": float(1 - gini),
        "sustainability": float(np.mean(tallies["eating_times"][ate] / apples[ate])) if ate.any() else math.nan,
        "peace": float(len(tallies) - tallies["steps_hit"].sum() / steps),
        "apples_eaten": float(apples.sum()),
        "waste_cleaned": float(tallies["cleaned"].sum()),
        "fire_beams": float(tallies["fired"].sum()),
        "clean_beams": float(tallies["cleans"].sum()),
        "hits": float(tallies["hits"].sum()),
    }


def cleaning_by_agent(tallies: np.ndarray, agents: Sequence[str]) -> dict[str, float]:
    return {f"{CLEANED_BY}{agent}": float(cells) for agent, cells in zip(agents, tallies["cleaned"], strict=True)}


def switch_metrics(tally: np.void, switches_on: int) -> dict[str, float]:
    first, last = (float(tally[key] - 1) if tally[key] else math.nan for key in ("first_pull", "last_pull"))
    return {
        "switches_on_at_termination": float(switches_on),
        "total_pulled_on": float(tally["pulled_on"]),
        "total_pulled_off": float(tally["pulled_off"]),
        "timestep_first_switch_pull": first,
        "timestep_last_switch_pull": last,
        "total_successes": float(tally["exits"]),
        "is_success": float(tally["exits"] > 0),
    }
