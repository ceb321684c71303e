"""One seed, with an independent stream for each consumer."""

import zlib
from typing import Any

import numpy as np


def stream(seed: int | None, consumer: str) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(zlib.crc32(consumer.encode()),)))


def draw_seeds(rng: np.random.Generator, count: int) -> list[int]:
    """Seeds for envs and jobs. They fit in 31 bits, which every simulator takes."""
    return [int(seed) for seed in rng.integers(2**31, size=count)]


def go_on_from(state: dict[str, Any], rng: np.random.Generator) -> None:
    """Restore a generator's position, but keep its own stream: with another seed, a restored run draws differently."""
    own_stream = {"inc": rng.bit_generator.state["state"]["inc"]}
    rng.bit_generator.state = state | {"state": state["state"] | own_stream}
