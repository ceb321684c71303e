"""The docs' experiment files and links."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FILES = [
    pytest.param(kind, text, id=f"{page.stem}-{index}")
    for page in PAGES
    for index, (kind, text) in enumerate(re.findall(r"```(yaml|json)\n(.*?)```", page.read_text(), re.DOTALL))
    if re.search(r'^  run: |"algorithm"', text, re.MULTILINE)
]


@pytest.mark.parametrize(("kind", "text"), FILES)
def test_an_example_file_passes_a_dry_run(rllib, tmp_path, kind, text):
    (tmp_path / f"example.{kind}").write_text(text)
    status, _, errors = rllib("train", "-f", f"example.{kind}", "--dry-run")
    assert status == 0, errors


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
