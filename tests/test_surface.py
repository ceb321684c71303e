"""The first promise: a program written against a release keeps working."""

import re
from pathlib import Path

import pytest
import surface

import rllib_evo

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def current():
    return surface.current()


def test_nothing_that_was_released_has_gone(current):
    assert surface.recorded() - current == set(), "Give the upgrade step in CHANGELOG.md, and edit surface.yaml."


def test_nothing_is_public_by_accident(current):
    assert current - surface.recorded() == set(), "If these are meant to stay for good, run `python tests/surface.py`."


def test_every_current_name_is_in_the_docs(current):
    text = "\n".join(page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    quoted = " ".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL))
    words = {
        re.split("[./]", re.split("[=@]", name)[0].rstrip("/"))[-1] for kind, _, name in current if "older" not in kind
    }
    assert {word for word in words if not re.search(rf"(?<![\w-]){re.escape(word)}(K|(?![\w-]))", quoted)} == set()


def test_each_public_name_can_be_imported_with_its_types():
    assert all(hasattr(rllib_evo, name) for name in rllib_evo.__all__)
    assert Path(rllib_evo.__file__).with_name("py.typed").exists()
