"""The manual's requests and library examples work, and its links lead somewhere."""

import json
import re
from pathlib import Path

import pytest

import pgengine

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("text", blocks("docs/textbook.md", "json"), ids=lambda text: re.search(r"/(\w+)", text)[1])
def test_a_textbook_request_runs(text):
    request = json.loads(text)
    if request.pop("kind", "train") == "train":
        assert pgengine.train(**request | {"total_steps": 500}, seed=0).evaluation.episodes == 20
    else:
        assert pgengine.analyze(**request, estimates=2, critic_batches=2).reference.exact


@pytest.mark.parametrize("page", ["README.md", "docs/library.md"])
def test_the_library_examples_run_and_save_a_policy(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for code in blocks(page, "python"):
        exec(code, {})
    (saved,) = tmp_path.glob("*.safetensors")
    assert pgengine.load(saved).info.step > 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings], anchor
