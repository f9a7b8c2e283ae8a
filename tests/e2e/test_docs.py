"""The manual's examples work."""

import re
import shlex

import pytest

from jobtide.config.kafka import Kafka
from jobtide.config.settings import Config, Source, load_config
from jobtide.schedulers.registry import FORMATS
from tests.support.kit import EXAMPLES, ROOT, jobtide

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_readme_shows_real_output_and_the_queries_run(site):
    site.ingest(EXAMPLES / "slurm", EXAMPLES / "workqueue", options=("--tz", "UTC", "--cluster", "lab"))
    shown = re.findall(r"^\$ jobtide (.*)\n((?:[^$`].*\n)+)", PAGES[0].read_text(), re.MULTILINE)
    assert len(shown) == 2
    for command, output in shown:
        assert jobtide(*shlex.split(command), "--lake", site.lake).out == output
    queries = re.findall(r"^jobtide ((?:events|sql) .*)", (ROOT / "docs" / "events.md").read_text(), re.MULTILINE)
    assert queries and all(jobtide(*shlex.split(query), "--lake", site.lake).out.count("\n") > 1 for query in queries)


def test_the_config_page_is_valid_and_names_every_key(site):
    page = (ROOT / "docs" / "configuration.md").read_text()
    assert load_config(site.write("example.toml", re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])).kafka
    keys = {*Config.model_fields, *Kafka.model_fields, *Source.model_fields}
    assert not {key for key in keys if not re.search(rf"`\[*{key}\b", page)}


def test_every_format_is_listed():
    assert not [name for name in FORMATS if f"| `{name}` |" not in (ROOT / "docs" / "formats.md").read_text()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert all((page.parent / link).exists() for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()))
