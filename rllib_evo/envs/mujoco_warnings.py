"""Gymnasium's own models draw deprecation warnings, which MuJoCo also writes to a file."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

logger = logging.getLogger(__name__)


@contextmanager
def mujoco_warnings_logged() -> Iterator[None]:
    import mujoco

    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(logger.debug)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(handler)
