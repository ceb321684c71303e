"""Pictures of a MuJoCo model, without a display.

Gymnasium's renderer is not used: closing one of its envs corrupts the frames of the others in the process.
"""

import atexit
import importlib
import os
import sys
from ctypes.util import find_library
from functools import cache
from typing import Any

import mujoco
import numpy as np

from rllib_evo.settings import ConfigError

_LIBRARIES = {"osmesa": "OSMesa", "egl": "EGL"}
"""In order of choice. EGL can be installed and still have no device to draw on."""
_SWITCHED_ON, _SWITCHED_OFF = ("enable", "enabled", "on", "true", "1"), ("disable", "disabled", "off", "false", "0")
"""Values of MUJOCO_GL that MuJoCo takes, and that name no library."""
_MOST_GEOMS = 10_000


class Camera:
    """`view` is the name of one of the model's cameras, or the attributes of a free one."""

    def __init__(self, model: mujoco.MjModel, size: int, view: str | dict[str, Any], *, cheap: bool) -> None:
        """`cheap` drops shadows, reflections and antialiasing, which is 10 to 150 times as fast without a GPU."""
        self._model, self._size = model, size
        model.vis.global_.offwidth = model.vis.global_.offheight = size
        self._scene, self._options = mujoco.MjvScene(model, _MOST_GEOMS), mujoco.MjvOption()
        if cheap:
            quality = model.vis.quality
            quality.offsamples, quality.numslices, quality.numstacks, quality.numquads = 0, 8, 4, 1
            quality.shadowsize = 0
            for flag in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
                self._scene.flags[flag] = False
        _gl_context().make_current()
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self.point(view)

    def point(self, view: str | dict[str, Any]) -> None:
        self._view = mujoco.MjvCamera()
        if isinstance(view, str):
            self._view.type, self._view.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, self._model.camera(view).id
        else:
            mujoco.mjv_defaultFreeCamera(self._model, self._view)
            for name, value in view.items():
                setattr(self._view, name, value)

    def reload_texture(self, texture: int) -> None:
        _gl_context().make_current()
        mujoco.mjr_uploadTexture(self._model, self._context, texture)

    def picture(self, data: mujoco.MjData) -> np.ndarray:
        """Return uint8 [size, size, 3]."""
        pixels, area = np.empty((self._size, self._size, 3), np.uint8), mujoco.MjrRect(0, 0, self._size, self._size)
        _gl_context().make_current()
        mujoco.mjv_updateScene(
            self._model, data, self._options, None, self._view, mujoco.mjtCatBit.mjCAT_ALL, self._scene
        )
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        mujoco.mjr_render(area, self._scene, self._context)
        mujoco.mjr_readPixels(pixels, None, area, self._context)
        return pixels[::-1].copy()

    def close(self) -> None:
        _gl_context().make_current()  # or another context's buffers with the same numbers would be freed
        self._context.free()


def usual_view(env: Any) -> str | dict[str, Any]:
    """Return the view that a Gymnasium MuJoCo env would render."""
    renderer = env.mujoco_renderer
    if renderer.camera_id not in (None, -1) and (name := env.model.camera(renderer.camera_id).name):
        return str(name)
    return dict(renderer.default_cam_config or {})


@cache
def _gl_context() -> Any:
    """One for the process, which lives as long as it does."""
    given = os.environ.get("MUJOCO_GL", "").strip().lower()
    if given in _SWITCHED_OFF:
        raise ConfigError(f"MUJOCO_GL is `{given}`, which switches MuJoCo's drawing off. Unset it.")
    backend = "glfw" if given in ("glx", "wgl") else None if given in _SWITCHED_ON else given
    backend = backend or ("glfw" if sys.platform != "linux" else None)
    backend = backend or next((name for name, library in _LIBRARIES.items() if find_library(library)), None)
    advice = "Install OSMesa (on Debian: apt install libosmesa6), or EGL and set MUJOCO_GL=egl."
    if backend is None:
        raise ConfigError(f"Drawing a MuJoCo model needs a GL library, and there is none. {advice}")
    try:
        context = importlib.import_module(f"mujoco.{backend}").GLContext(1, 1)
    except Exception as error:  # PyOpenGL raises anything when its library is missing
        raise ConfigError(f"MuJoCo cannot draw with `{backend}`: {error}. {advice}") from error
    atexit.register(context.free)  # by the time it is collected, PyOpenGL is gone
    return context
