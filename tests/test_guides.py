"""The README and the docs, held to the product and to each other."""

import re
import shutil
import sys

import pytest

from tests.guides import ROOT, blocks


def pages(*patterns):
    return sorted(str(path.relative_to(ROOT)) for pattern in patterns for path in ROOT.glob(pattern))


def prose(path):
    return re.sub(r"(?ms)^ *```.*?^ *```$", "", path.read_text())


def links(page):
    """The file and the anchor of each relative link on a page."""
    path = ROOT / page
    for target in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(path)):
        file, _, anchor = target.partition("#")
        yield (path.parent / file if file else path).resolve(), anchor


def anchors(path):
    headings = re.findall(r"(?m)^#+ (.*)", prose(path))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


DOCS = pages("docs/**/*.md")


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
@pytest.mark.parametrize("page", [page for page in ["README.md", *DOCS] if blocks(page)])
def test_the_code_on_a_page_runs_from_top_to_bottom(start_router, page):
    for block in blocks(page):
        block.compile()
    if whole := [block for block in blocks(page) if not block.marked("fragment")]:
        router = start_router()
        (router.folder / ".venv").symlink_to(sys.prefix)
        shutil.copytree(ROOT / "examples", router.folder / "examples", ignore=shutil.ignore_patterns("node_modules"))
        for block in whole:
            block.run(router.folder, router.port)


def test_the_index_lists_every_page():
    listed = {file for file, _ in links("docs/README.md")}
    assert [page for page in DOCS if (ROOT / page).resolve() not in listed] == ["docs/README.md"]


@pytest.mark.parametrize("page", [*DOCS, *pages("README.md", "CHANGELOG.md", "examples/**/*.md")])
def test_every_relative_link_leads_to_a_file_and_a_heading_that_exist(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []
