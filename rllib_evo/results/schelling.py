"""The Schelling diagram: what cooperating and defecting pay, by the number of others that cooperate.

It shows whether a game is a social dilemma (Schelling 1973; Hughes et al. 2018, arXiv 1803.08884).
"""

import math
from contextlib import ExitStack
from statistics import fmean
from typing import Any

import numpy as np

from rllib_evo.envs.agent_spaces import Agent
from rllib_evo.policy.scoring import score
from rllib_evo.policy.seating import Seating
from rllib_evo.report.charts import Chart, Line
from rllib_evo.report.statistics import Estimate
from rllib_evo.results.evaluation import Match, Terms, Venue, guest_of, matches_of, valid_scores
from rllib_evo.results.runs import Run

KINDS = ("cooperator", "defector")
Row = dict[str, Any]


def schelling(cooperative: Run, selfish: Run, env: Venue, terms: Terms) -> list[Row]:
    """Return a row for each number of cooperators, from none to all.

    The env is by default the selfish run's, whose rewards are the game itself. A mechanism in it changes the payoffs.
    """
    with ExitStack() as open_envs:
        (match,) = matches_of([selfish], [env], terms, open_envs)
        cooperators, agents = guest_of(match, cooperative, terms), match.env.possible_agents
        about = {"cooperative_run": str(cooperative), "selfish_run": str(selfish), "env": match.env_name}
        # Agents specialise, so each episode draws which of them cooperate. All rows share those draws, and the seeds.
        rng = np.random.default_rng(terms.seed)
        orders = [[agents[index] for index in rng.permutation(len(agents))] for _ in range(terms.episodes or 0)]
        return [
            about | _row(match, [dict.fromkeys(order[:count], cooperators) for order in orders], terms)
            for count in range(len(agents) + 1)
        ]


def _row(match: Match, seatings: list[dict[Agent, Any]], terms: Terms) -> Row:
    scores = [
        score(match.env, Seating(match.policy, guests), seed, greedy=terms.greedy)
        for seed, guests in enumerate(seatings, terms.seed)
    ]
    valid, payoffs = valid_scores(scores, match.run), {kind: list[float]() for kind in KINDS}
    for each, guests in zip(scores, seatings, strict=True):
        cooperating = set(map(str, guests))
        for kind, cooperates in zip(KINDS, (True, False), strict=True):
            if own := [total for agent, total in each.agent_payoffs.items() if (agent in cooperating) == cooperates]:
                payoffs[kind].append(fmean(own))
    return {
        "cooperators": len(seatings[0]),
        "episodes": len(valid),
        "return_mean": fmean([each.total_reward for each in valid] or [math.nan]),
        **{f"{kind}_payoff_mean": fmean(own or [math.nan]) for kind, own in payoffs.items()},
        **{f"{kind}_payoff_error": _standard_error(own) for kind, own in payoffs.items()},
    }


def _standard_error(values: list[float]) -> float:
    return float(np.std(values, ddof=1)) / math.sqrt(len(values)) if values[1:] else math.nan


def diagram(rows: list[Row]) -> Chart:
    """A cooperator with k others beside it is in row k + 1, and a defector in row k. Bands are two standard errors."""
    lines, others = [], np.arange(len(rows) - 1)
    for colour, (kind, own) in enumerate(zip(KINDS, (rows[1:], rows[:-1]), strict=True)):
        mean, error = (np.array([row[f"{kind}_payoff_{figure}"] for row in own]) for figure in ("mean", "error"))
        estimate = Estimate(mean, np.array([mean - 2 * error, mean + 2 * error]))
        lines.append(Line(f"a {kind}", others, estimate, colour, np.ones(len(own), int)))
    ticks = [*map(str, others)]
    return Chart("Schelling diagram", "", "other agents that cooperate", "one agent's payoff", lines, "points", ticks)
