"""The search for a subject, on token maps made by hand."""

import pytest
import torch

from zsltool.config.recipe import Limits, Search
from zsltool.features import subject

SMALL = Search(grid=(16, 16), sides=9, summary_weight=0, limits=Limits(plainness=1.4, sameness=0.68))
GROUND, THING, OTHER = 8 * torch.eye(32)[:3]


def token_map(*, rows=slice(0), columns=slice(0), ground=GROUND, summary=GROUND, noise=0.5):
    """A class token, then 16 × 16 patches of `ground` with a block of `THING`."""
    patches = ground.repeat(16, 16, 1)
    patches[rows, columns] = THING
    patches += noise * torch.randn(patches.shape, generator=torch.Generator().manual_seed(0))
    return torch.cat([summary[None], patches.flatten(0, 1)])[None]


def test_a_small_thing_gets_a_square_of_the_photographs_pixels():
    maps = torch.cat(
        [token_map(rows=slice(10, 16), columns=slice(0, 3)), token_map(rows=slice(3), columns=slice(4, 10))]
    )
    sizes = torch.tensor([[1600.0, 800], [800, 1600]])
    found = subject.propose(maps, sizes, SMALL)
    assert found.is_promising.all()
    assert found.regions * 16 == pytest.approx(torch.tensor([[0, 10, 3, 16], [4, 0, 10, 3]]), abs=0.5)
    width, height = ((found.regions[:, 2:] - found.regions[:, :2]) * sizes).T
    assert width == pytest.approx(height, rel=1e-4)


def test_one_token_of_huge_norm_does_not_draw_the_look():
    tokens = token_map(rows=slice(2, 6), columns=slice(2, 6))
    tokens[0, -20] = 50 * OTHER
    found = subject.propose(tokens, torch.tensor([[900.0, 900]]), SMALL)
    assert found.regions[0] * 16 == pytest.approx(torch.tensor([2, 2, 6, 6]), abs=0.5)


@pytest.mark.parametrize(("search", "size"), [(SMALL, (1600.0, 900)), (Search(grid=(16, 16)), (900.0, 300))])
def test_an_even_frame_gets_no_second_look(search, size):
    assert not subject.propose(token_map(), torch.tensor([size]), search).is_promising


def test_a_second_look_is_kept_only_for_a_thing_of_its_own():
    varied = {"rows": slice(8), "columns": slice(16), "ground": OTHER, "noise": 1.5}
    looks = token_map(**varied, summary=THING), token_map(**varied), token_map(ground=THING, summary=THING)
    first = subject.propose(token_map(rows=slice(4), columns=slice(4)), torch.tensor([[900.0, 900]]), SMALL)
    kept = subject.shows_subject(torch.cat(looks), first.only([0, 0, 0]), SMALL)
    assert dict(zip(["a thing", "more of the ground", "an even piece"], kept.tolist(), strict=True)) == {
        "a thing": True,
        "more of the ground": False,
        "an even piece": False,
    }


def test_only_large_or_long_frames_are_searched():
    sizes = torch.tensor([[300, 227], [1600, 900], [100, 300]])
    assert subject.can_gain(sizes, 224, SMALL).tolist() == [False, True, True]
    assert subject.can_gain(sizes, 224, Search(grid=(7, 7))).tolist() == [False, False, True]
