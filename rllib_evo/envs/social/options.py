"""What `env_config` may hold for each world."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, TypeAdapter

from rllib_evo.envs.mechanisms import ByAgent, Mechanisms
from rllib_evo.envs.social import maps
from rllib_evo.settings import (
    ConfigError,
    Count,
    Fraction,
    NonNegative,
    PositiveCount,
    checked,
)


class Options(Mechanisms):
    world: ClassVar[str]
    symbols: ClassVar[str]
    kinds: ClassVar[tuple[str, ...]]
    """The symbols in each channel of the view by kinds. A last channel has the agents."""
    num_actions: ClassVar[int] = 8

    num_agents: Annotated[PositiveCount, Field(le=10_000)] = 2
    map: Any = None
    """Text with a line for each row, or a list of rows."""
    view_radius: Annotated[PositiveCount, Field(le=100)] = 7
    view: Literal["colours", "kinds"] = "colours"
    episode_length: PositiveCount = 1000
    spawning: bool = True
    """Whether apples and waste appear."""
    draw_beams: bool = True
    return_agent_actions: bool = True
    """Whether observations tell of the other agents."""
    render_mode: Literal["rgb_array"] | None = "rgb_array"

    @property
    def agents(self) -> list[str]:
        return [f"agent-{index}" for index in range(self.num_agents)]

    def standard_map(self) -> str | Sequence[str]:
        raise NotImplementedError

    def drawing(self) -> str | Sequence[str]:
        if self.map is None:
            return self.standard_map()
        return self.map if isinstance(self.map, str) else checked("map", self.map, TypeAdapter(list[str]))


class CleanupOptions(Options):
    world = "cleanup"
    symbols = ".#PABRSH"
    kinds = ("#", "A", "H", "RS", "F")
    num_actions = 9
    transfers = (*Options.transfers, "cleaning_price")

    waste_probability: Fraction | None = None
    """Of a new waste cell in a step. None is 1 - 0.5^(river cells), as in the published runs."""
    cleaning_price: ByAgent[NonNegative] = 0.0
    """A contract: what an agent gets for each cell that it cleans, from the others in equal parts."""

    def standard_map(self) -> str:
        return maps.CLEANUP_MAP


class HarvestOptions(Options):
    world = "harvest"
    symbols = ".#PAB"
    kinds = ("#", "A", "F")

    regrowth_neighbours: Literal[8, 12] = 8
    """The cells whose apples seed a new one: the adjacent 8, as in the published runs, or all within distance 2."""

    def standard_map(self) -> str:
        return maps.HARVEST_MAP


class SwitchOptions(Options):
    world = "switch"
    symbols = ".#PDwW"
    kinds = ("#", "D", "d", "w", "W", "F")

    num_agents: Literal[1] = 1
    view_radius: Annotated[PositiveCount, Field(le=100)] = 3
    return_agent_actions: bool = False
    num_switches: Annotated[Count, Field(le=1000)] = 6

    def standard_map(self) -> list[str]:
        return maps.switch_map(self.num_switches)


WORLDS: dict[str, type[Options]] = {kind.world: kind for kind in (CleanupOptions, HarvestOptions, SwitchOptions)}


def options_for(world: str, given: Mapping[str, Any]) -> Options:
    kind = WORLDS[world]
    drawing = given.get("map", "")
    if drawing is None or (isinstance(drawing, list) and None in drawing):
        raise ConfigError(
            "`map` is empty, or has an empty row. In YAML `#` starts a comment: write `map: |`, or quote the rows. "
            "For the published map, leave the key out.",
            "map",
        )
    options = kind.given(dict(given))
    options.check(options.agents)
    if options.map is not None and "num_switches" in given:
        raise ConfigError("Give `map` or `num_switches`, not both: a map has its own switches.", "map", "num_switches")
    return options
