"""Overrides of how a MuJoCo model looks. They change a copy that is only drawn, so they cannot change how it moves."""

import copy
import warnings
from typing import Any, Literal, Self

import mujoco
import numpy as np
from pydantic import model_validator

from rllib_evo.envs.camera import Camera, usual_view
from rllib_evo.envs.mujoco_warnings import mujoco_warnings_logged
from rllib_evo.envs.options import Section
from rllib_evo.envs.transfer.overrides import Colour, ids_of
from rllib_evo.settings import ConfigError, Fraction, Number, Positive

Vector = tuple[Number, Number, Number]
_STAR_SHARE = 0.01
_TEXTURE = {"builtin": mujoco.mjtBuiltin.mjBUILTIN_FLAT, "width": 100, "height": 100}


class Sky(Section):
    pattern: Literal["flat", "gradient", "stars", "checker", "noise"] = "flat"
    colour: Colour
    second_colour: Colour = (0, 0, 0)


class Floor(Sky):
    colour: Colour | None = None  # type: ignore[assignment]
    reflectance: Fraction | None = None
    scale: Positive = 1
    """Of its extent. The tiles keep their size."""

    @model_validator(mode="after")
    def _check_paint(self) -> Self:
        if self.colour is None and self.model_fields_set & {"pattern", "second_colour"}:
            raise ValueError("to be painted, it needs a `colour`")
        return self


class Geom(Section):
    colour: Colour


class Headlight(Section):
    diffuse: Colour | None = None
    ambient: Colour | None = None
    specular: Colour | None = None
    tint: Colour = (1, 1, 1)
    """Multiplies those three."""


class Light(Headlight):
    position: Vector | None = None
    direction: Vector | None = None
    kind: Literal["spot", "directional"] | None = None
    shadow: bool | None = None


class FreeCamera(Section):
    azimuth: Number | None = None
    elevation: Number | None = None
    distance: Positive | None = None
    lookat: Vector | None = None


class ModelCamera(Section):
    name: str = "track"
    position: Vector | None = None
    xyaxes: tuple[Number, Number, Number, Number, Number, Number] | None = None
    aim_at: str | None = None
    """A body, as it stands at first."""
    turn: Vector = (0, 0, 0)
    """Degrees about its own axes, after the others."""

    @model_validator(mode="after")
    def _check_aim(self) -> Self:
        if self.xyaxes is not None and self.aim_at is not None:
            raise ValueError("it takes `xyaxes` or `aim_at`, not both")
        return self


class Look(Section):
    sky: Sky | None = None
    floor: Floor | None = None
    geoms: dict[str, Geom] = {}
    light: Light | None = None
    """The model's first."""
    headlight: Headlight | None = None
    camera: ModelCamera | None = None
    free_camera: FreeCamera | None = None

    @model_validator(mode="after")
    def _check_view(self) -> Self:
        if self.camera and self.free_camera:
            raise ValueError("it takes `camera` or `free_camera`, not both")
        return self


_FIELDS = (
    *("geom_rgba", "geom_size", "mat_reflectance", "mat_texrepeat", "cam_pos", "cam_quat"),
    *(f"light_{name}" for name in ("diffuse", "ambient", "specular", "pos", "dir", "type", "castshadow")),
)
_STRENGTHS = ("diffuse", "ambient", "specular")


