"""The papers' heads name unseen classes before their first gradient step."""

import pytest
import torch
import torch.nn.functional as F

from tests.heads.building import build, taps
from zsltool.backbone.features import Features
from zsltool.heads.base import Classes, Task

SEEN, UNSEEN, ATTRIBUTES, WIDTH = 30, 8, 10, 32
SMALL_DPPN = {"width": 16, "values_per_attribute": 16}


def prepared(method, attributes, labels, seen, **settings):
    """The head, and what draws tokens for labels: a linear image of the class's attributes, and noise."""
    task, mixing = Task(taps(3, (4, 4), WIDTH), ATTRIBUTES, 2, seen), 6 * torch.randn(ATTRIBUTES, WIDTH)

    def draw(labels):
        return Features.of(
            [(attributes[labels] @ mixing)[:, None] + torch.randn(len(labels), 16, WIDTH)] * 3, task.taps
        )

    head, training = build(method, task, paper=False, **settings).eval(), draw(labels)
    with torch.no_grad():
        head.prepare(lambda tokens=False: iter([(training, labels)]), Classes(attributes[:seen], attributes[seen:]))
    return head, draw


def unseen_accuracy(method, **settings):
    torch.manual_seed(0)
    attributes = F.normalize(torch.rand(SEEN + UNSEEN, ATTRIBUTES))
    head, draw = prepared(method, attributes, torch.arange(300) % SEEN, SEEN, **settings)
    truth = torch.arange(80) % UNSEEN
    return (head.score(head.embed(draw(SEEN + truth)), attributes[SEEN:]).argmax(1) == truth).float().mean()


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("psvma+", {"width": 16}),
        ("dppn", SMALL_DPPN),
        ("dppn", SMALL_DPPN | {"directions": 8, "aggregate": "sum"}),
        ("dppn", {"pal": False}),
    ],
)
def test_the_linear_start_already_names_unseen_classes(method, settings, monkeypatch):
    monkeypatch.setattr("zsltool.heads.start.STEPS", 100)
    assert unseen_accuracy(method, **settings) > 0.8
    assert unseen_accuracy(method, **settings, linear_start=False) < 0.5


@pytest.mark.parametrize(("method", "settings"), [("psvma+", {}), ("dppn", SMALL_DPPN)])
@pytest.mark.parametrize(("seen", "described"), [(1, 1), (2, 2), (3, 1), (2, 0)])
def test_one_image_of_a_few_classes_is_enough(method, settings, seen, described):
    torch.manual_seed(0)
    attributes = F.normalize(torch.rand(seen + 2, ATTRIBUTES))
    attributes[described:seen] = 0
    head, draw = prepared(method, attributes, torch.arange(seen), seen, **settings)
    assert head.score(head.embed(draw(torch.arange(seen + 2))), attributes).isfinite().all()
