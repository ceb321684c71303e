"""What `env_config` may hold for each world."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, TypeAdapter

from rllib_evo.envs.options import Section
from rllib_evo.envs.social import maps
from rllib_evo.settings import (
    ConfigError,
    Count,
    Fraction,
    NonNegative,
    PositiveCount,
    checked,
    notify,
)


class Options(Section):
    world: ClassVar[str]
    symbols: ClassVar[str]
    num_actions: ClassVar[int] = 8

    num_agents: PositiveCount = 2
    map: Any = None
    """Text with a line for each row, or a list of rows."""
    view_radius: Annotated[PositiveCount, Field(le=100)] = 7
    episode_length: PositiveCount = 1000
    spawning: bool = True
    """Whether apples and waste appear."""
    draw_beams: bool = True
    return_agent_actions: bool = True
    """Whether observations tell of the other agents."""
    render_mode: Literal["rgb_array"] | None = "rgb_array"

    use_collective_reward: bool = False
    inequity_averse_reward: bool = False
    alpha: NonNegative = 5.0
    """The cost of being behind."""
    beta: NonNegative = 0.05
    """The cost of being ahead."""
    inequity_trace_decay: Fraction = 0.0

    def standard_map(self) -> str | Sequence[str]:
        raise NotImplementedError

    def drawing(self) -> str | Sequence[str]:
        if self.map is None:
            return self.standard_map()
        return self.map if isinstance(self.map, str) else checked("map", self.map, TypeAdapter(list[str]))


class CleanupOptions(Options):
    world = "cleanup"
    symbols = ".#PABRSH"
    num_actions = 9

    waste_probability: Fraction | None = None
    """Of a new waste cell in a step. None is 1 - 0.5^(river cells), as in the published runs."""

    def standard_map(self) -> str:
        return maps.CLEANUP_MAP


class HarvestOptions(Options):
    world = "harvest"
    symbols = ".#PAB"

    regrowth_neighbours: Literal[8, 12] = 8
    """The cells whose apples seed a new one: the adjacent 8, as in the published runs, or all within distance 2."""

    def standard_map(self) -> str:
        return maps.HARVEST_MAP


class SwitchOptions(Options):
    world = "switch"
    symbols = ".#PDwW"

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
            "For the published map, leave the key out."
        )
    options = kind.given(dict(given))
    if options.inequity_averse_reward and options.num_agents < 2:
        raise ConfigError("`inequity_averse_reward` needs at least 2 agents.")
    for key in ("alpha", "beta", "inequity_trace_decay"):
        if getattr(options, key) != kind.model_fields[key].default and not options.inequity_averse_reward:
            notify(f"`{key}` has no effect without `inequity_averse_reward`.")
    if options.map is not None and "num_switches" in given:
        raise ConfigError("Give `map` or `num_switches`, not both: a map has its own switches.")
    return options
