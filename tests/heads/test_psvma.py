import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.heads.building import build, plain, problem, scrambled
from zsltool.bench import literal
from zsltool.heads.psvma.debias import debias


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(
    grid=st.tuples(st.integers(2, 7), st.integers(2, 7)),
    width=st.integers(6, 24),
    head_width=st.sampled_from([None, 10]),
    attributes=st.integers(4, 60),
    groups=st.integers(1, 4),
    images=st.integers(1, 4),
)
def test_the_fast_head_is_the_literal_one(head_width, **shape):
    torch.manual_seed(0)
    task, features, labels, classes = problem(**shape)
    head = scrambled(build("psvma+", task, width=head_width, mix_hidden=8, lambda_deb=0.3))

    fused = literal.fused(head, literal.granularities(head, features.tokens)[0], classes.all)
    expected = literal.scores(head, fused, classes.all)
    torch.testing.assert_close(head.score(head.embed(features), classes.all), expected, atol=2e-3, rtol=1e-3)
    both = plain(head.losses(features, labels, classes)), literal.losses(head, features.tokens, labels, *classes)
    torch.testing.assert_close(*both, atol=1e-3, rtol=1e-3)
    fast, slow = (
        torch.cat([g.flatten() for g in torch.autograd.grad(sum(terms.values()), list(head.parameters()))])
        for terms in both
    )
    assert (fast - slow).norm() < 2e-3 * slow.norm()


@pytest.mark.parametrize(("norm", "expected"), [("hinge", 2 + 8**0.5 - 2**0.5), ("l1", 2 + 6), ("l2", 4 + 36)])
def test_each_form_of_the_debiasing_loss(norm, expected):
    seen, unseen = torch.tensor([[1.0, 5.0]]), torch.tensor([[0.0, 2.0]])
    assert debias(seen, unseen, norm).item() == pytest.approx(expected)
    assert debias(seen, unseen[:, :1], norm).item() == (9 if norm == "l2" else 3)
    assert debias(seen, unseen[:, :0], norm).item() == 0
