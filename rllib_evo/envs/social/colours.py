"""The colour of each symbol and agent."""

import colorsys

import numpy as np

from rllib_evo.envs.social.kernels import FIRST_AGENT_COLOUR

_SYMBOLS = {
    "#D": (180, 180, 180),
    "AW": (0, 255, 0),
    "RS": (113, 75, 24),
    "H": (99, 156, 194),
    "F": (255, 255, 0),
    "C": (100, 255, 255),
    "d": (255, 255, 255),
    "w": (255, 0, 0),
}
_AGENTS = [
    *[(0, 0, 255), (2, 81, 154), (204, 0, 204), (216, 30, 54), (254, 151, 0)],
    *[(100, 255, 255), (99, 99, 255), (250, 204, 255), (238, 223, 16)],
]
_GOLDEN_RATIO = 0.618034  # steps of this size spread any number of hues evenly


def palette(num_agents: int) -> np.ndarray:
    """Return RGB rows, by a symbol's character code or by FIRST_AGENT_COLOUR + an agent's index."""
    colours = np.zeros((FIRST_AGENT_COLOUR + num_agents, 3), np.uint8)
    for symbols, colour in _SYMBOLS.items():
        colours[list(symbols.encode())] = colour
    for agent in range(num_agents):
        extra = colorsys.hsv_to_rgb(agent * _GOLDEN_RATIO % 1, 0.6, 200)
        colours[FIRST_AGENT_COLOUR + agent] = _AGENTS[agent] if agent < len(_AGENTS) else extra
    return colours
