"""The docs' experiment files, links and generated page."""

import re
import runpy
from pathlib import Path

import pytest

import rllib_evo

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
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


def test_the_page_of_settings_is_what_the_code_says():
    script = runpy.run_path(str(ROOT / "docs" / "write_settings.py"))
    assert script["PAGE"].read_text("utf-8") == script["page"](), "Run `make docs`."


def test_the_example_algorithm_learns_and_its_checkpoint_loads(ray_address, tmp_path):
    (source,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/adding-an-algorithm.md").read_text(), re.DOTALL)
    (tmp_path / "climber.py").write_text(source)
    config = runpy.run_path(str(tmp_path / "climber.py"))["ClimberConfig"]().environment("InvertedPendulum-v5")
    algorithm = config.training(seed=0, max_episode_steps=100, min_sample_timesteps_per_iteration=5000).build_algo()
    assert algorithm.train()["episode_reward_mean"] > 50  # untrained, the pole falls within 30 steps
    algorithm.save(tmp_path / "saved")
    assert rllib_evo.load_policy(tmp_path / "saved").act([0.1] * 4) == algorithm.get_policy().act([0.1] * 4)
    algorithm.stop()
