"""A group's row in a table, and what is plainly wrong with its trials."""

from collections import Counter
from typing import Any

import numpy as np

from rllib_evo.report.groups import Group
from rllib_evo.report.logs import SECONDS
from rllib_evo.report.statistics import interquartile_mean
from rllib_evo.runtime import diagnosis
from rllib_evo.runtime.episode_metrics import FLAT_RETURN, STEPS
from rllib_evo.runtime.goal import EVALUATION_RETURN


def summary(group: Group) -> dict[str, Any]:
    low, high = (None, None) if group.final.interval is None else group.final.interval[:, 0].tolist()
    return {
        "env": group.env,
        "group": group.label,
        "algorithm": group.algorithm,
        "trials": len(group.trials),
        "iqm": float(group.final.centre[0]),
        "low": low,
        "high": high,
        "no_interval": (group.dependence or "too few seeds") if low is None else None,
        "min": float(group.finals().min()),
        "max": float(group.finals().max()),
        "steps": round(np.median([np.nanmax(each) for each in group.column(STEPS)])),
        "seconds": float(np.median([np.nanmax(each) for each in group.column(SECONDS)])),
        "metric": group.goal.name,
        "mode": group.goal.mode,
        "return": _final_iqm(group, FLAT_RETURN),
        "evaluation_return": _final_iqm(group, EVALUATION_RETURN),
    }


def other_scores(groups: list[Group]) -> dict[str, str]:
    """Return the headings of the returns that a table has beside the metric, by their keys in a `summary`."""
    named = {FLAT_RETURN: ("return", "return"), EVALUATION_RETURN: ("evaluation_return", "return in evaluation")}
    shown = [
        key for key in named if key != groups[0].goal.key and any(_final_iqm(each, key) is not None for each in groups)
    ]
    return dict(named[key] for key in shown)


def findings(group: Group) -> list[str]:
    results = (
        {key: trial.last(key) for key in trial.columns if key.startswith(diagnosis.SECTION)} for trial in group.trials
    )
    counts = Counter(sentence for result in results for sentence in diagnosis.findings(result))
    counts += Counter({"It ended in an error, so these settings rank behind the others.": group.num_failed})
    return [f"{count} of {len(group.trials)} trials. {sentence}" for sentence, count in counts.items()]


def _final_iqm(group: Group, key: str) -> float | None:
    values = (finals := group.finals(key))[np.isfinite(finals)]
    return float(interquartile_mean(values)) if len(values) else None
