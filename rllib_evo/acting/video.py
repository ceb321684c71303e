"""From frames to a video file."""

from collections.abc import Sequence

import imageio.v3 as imageio
import numpy as np
from PIL import Image, ImageDraw

SMALLEST_SIDE = 256
_LINE_HEIGHT = 14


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


def mp4(frames: Sequence[np.ndarray], fps: float) -> bytes:
    height, width, _ = frames[0].shape
    padded = np.pad(np.array(frames), ((0, 0), (0, height % 2), (0, width % 2), (0, 0)), "edge")  # H.264 needs that
    return imageio.imwrite("<bytes>", padded, extension=".mp4", plugin="FFMPEG", fps=fps, macro_block_size=1)
