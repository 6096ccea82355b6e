"""The manual's pages, as prose and fenced blocks."""

import re
import textwrap
from dataclasses import dataclass

from support.jobs import ROOT

TOP_PAGES = [ROOT / name for name in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")]
PAGES = [*TOP_PAGES, *sorted((ROOT / "docs").glob("*.md"))]

BLOCK = re.compile(
    r"(?:^ *<!-- not run: (?P<excuse>[^\n]+?) -->\n+)?"
    r"^ *```(?P<language>\S*)\n(?P<text>.*?)^ *```$",
    re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    text: str
    excuse: str | None = None


def blocks_of(page):
    source = page.read_text()
    for found in BLOCK.finditer(source):
        line = source.count("\n", 0, found.start("language")) + 1
        text = textwrap.dedent(found["text"])
        yield Block(f"{page.name}:{line}", found["language"], text, found["excuse"])


def prose_of(page):
    return BLOCK.sub("", page.read_text())


def anchors_of(page):
    """The headings, as GitHub names them in a link."""
    headings = re.findall(r"^#+ (.+)$", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}
