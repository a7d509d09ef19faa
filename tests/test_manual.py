"""The manual's links resolve, and its tutorials run and print what they show."""

import os
import re
import shlex
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.replays import COMMAND

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# The tutorial's commands must use this interpreter, whatever the PATH holds.
PRELUDE = f"""
set -eo pipefail
oddwatch() {{ {shlex.join(COMMAND)} "$@"; }}
python() {{ {shlex.quote(sys.executable)} "$@"; }}
"""


def prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def anchors(page):
    """The anchors that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings)
    return {f"{name}-{n}" if n else name for name, count in counts.items() for n in range(count)}


def broken_links(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    return broken


def tutorial_steps(name):
    """Each shell block of the numbered sections, and the output that is shown after it."""
    sections = re.split(r"^## ", (ROOT / "docs" / name).read_text(), flags=re.MULTILINE)
    blocks = CODE_BLOCK.findall("".join(text for text in sections if text[0].isdigit()))
    assert [language for language, _ in blocks] == ["sh", "text"] * (len(blocks) // 2)
    texts = [text for _, text in blocks]
    return list(zip(texts[::2], texts[1::2], strict=True))


def lines_without_numbers(text):
    """The figures depend on rounding and on the detector's tuning, so only words are compared."""
    return [re.sub(r"\d[\d,.]*(e-\d+)?", "0", line) for line in text.splitlines()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    assert broken_links(page) == []


def test_a_missing_file_or_anchor_is_found(tmp_path):
    (page := tmp_path / "page.md").write_text(
        "# The `run` step\n```sh\n# comment\n```\n"
        "[a](#the-run-step) [b](page.md) [c](https://example.com) [d](#comment) [e](gone.md)\n"
    )
    assert broken_links(page) == ["#comment", "gone.md"]


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\(docs/(\w+\.md)\)", prose(ROOT / "README.md")))
    assert listed == {page.name for page in (ROOT / "docs").glob("*.md")}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tutorial.md", "payments_tutorial.md"])
def test_a_tutorial_runs_and_prints_what_it_shows(name, tmp_path):
    environment = {key: text for key, text in os.environ.items() if not key.startswith("ODDWATCH_")}
    steps = tutorial_steps(name)
    assert steps
    for commands, shown in steps:
        done = subprocess.run(
            ["bash", "-c", PRELUDE + commands],
            cwd=tmp_path,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=180,
        )
        assert done.returncode == 0, commands + done.stdout
        printed = iter(lines_without_numbers(done.stdout))
        for line in lines_without_numbers(shown):
            # Searching the iterator consumes it, so the lines must also come in this order.
            assert line.strip() == "..." or line in printed, commands + done.stdout
