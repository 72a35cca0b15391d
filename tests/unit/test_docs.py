"""The manual's links, and the files and functions that it names, exist."""

import functools
import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from placement_checks.attribution import tolerances

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [README, ROOT / "CHANGELOG.md", *MANUAL]
# Pages name a source file by its path in the repository, or in the package.
BASES = (ROOT, ROOT / "placement_checks")
FOLDERS = {path.name for base in BASES for path in base.iterdir() if path.is_dir()} - {".venv", ".venv-cuda"}
RESULT_FOLDERS = {"placement-results", "placement-recordings"}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@functools.cache
def blocks(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def inline_parts(page):
    return [part for block in blocks(page) for part in block.children or ()]


def links(page):
    """The targets of the page's links and images, but for those on the web."""
    targets = [part.attrs.get("href") or part.attrs.get("src") for part in inline_parts(page)]
    return [target for target in targets if target and "://" not in target]


def anchors(page):
    """The anchors that GitHub gives to the page's headings."""
    tokens = blocks(page)
    headings = [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"]
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def source_references(page):
    """Each `folder/path` and `folder/file.py:name` in the page's code spans that begins with one of our folders."""
    spans = [part.content for part in inline_parts(page) if part.type == "code_inline"]
    words = [word for span in spans for word in span.split() if re.fullmatch(r"[\w.-]+/[\w./-]*(:[\w.]+)?", word)]
    return [word for word in words if word.partition("/")[0] in FOLDERS - RESULT_FOLDERS]


def exists(reference):
    path, _, name = reference.partition(":")
    path = path.removesuffix("/NAME")
    files = [base / path for base in BASES if (base / path).exists()]
    if not files or not name:
        return bool(files)
    source = files[0].read_text()
    return all(re.search(rf"^\s*(def |class ){part}\b|^{part}\b", source, re.MULTILINE) for part in name.split("."))


@each_page
def test_every_link_resolves(page):
    assert [link for link in links(page) if not resolves(page, link)] == []


@each_page
def test_no_two_headings_have_one_anchor(page):
    assert len(set(anchors(page))) == len(anchors(page))


@each_page
def test_the_source_that_a_page_names_exists(page):
    assert [reference for reference in source_references(page) if not exists(reference)] == []


def test_the_readme_lists_every_page():
    listed = {(ROOT / link).resolve() for link in links(README)}
    assert [page.name for page in MANUAL if page.resolve() not in listed] == []


def test_what_is_missing_is_noticed():
    assert not resolves(README, "docs/missing.md")
    assert not resolves(README, "docs/tutorial.md#missing")
    assert exists("checks/judge.py:judge")
    assert not exists("checks/judge.py:missing")
    assert not exists("checks/missing.py")
    assert "checks/judge.py:judge" in source_references(ROOT / "docs" / "architecture.md")


def test_the_table_of_tolerances_is_that_of_the_source():
    rows = re.findall(r"^\| `([A-Z_]+)` \| ([\d.]+) \|", (ROOT / "docs" / "architecture.md").read_text(), re.MULTILINE)
    in_source = {name: seconds for name, seconds in vars(tolerances).items() if name.isupper()}
    assert {name: float(seconds) for name, seconds in rows} == in_source
