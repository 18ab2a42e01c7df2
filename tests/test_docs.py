"""The manual agrees with the settings and commands, and its links hold. tests/client/test_manual.py runs its code."""

import re
from pathlib import Path

import pytest
import typer
from pydantic import TypeAdapter

from pgengine_server.cli import app
from pgengine_server.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_table_of_settings_has_each_setting_with_its_default():
    section = (ROOT / "docs/operations.md").read_text().partition("\n## Settings\n")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| `([A-Z_]+)` \| (.*?) \|", section, re.MULTILINE)
    assert sorted(name.lower() for name, _ in rows) == sorted(Settings.model_fields)
    for name, shown in rows:
        field = Settings.model_fields[name.lower()]
        if field.default in (None, ()):
            assert shown in ("none", "embedded"), name
        else:
            assert TypeAdapter(field.annotation).validate_python(re.sub("[`,]", "", shown)) == field.default, name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_names_only_variables_that_are_read(page):
    known = {name.upper() for name in Settings.model_fields} | {"URL", "BIND", "PORT", "EXTRAS"}
    assert set(re.findall(r"PGENGINE_(?!TEST_)([A-Z_]+)", page.read_text())) <= known


def test_the_commands_and_options_in_the_prose_exist():
    root = typer.main.get_command(app)
    for page in PAGES:
        for line in re.findall(r"`pgengine ([a-z][^`]*)`", page.read_text()):
            command, words = root, line.split()
            while words and words[0] != "…" and hasattr(command, "commands"):
                command = command.commands.get(words.pop(0))
                assert command, (page.name, line)
            options = {name for each in command.params for name in (*each.opts, *each.secondary_opts)}
            assert {word for word in words if word.startswith("-")} <= options, (page.name, line)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings], anchor
