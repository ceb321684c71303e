"""Frames of an env that was not built to be rendered."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

import numpy as np

from rllib_evo import overriding
from rllib_evo.settings import ConfigError

VIDEO_SIZE = 320


@contextmanager
def filming(env: Any) -> Iterator[Callable[[], np.ndarray]]:
    """Yield a function that draws the env as it stands."""
    inner = env.unwrapped
    if env.render_mode == "rgb_array":
        yield env.render
    elif hasattr(inner, "mujoco_renderer"):
        from rllib_evo.envs.camera import Camera, usual_view  # MuJoCo is slow to import

        with closing(Camera(inner.model, VIDEO_SIZE, usual_view(inner), cheap=True)) as camera:
            yield partial(camera.picture, inner.data)
    elif "rgb_array" in inner.metadata.get("render_modes", ()):
        with ExitStack() as stack:
            # Many of PettingZoo's leave the drawing to a simulator in `env`, which has its own copy of the mode.
            for part in (inner, getattr(inner, "env", None)):
                if hasattr(part, "render_mode"):
                    stack.enter_context(overriding.attribute(part, "render_mode", "rgb_array"))
            yield inner.render
    else:
        raise ConfigError(f"A video needs an env with the render mode `rgb_array`, which {inner} lacks.")
