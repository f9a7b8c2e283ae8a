"""The manual's examples work, its reference is current, and its links lead somewhere."""

import ast
import re
import shlex
from pathlib import Path

import pytest

from jobtide.config.page import Page
from jobtide.config.settings import load_config
from jobtide.schedulers.registry import FORMATS
from scripts import reference
from tests.support.kit import EXAMPLES, ROOT, jobtide
from tests.support.manual import is_shown, page_named, session

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_readme_shows_real_output_and_the_queries_run(site):
    site.ingest(*filter(Path.is_dir, sorted(EXAMPLES.glob("[!_]*"))), options=("--tz", "UTC", "--cluster", "lab"))
    [(command, shown)] = session(PAGES[0].read_text())
    assert is_shown(shown, jobtide(*shlex.split(command)[1:], "--lake", site.lake).out)
    queries = re.findall(r"^jobtide ((?:events|sql) .*)", page_named("events.md"), re.MULTILINE)
    assert queries and all(jobtide(*shlex.split(query), "--lake", site.lake).out.count("\n") > 1 for query in queries)


@pytest.mark.parametrize("name", reference.PAGES)
def test_the_reference_is_current(name):
    assert page_named(name) == reference.PAGES[name](), "run `python -m scripts.reference`"


def test_a_config_key_needs_a_description(monkeypatch):
    monkeypatch.setitem(Page.model_fields, "colour", Page.model_fields["prefix"])
    with pytest.raises(ValueError, match=r"page\.colour"):
        reference.config_keys()


def test_the_example_config_is_valid(site):
    example = re.search(r"```toml\n(.*?)```", page_named("configuration.md"), re.DOTALL)[1]
    assert load_config(site.write("example.toml", example)).kafka


def test_troubleshooting_quotes_messages_that_the_source_has():
    trees = (ast.parse(path.read_text()) for part in ("pipeline", "connectors") for path in (ROOT / part).rglob("*.py"))
    nodes = (node for tree in trees for node in ast.walk(tree))
    source = "\n".join(node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
    messages = re.findall(r"^\| `(.*?)` \|", page_named("troubleshooting.md"), re.MULTILINE)
    assert messages and not [part for each in messages for part in each.split("…") if part.strip() not in source]


def test_every_format_is_listed():
    assert not [name for name in FORMATS if f"| `{name}` |" not in page_named("formats.md")]


def test_the_readme_lists_every_page():
    manual = PAGES[0].read_text().partition("## The manual")[2]
    assert not [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in manual]


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / link if link else page
        assert target.exists() and (not anchor or anchor in anchors_of(target)), f"{link}#{anchor}"
