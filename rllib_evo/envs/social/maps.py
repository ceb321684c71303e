"""The worlds' maps (Hughes et al. 2018; Heemskerk 2020), their symbols, and reading one that a user drew."""

import textwrap
from collections.abc import Sequence

import numpy as np

from rllib_evo.settings import ConfigError

EMPTY, WALL, APPLE, ORCHARD, SPAWN = b".#ABP"
RIVER, STREAM, WASTE = b"RSH"
CLOSED_DOOR, OPEN_DOOR, SWITCH_OFF, SWITCH_ON = b"DdwW"
FIRE_BEAM, CLEAN_BEAM = b"FC"

CLEANUP_MAP = """
##################
#RRRRRR.....BBBBB#
#HHHHHH......BBBB#
#RRRRRR.....BBBBB#
#RRRRR..P....BBBB#
#RRRRR....P.BBBBB#
#HHHHH.......BBBB#
#RRRRR......BBBBB#
#HHHHHHSSSSSSBBBB#
#HHHHHHSSSSSSBBBB#
#RRRRR...P.P.BBBB#
#HHHHH...P..BBBBB#
#RRRRRR....P.BBBB#
#HHHHHH.P...BBBBB#
#RRRRR.......BBBB#
#HHHH....P..BBBBB#
#RRRRR.......BBBB#
#HHHHH..P.P.BBBBB#
#RRRRR.......BBBB#
#HHHH.......BBBBB#
#RRRRR.......BBBB#
#HHHHH......BBBBB#
#RRRRR.......BBBB#
#HHHH.......BBBBB#
##################
"""

HARVEST_MAP = """
######################################
#.P...P......A....P.AAAAA....P..A.P..#
#..P.....A.P.AA....P....AAA....A..A..#
#.....A.AAA..AAA....A....A.AA.AAAA...#
#.A..AAA.A....A..A.AAA..A..A...A.A...#
#AAA..A.A....A..AAA.A..AAA........A.P#
#.A.A..AAA..AAA..A.A....A.AA...AA.AA.#
#..A.A..AAA....A.A..AAA....AAA..A....#
#...AAA..A......AAA..A....AAAA.......#
#.P..A.......A..A.AAA....A..A......P.#
#A..AAA..A..A..AAA.A....AAAA.....P...#
#....A.A...AAA..A.A......A.AA...A..P.#
#.....AAA...A.A..AAA......AA...AAA.P.#
#.A....A.....AAA..A..P..........A....#
#.......P.....A.........P..P.P.....P.#
######################################
"""


def switch_map(num_switches: int) -> list[str]:
    """A room with a door at the top, and switches down both sides."""
    height = max(1, (num_switches + 1) // 2)
    sides = ("w" * num_switches).ljust(2 * height, ".")
    middle = ["P" if row == (height - 1) // 2 else "." for row in range(height)]
    return ["###D###", *(f"#{sides[2 * row]}.{middle[row]}.{sides[2 * row + 1]}#" for row in range(height)), "#" * 7]


def read_map(drawing: str | Sequence[str], symbols: str) -> np.ndarray:
    """Return a map, given as text or as a list of rows, as [H, W] character codes."""
    lines = drawing.removeprefix("\ufeff").splitlines() if isinstance(drawing, str) else drawing
    rows = textwrap.dedent("\n".join(line.rstrip() for line in lines)).strip("\n").splitlines()
    if not rows:
        raise ConfigError("The map is empty.", "map")
    for index, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise ConfigError(
                f"The map is ragged: row {index} has {len(row)} cells, but row 0 has {len(rows[0])}.", "map"
            )
        for column, symbol in enumerate(row):
            if symbol not in symbols:
                raise ConfigError(
                    f"The map has the unknown symbol {symbol!r} in row {index}, column {column}. "
                    f"This world has {' '.join(symbols)}, where `.` is an empty cell and `#` a wall.",
                    "map",
                )
    return np.array([list(row.encode()) for row in rows], np.uint8)
