"""The manual's code runs, and its links lead somewhere."""

import re
import subprocess
import sys

import pytest
import typer.main

from onceward import Settings
from onceward.cli.base import cli
from tests.rig import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))]
PYTHON = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
FENCED = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks_of(page):
    return PYTHON.findall(page.read_text())


@pytest.mark.parametrize("page", list(filter(blocks_of, PAGES)), ids=name_of)
def test_a_pages_code_runs(page, tmp_path):
    """A block that opens with `# NAME.py` is saved under that name. The others make one file together."""
    files = {}
    for block in blocks_of(page):
        named = re.match(r"# (\w+\.py)\n", block)
        files.setdefault(named[1] if named else "page.py", []).append(block)
    for name, blocks in files.items():
        (tmp_path / name).write_text("\n\n".join(blocks))
    for name, blocks in files.items():
        has_tests = any(re.search(r"^(async )?def test_", block, re.MULTILINE) for block in blocks)
        argv = ["-m", "pytest", "-q", "--asyncio-mode=auto", name] if has_tests else ["-c", f"import {name[:-3]}"]
        ran = subprocess.run([sys.executable, *argv], cwd=tmp_path, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stdout + ran.stderr


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_a_pages_command_lines_name_real_commands_and_flags(page):
    text = page.read_text().replace("\\\n", " ")
    for line in re.findall(r"(?:^|`)onceward ([a-z][^`\n#]*)", text, re.MULTILINE):
        command, words = typer.main.get_command(cli), line.split()
        while words and hasattr(command, "commands"):
            assert words[0] in command.commands, line
            command = command.commands[words.pop(0)]
        flags = {"--help", *(flag for each in command.params for flag in (*each.opts, *each.secondary_opts))}
        assert {word for word in words if re.fullmatch(r"--[a-z-]+", word)} <= flags, line


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_a_pages_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", FENCED.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link


def test_the_readme_lists_every_page_and_the_reference_every_setting():
    readme, reference = (ROOT / "README.md").read_text(), (ROOT / "docs/reference.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []
    assert [name for name in Settings.model_fields if f"`{name}`" not in reference] == []
