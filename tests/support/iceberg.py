"""Reads back what jobtide has published."""

from collections import Counter

import jobtide as api
from jobtide.config.settings import load_config
from jobtide.iceberg.publication import open_catalog
from jobtide.model.schemas import FAMILIES
from tests.support.kit import jobtide

TABLES = [*(f"{family}_events" for family in FAMILIES), "gpu_samples", "jobs", "gpu_allocations", "statement_lines"]


def local():
    return '[iceberg]\ncatalog = { type = "sql", uri = "sqlite:///catalog.db", warehouse = "warehouse" }\n'


def publish(site, status=0):
    result = jobtide("publish", "--config", site.config)
    assert result.status == status, result.err
    return result.err


def table(site, name):
    return open_catalog(load_config(site.config).iceberg).load_table(f"jobtide.{name}")


def counted(rows):
    return Counter(str(sorted(row.items())) for row in rows.to_pylist())


def in_lake(site, name):
    return api.connect(site.lake).sql(f"FROM {name}").to_arrow_table()


def assert_same(site, names=TABLES):
    for name in names:
        ours = in_lake(site, name)
        assert counted(table(site, name).scan().to_arrow().select(ours.column_names).cast(ours.schema)) == counted(
            ours
        ), name
