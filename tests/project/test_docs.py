"""The documentation's examples run, and its links lead somewhere."""

import os
import pathlib
import re
import subprocess
import sys

import markdown_it
import pytest

import hybrid.demo

ROOT = pathlib.Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def tokens(page):
    return markdown_it.MarkdownIt("commonmark").enable("table").parse(page.read_text())


def examples(page, language):
    return [token for token in tokens(page) if token.type == "fence" and token.info == language]


def pages_with(language):
    return pytest.mark.parametrize("page", [p for p in PAGES if examples(p, language)], ids=lambda page: page.name)


def run(command, folder):
    path = f"{pathlib.Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        command, cwd=folder, env={**os.environ, "PATH": path}, capture_output=True, text=True, timeout=600
    )
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]


@pages_with("python")
def test_python_examples_run_in_order(page, tmp_path):
    lines = [""] * len(page.read_text().splitlines())  # A traceback's line numbers are then the page's.
    for example in examples(page, "python"):
        code = example.content.splitlines()
        lines[example.map[0] + 1 : example.map[0] + 1 + len(code)] = code
    (tmp_path / "page_examples.py").write_text("\n".join(lines))
    run([sys.executable, "page_examples.py"], tmp_path)


@pages_with("console")
def test_console_examples_run_in_order(page, tmp_path):
    """A console block's commands start with "$ ". They may use models/, as in a checkout."""
    (tmp_path / "models").symlink_to(hybrid.demo.MODEL.parent)
    text = "".join(example.content for example in examples(page, "console")).replace("\\\n", "")
    run(["bash", "-euo", "pipefail", "-c", "\n".join(re.findall(r"^\$ (.*)", text, re.MULTILINE))], tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_lead_to_files(page):
    targets = [
        child.attrs.get("href") or child.attrs["src"]
        for token in tokens(page)
        for child in token.children or ()
        if child.type in ("link_open", "image")
    ]
    files = [target.partition("#")[0] for target in targets if "://" not in target]
    assert [file for file in files if not (page.parent / file).exists()] == []


def test_the_index_lists_every_page():
    index = (ROOT / "docs" / "README.md").read_text()
    assert [page.name for page in PAGES if page.name != "README.md" and f"({page.name})" not in index] == []
