"""What the manual points to exists."""

import re

import pytest
from support.jobs import ROOT

from manual.pages import PAGES, anchors_of, blocks_of, prose_of

FOLDERS = (
    r"\.ci|bench|cmake|docs|environments|examples|hostfiles|launcher|proto|scripts|tests|worker"
)
REPOSITORY_PATH = re.compile(rf"(?<![\w/.~$-])(?:{FOLDERS})/[\w./*@-]*")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def links_of(page):
    """The file and the anchor of each link that stays inside the repository."""
    for target in re.findall(r"\]\((?!\w+://)([^)\s]+)\)", prose_of(page)):
        name, _, anchor = target.partition("#")
        yield (page.parent / name).resolve() if name else page, anchor


@each_page
def test_links_and_anchors_lead_somewhere(page):
    for path, anchor in links_of(page):
        assert path.exists()
        assert not anchor or anchor in anchors_of(path), f"{path.name} has no #{anchor}"


@each_page
def test_named_paths_exist(page):
    code = re.findall(r"`([^`]+)`", prose_of(page)) + [block.text for block in blocks_of(page)]
    named = {path.rstrip("/.") for text in code for path in REPOSITORY_PATH.findall(text)}
    # Capitals mark a name that the reader fills in, or a file that a command makes.
    patterns = {re.sub(r"[A-Z][A-Z\d-]+[\w.]*$", "", path).rstrip("/") for path in named}
    assert [pattern for pattern in patterns if not any(ROOT.glob(pattern))] == []


def test_the_readme_leads_to_every_page():
    readme, *pages = PAGES
    assert set(pages) - {path for path, _ in links_of(readme)} == set()
