"""DPPN against its equations, written out for one image at a time with the head's weights and none of its code."""

import pytest
import torch
import torch.nn.functional as F

from tests.heads.building import build, problem, scrambled


def two_layers(layers, x, activation=F.relu):
    return layers.fc2(activation(layers.fc1(x)))


def representations(head, tokens):
    """PAL: one image's tokens → each step's `f`."""
    x, prototypes, found = F.relu(head.reduce_norm(head.reduce(tokens))), head.attribute_prototypes, []
    for step in head.pal:
        attended = step.attention(prototypes, x, x)[0]
        prototypes = attended + two_layers(step.refine, attended)
        found.append(torch.cat([F.leaky_relu(step.shrink(prototype)) for prototype in prototypes]))
    return found


def cosines(head, representation, attributes):
    projected = F.leaky_relu(two_layers(head.semantic, attributes, F.leaky_relu))
    return F.cosine_similarity(representation[None], projected)


def losses(head, found, label, seen):
    """`L_sa`, and PCC's `L_cl`, whose first step meets the last representation."""
    prototypes, entropies = head.category_prototypes, []
    for step, representation in zip(head.pcc, found[::-1], strict=True):
        prototypes = step.offset + two_layers(step.update, prototypes) * two_layers(step.gate, prototypes).sigmoid()
        entropies.append(F.cross_entropy(prototypes @ representation + step.logit_bias, label))
    return {"sa": sum(1 - cosines(head, f, seen)[label] for f in found) / len(found), "cl": sum(entropies) / len(found)}


@pytest.mark.parametrize(("steps", "heads", "values"), [(3, 8, 4), (1, 1, 1), (2, 2, 3)])
def test_the_head_is_the_literal_one(steps, heads, values):
    torch.manual_seed(0)
    task, features, labels, classes = problem(grid=(3, 4), count=1)
    head = scrambled(build("dppn", task, width=16, steps=steps, heads=heads, values_per_attribute=values)).eval()
    found = [representations(head, tokens) for tokens in features.tokens[0]]

    expected = torch.stack([cosines(head, each[-1], classes.all) for each in found])
    torch.testing.assert_close(head.score(head.embed(features), classes.all), expected)
    by_image = [losses(head, each, label, classes.seen) for each, label in zip(found, labels, strict=True)]
    literal = {name: sum(terms[name] for terms in by_image) / len(labels) for name in ("sa", "cl")}
    ours = head.losses(features, labels, classes)
    torch.testing.assert_close(ours, literal)
    gradients = (torch.autograd.grad(sum(terms.values()), list(head.parameters())) for terms in (ours, literal))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)
