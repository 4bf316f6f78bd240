"""The README and the guides, held to the product."""

import re
import shutil
import sys

import pytest

from tests.guides import ROOT, blocks

GUIDES = sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/*.md"))


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
@pytest.mark.parametrize("page", [page for page in ["README.md", *GUIDES] if blocks(page)])
def test_the_code_on_a_page_runs_from_top_to_bottom(start_router, page):
    for block in blocks(page):
        block.compile()
    if whole := [block for block in blocks(page) if not block.marked("fragment")]:
        router = start_router()
        (router.folder / ".venv").symlink_to(sys.prefix)
        shutil.copytree(ROOT / "examples", router.folder / "examples")
        for block in whole:
            block.run(router.folder, router.port)


def test_the_readme_lists_every_guide():
    assert set(GUIDES) <= set(re.findall(r"\]\((docs/[\w-]+\.md)\)", (ROOT / "README.md").read_text()))