class Studio:
    """Draws a Gymnasium MuJoCo env in some look."""

    def __init__(self, env: Any, looks: list[Look], size: int, *, cheap: bool) -> None:
        """`looks` are those that it must be able to show. No GL is needed until the first picture."""
        self.model = _compiled(env.fullpath, looks)
        self._nominal, self._data = copy.copy(self.model), mujoco.MjData(self.model)
        self._size, self._cheap, self._usual_view = size, cheap, usual_view(env)
        self._camera: Camera | None = None
        for look in looks:
            self.show(look, np.random.default_rng(0))

    def show(self, look: Look, rng: np.random.Generator) -> None:
        model, nominal = self.model, self._nominal
        for name in _FIELDS:
            getattr(model, name)[:] = getattr(nominal, name)
        for pattern, geom in look.geoms.items():
            model.geom_rgba[ids_of(pattern, "geom", model), :3] = geom.colour
        if look.sky:
            self._paint(list(model.tex_type).index(mujoco.mjtTexture.mjTEXTURE_SKYBOX), look.sky, rng)
        if look.floor:
            self._lay(look.floor, rng)
        if look.headlight:
            _shine(model.vis.headlight, nominal.vis.headlight, look.headlight)
        if look.light:
            self._place(look.light)
        self._view = self._aim(look.camera) if look.camera else self._usual_view
        if look.free_camera:
            usual = self._usual_view if isinstance(self._usual_view, dict) else {}
            self._view = usual | look.free_camera.model_dump(exclude_none=True)
        mujoco.mj_setConst(model, self._data)
        if self._camera:
            self._camera.point(self._view)

    def picture(self, positions: np.ndarray) -> np.ndarray:
        self._camera = self._camera or Camera(self.model, self._size, self._view, cheap=self._cheap)
        self._pose(positions)
        return self._camera.picture(self._data)

    def close(self) -> None:
        if self._camera:
            self._camera.close()
        self._camera = None

    def _pose(self, positions: np.ndarray) -> None:
        self._data.qpos[:] = positions
        for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_camlight, mujoco.mj_tendon):
            stage(self.model, self._data)

    def _paint(self, texture: int, paint: Sky, rng: np.random.Generator) -> None:
        model = self.model
        height, width, start = model.tex_height[texture], model.tex_width[texture], model.tex_adr[texture]
        pixels = model.tex_data[start : start + height * width * model.tex_nchannel[texture]].reshape(height, width, -1)
        is_sky = model.tex_type[texture] == mujoco.mjtTexture.mjTEXTURE_SKYBOX
        mix = _pattern(paint.pattern, height, width, rng, is_cube=is_sky and height == 6 * width)[..., None]
        pixels[..., :3] = 255 * ((1 - mix) * paint.colour + mix * paint.second_colour)
        if paint.pattern == "stars":
            pixels[np.random.default_rng(0).random((height, width)) < _STAR_SHARE] = 255
        if self._camera:
            self._camera.reload_texture(texture)

    def _lay(self, floor: Floor, rng: np.random.Generator) -> None:
        model = self.model
        geom = ids_of("floor", "geom", model)[0]
        material = model.geom_matid[geom]
        model.geom_size[geom, :2] *= floor.scale
        if not model.mat_texuniform[material]:
            model.mat_texrepeat[material] *= floor.scale
        if floor.reflectance is not None:
            model.mat_reflectance[material] = floor.reflectance
        if floor.colour is not None:
            model.geom_rgba[geom, :3] = 1  # it multiplies the texture
            self._paint(model.mat_texid[material].max(), floor, rng)

    def _place(self, light: Light) -> None:
        own = self.model.light(0)
        _shine(own, self._nominal.light(0), light)
        kind = light.kind and getattr(mujoco.mjtLightType, f"mjLIGHT_{light.kind.upper()}")
        given = {"pos": light.position, "dir": light.direction, "type": kind, "castshadow": light.shadow}
        for name, value in given.items():
            if value is not None:
                getattr(self.model, f"light_{name}")[0] = value
        mujoco.mju_normalize3(own.dir)
        if light.kind == "spot" and own.cutoff > 90:  # OpenGL has no wider cone
            own.cutoff = 45

    def _aim(self, camera: ModelCamera) -> str:
        own = self.model.camera(ids_of(camera.name, "camera", self.model)[0])
        own.pos[:] = own.pos if camera.position is None else camera.position
        axes = None if camera.xyaxes is None else np.reshape(camera.xyaxes, (2, 3))
        if camera.aim_at is not None:
            mujoco.mj_setConst(self.model, self._data)
            self._pose(self.model.qpos0)
            ahead = self._data.xpos[ids_of(camera.aim_at, "body", self.model)[0]] - self._data.cam_xpos[own.id]
            right = np.cross(ahead, (0, 0, 1))
            axes = np.array([right, np.cross(right, ahead)])
        if axes is not None:
            x, z = axes[0], np.cross(*axes)
            if not z.any():
                raise ConfigError(f"The camera's axes, {axes.tolist()}, should not be parallel.")
            frame = np.stack([x, np.cross(z, x), z], axis=1)
            mujoco.mju_mat2Quat(own.quat, (frame / np.linalg.norm(frame, axis=0)).ravel())
        mujoco.mju_quatIntegrate(own.quat, np.radians(camera.turn), 1)
        return str(own.name)


def _compiled(path: str, looks: list[Look]) -> mujoco.MjModel:
    """A sky, a light or a floor's texture that the model lacks can be added only before it is compiled."""
    with mujoco_warnings_logged(), warnings.catch_warnings(action="ignore"):
        spec = mujoco.MjSpec.from_file(path)
        sky = mujoco.mjtTexture.mjTEXTURE_SKYBOX
        if any(look.sky for look in looks) and all(texture.type != sky for texture in spec.textures):
            spec.add_texture(name="added sky", type=sky, **_TEXTURE)
        if any(look.light for look in looks) and not spec.lights:
            spec.worldbody.add_light()
        floor = next((geom for geom in spec.geoms if geom.name == "floor"), None)
        if (
            any(look.floor for look in looks)
            and floor
            and not (floor.material and any(spec.material(floor.material).textures))
        ):
            spec.add_texture(name="added floor", type=mujoco.mjtTexture.mjTEXTURE_2D, **_TEXTURE)
            material = spec.add_material(name="added floor", texuniform=True)
            material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = floor.material = "added floor"
        return spec.compile()


def _shine(own: Any, nominal: Any, light: Headlight) -> None:
    for name in _STRENGTHS:
        getattr(own, name)[:] = np.multiply(getattr(light, name) or getattr(nominal, name), light.tint)


def _pattern(name: str, height: int, width: int, rng: np.random.Generator, *, is_cube: bool) -> np.ndarray:
    """Return each pixel's share of the second colour. A cube's faces lie one below the other."""
    side = width if is_cube else height
    rows, columns = np.indices((height, width))
    if name == "checker":
        return ((2 * rows // side + 2 * columns // width) % 2).astype(float)
    if name == "noise":
        return rng.random((height, width))
    if name == "flat":
        return np.zeros((height, width))
    down = rows % side / side
    return np.select([rows // side == 2, rows // side == 3], [0, 1], down) if is_cube else down
