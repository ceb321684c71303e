"""One seed, with an independent stream for each consumer."""

import zlib

import numpy as np


def stream(seed: int | None, consumer: str) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(zlib.crc32(consumer.encode()),)))


def draw_seeds(rng: np.random.Generator, count: int) -> list[int]:
    """Seeds for envs and jobs. They fit in 31 bits, which every simulator takes."""
    return [int(seed) for seed in rng.integers(2**31, size=count)]
