"""Reading a class table in a test."""

import json
from dataclasses import replace
from pathlib import Path

from zsltool.data.classes import read_classes
from zsltool.data.problems import Problems
from zsltool.data.readings import column_readings

TABLES = Path(__file__).with_name("tables")
"""Small model-written tables, each in the manner of a public one or a user's own."""


def read(path, notes=None, **options):
    """The table as a run would store it."""
    problems = Problems()
    table = read_classes(path, problems, [] if notes is None else notes, **options)
    problems.raise_any()
    return replace(table, encoding=json.loads(json.dumps(table.encoding, allow_nan=False)))


def kinds(table):
    return {column["name"]: column["kind"] for column in column_readings(table.encoding)}


def values(table, attribute):
    return table.attributes[:, table.attribute_names.index(attribute)].tolist()
