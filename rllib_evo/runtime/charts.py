"""The kinds of chart that an algorithm can ask `rllib report` for. Keys are those of its results, with slashes."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class ChartSpec:
    title: str
    y_label: str
    labels: dict[str, str]
    """Of the lines, by their keys."""

    @property
    def patterns(self) -> list[str]:
        """Of the keys that must be read from the logs."""
        return [re.escape(key) for key in self.labels]


class AcrossGroups(ChartSpec):
    """One key against the steps, with a curve for each group of trials."""


class Magnitudes(AcrossGroups):
    """The same on a logarithmic axis, where one run that blows up does not flatten the others."""


class WithinGroup(ChartSpec):
    """Several keys against the steps."""


class ByAgent(ChartSpec):
    """A curve for each agent, whose name follows the key."""

    @property
    def patterns(self) -> list[str]:
        return [f"{pattern}.+" for pattern in super().patterns]


class ByGradientStep(ChartSpec):
    """The last result's values, where `{step}` in a key counts from 0."""

    @property
    def patterns(self) -> list[str]:
        return [pattern.replace(re.escape("{step}"), r"\d+") for pattern in super().patterns]


@dataclass(frozen=True)
class ByStage(ChartSpec):
    """The values at the end of each round's stages."""

    round_key: str
    stage_key: str
    """Its values are names."""
    skipped: tuple[str, ...] = ()

    @property
    def patterns(self) -> list[str]:
        return [*super().patterns, re.escape(self.round_key), re.escape(self.stage_key)]
