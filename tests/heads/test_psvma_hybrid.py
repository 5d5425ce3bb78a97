import pytest
import torch
import torch.nn.functional as F

from tests.heads.building import build, plain, problem, scrambled
from zsltool.heads.base import Classes, Known, Photographs
from zsltool.heads.cost import multiply_adds
from zsltool.heads.psvma.adaptor import pool
from zsltool.protocol.calibration import preferred


def fitted(task, features, labels, classes, **settings):
    head = build("psvma-hybrid", task, paper=False, **settings).eval()
    with torch.no_grad():
        head.prepare(lambda tokens=False: iter([(features, labels)]), classes)
        head.fit(lambda tokens=False: iter([(features, labels)]), classes)
    return scrambled(head)


def both_scores(head, features, known):
    """The hybrid's, and its closed form's on the same scale."""
    closed = head.prototype.score(head.prototype.embed(features), head.prototype.represent(known))
    return head.score(head.embed(features), head.represent(known)), head.settings.scale * closed


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_the_head_reorders_the_seen_and_the_unseen_but_never_chooses_between_them():
    task, features, labels, classes = problem(images=30)
    blended, closed = both_scores(fitted(task, features, labels, classes, prototype_share=0.1), features, classes.known)
    for group in (slice(0, 6), slice(6, 9)):
        torch.testing.assert_close(blended[:, group].amax(1), closed[:, group].amax(1), atol=1e-4, rtol=0)
        assert (blended[:, group].argmax(1) != closed[:, group].argmax(1)).any()


def test_a_share_of_one_is_the_closed_form():
    task, features, labels, classes = problem(images=30)
    head = fitted(task, features, labels, classes, prototype_share=1)
    torch.testing.assert_close(*both_scores(head, features, classes.known), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("harmonics", "share"), [([80, 80.4, 80.2, 70], 1), ([80, 80.6, 81, 70], 0.8)])
def test_the_head_gets_a_share_only_for_a_clear_gain(harmonics, share):
    scorings = build("psvma-hybrid", problem()[0], paper=False).scorings()
    assert scorings[preferred(harmonics)] == {"prototype_share": share}


def test_the_closed_form_alone_scores_a_class_without_a_description_or_with_later_photographs():
    task, features, labels, classes = problem(images=30)
    classes = Classes(torch.cat([torch.zeros(1, 12), classes.seen[1:]]), classes.unseen)
    head = fitted(task, features, labels, classes, prototype_share=0.5)
    counts = torch.tensor([0.0] * 8 + [2])
    added = Photographs(counts, counts[:, None] * torch.randn(9, head.prototype.size))
    blended, closed = both_scores(head, features, Known(classes.all, classes.known.seen, added))
    assert torch.isclose(blended, closed).all(0).tolist() == [True, *[False] * 7, True]


def test_the_maps_add_up_to_what_is_read_of_each_attribute():
    task, features, labels, classes = problem()
    head = fitted(task, features, labels, classes, queries=4)
    torch.nn.init.zeros_(head.to_attributes.weight)
    result = head(features)
    torch.testing.assert_close(torch.stack([maps.sum(-1) for maps in result.maps], 1), result.predicted)


@pytest.mark.parametrize("attributes", [12, 40, 500])
def test_the_losses_reach_every_weight_and_the_backbones_tokens(attributes):
    task, features, labels, classes = problem(grid=(9, 14), attributes=attributes)
    head = fitted(task, features, labels, classes)
    inputs = [*head.parameters(), *(tokens.requires_grad_() for tokens in features.tokens)]
    gradients = torch.autograd.grad(sum(plain(head.losses(features, labels, classes)).values()), inputs)
    assert all(gradient.isfinite().all() for gradient in gradients)
    assert all(gradient.any() for gradient in gradients[-3:])
    shapes = [view.maps.shape for view in head.views(features, classes.all)]
    assert shapes == [(attributes, 5, 7), (attributes, 5, 7), (attributes, 3, 4)]


def test_beyond_a_limit_neither_attributes_nor_tokens_add_to_the_cost():
    def cost(**shape):
        return multiply_adds(build("psvma-hybrid", problem(**shape)[0], paper=False))

    assert cost(attributes=500, grid=(16, 16)) == cost(attributes=3000, grid=(32, 32))


def test_pooling_averages_each_window_and_keeps_the_edges():
    tokens = torch.arange(15.0).view(1, 15, 1) * F.one_hot(torch.tensor(1), 2)
    assert pool(tokens, (3, 5), 2).tolist() == [[[0, value] for value in (3, 5, 6.5, 10.5, 12.5, 14)]]
