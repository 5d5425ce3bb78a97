"""Every row of every ablation, and every departure, changes what is computed."""

from itertools import combinations

import pytest
import torch

from tests.heads.building import build, plain, problem, scrambled
from zsltool.backbone.features import Features
from zsltool.config.ablations import TITLES, table_method, table_rows
from zsltool.heads.base import Task
from zsltool.heads.registry import METHODS, Method


def computed(method, values):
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
        head = scrambled(head)
        head.fit(lambda tokens=False: iter([(features, labels)]), classes)
        total = sum(plain(head.losses(features, labels, classes)).values())
        return torch.cat([total[None], head.score(head.embed(features), head.represent(classes.known)).flatten()])


@pytest.mark.parametrize("table", TITLES)
def test_the_rows_of_a_table_differ(table):
    results = {}
    for row in table_rows(table, "cub", 12):
        method = row.method or table_method(table)
        results[str((method, Method.named(method).settings(row.settings).values()))] = computed(method, row.settings)
    assert len(results) > 2
    for (first, one), (second, other) in combinations(results.items(), 2):
        assert not torch.equal(one, other), (first, second)


OTHER_VALUES = {"side": 2, "queries": 3, "most_attributes": 5, "prototype_share": 0}
DEPARTURES = [
    (method, name)
    for method in ("psvma-hybrid", "dppn-hybrid")
    for name, field in METHODS[method].Settings.model_fields.items()
    if (field.description or "").startswith("Departure")
]


@pytest.mark.parametrize(("method", "name"), DEPARTURES)
def test_each_departure_can_be_changed_and_is_not_the_papers(method, name):
    usual = {"prototype_share": 0.8} if method == "psvma-hybrid" else {}
    assert not torch.equal(computed(method, usual), computed(method, usual | {name: OTHER_VALUES.get(name, False)}))
    assert name not in METHODS[method].__base__.Settings.model_fields
