"""Every row of every ablation, and every departure, changes what is computed."""

from itertools import combinations

import pytest
import torch

from tests.heads.building import build, plain, problem, scrambled
from zsltool.backbone.features import Features
from zsltool.config.ablations import TITLES, base_settings, table_method, table_rows
from zsltool.config.presets import paper_settings
from zsltool.heads.base import Task
from zsltool.heads.registry import METHODS


def computed(method, values, scramble=True):
    """The total loss and the scores, from fixed inputs and seed."""
    torch.manual_seed(0)
    task, features, labels, classes = problem(count=12, images=12)
    usual = METHODS[method].blocks_read((9, 10, 12), METHODS[method].Settings.parse(values, method))
    chosen = [block - 1 for block in values.get("blocks", usual)]
    task = Task(tuple(task.taps[at] for at in chosen), task.attributes, task.groups, task.seen_classes)
    features = Features(*([kind[at] for at in chosen] for kind in features))
    head = build(method, task, paper=False, **values).eval()
    with torch.no_grad():
        head.prepare(lambda tokens=False: iter([(features, labels)]), classes)
        head = scrambled(head) if scramble else head
        head.fit(lambda tokens=False: iter([(features, labels)]), classes)
        total = sum(plain(head.losses(features, labels, classes)).values())
        return torch.cat([total[None], head.score(head.embed(features), head.represent(classes.known)).flatten()])


@pytest.mark.parametrize("table", TITLES)
def test_the_rows_of_a_table_differ(table):
    base, results = base_settings(table, "cub"), {}
    for row in table_rows(table, "cub", 12):
        values = dict(row.settings) if row.method else base | dict(row.settings)
        results[str((row.method, sorted(values.items())))] = computed(row.method or table_method(table), values)
    assert len(results) > 2
    for (first, one), (second, other) in combinations(results.items(), 2):
        assert not torch.equal(one, other), (first, second)


DEPARTURES = [
    (method, name)
    for method in ("psvma+", "dppn")
    for name, field in METHODS[method].Settings.model_fields.items()
    if "departure" in (field.description or "").lower()
]


@pytest.mark.parametrize(("method", "name"), DEPARTURES)
def test_the_preset_undoes_each_departure(method, name):
    published = paper_settings(method, "cub")[name]
    assert published != METHODS[method].Settings.model_fields[name].default
    scramble = name != "zero_residuals"
    hybrid = f"{method.rstrip('+')}-hybrid"
    assert not torch.equal(computed(hybrid, {}, scramble), computed(hybrid, {name: published}, scramble))
