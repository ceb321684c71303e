"""From frames to a video file."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import imageio.v2 as imageio
import numpy as np
from PIL import Image, ImageDraw

from rllib_evo.settings import ConfigError

FORMATS = (".mp4", ".gif")
SMALLEST_SIDE = 256
_LINE_HEIGHT = 14
_FASTEST_GIF = 50
"""Frames a second. Browsers play anything faster at 10."""


def enlarged(frame: np.ndarray) -> np.ndarray:
    """Return it in RGB, with each pixel repeated until a person can follow it."""
    factor = -(-SMALLEST_SIDE // min(frame.shape[:2]))
    rgb = frame[..., :3] if frame.shape[2] >= 3 else frame[..., [0, 0, 0]]
    return rgb.repeat(factor, 0).repeat(factor, 1)


def captioned(frame: np.ndarray, text: str, lines: int) -> np.ndarray:
    """Add a band for this many lines of text below a frame."""
    image = Image.fromarray(np.pad(frame, ((0, lines * _LINE_HEIGHT + 4), (0, 0), (0, 0))))
    ImageDraw.Draw(image).multiline_text((4, len(frame) + 2), text, "white", spacing=3)
    return np.asarray(image)


@contextmanager
def recording(path: Path, fps: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that adds a frame. The file appears once it is whole."""
    options: dict[str, Any] = {"fps": fps, "macro_block_size": 1}
    if path.suffix.lower() == ".gif":
        options = {"duration": 1000 / min(fps, _FASTEST_GIF), "loop": 0}
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, f"video{path.suffix.lower()}")
        writer: Any = imageio.get_writer(draft, **options)
        with writer:
            yield lambda frame: writer.append_data(_with_even_sides(frame))
        try:
            path.write_bytes(draft.read_bytes())
        except OSError as error:
            raise ConfigError(f"Cannot write {path}: {error.strerror}.") from None


def mp4(frames: Iterable[np.ndarray], fps: float) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        with recording(path := Path(scratch, "video.mp4"), fps) as add:
            for frame in frames:
                add(frame)
        return path.read_bytes()


def _with_even_sides(frame: np.ndarray) -> np.ndarray:
    """H.264 needs them."""
    return np.pad(frame, ((0, frame.shape[0] % 2), (0, frame.shape[1] % 2), (0, 0)), "edge")
