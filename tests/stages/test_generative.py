"""The generative methods draw noise in training and after it, and must still repeat themselves."""

from pathlib import Path

import pytest

from tests.support import same_tensors, settings, weights, zsl
from zsltool.heads.registry import METHODS

SMALL = {
    "cada-vae": ("--preset", "paper", *settings(hidden_share=0.01)),
    "f-clswgan": settings(hidden=8, steps_per_epoch=4),
}


class Interrupted(Exception):
    pass


@pytest.mark.parametrize("method", SMALL)
def test_an_interrupted_run_ends_alike_and_takes_added_classes(work, monkeypatch, method):
    words = ("train-head", "--method", method, "--epochs", 4, "--no-calibration", *SMALL[method])
    words += (*settings(checkpoint_seconds=0, classifier_epochs=2),)
    zsl(*words, "--name", "whole")
    before_step = METHODS[method].before_step

    def stop_before_the_last(head, step, steps):
        if step == steps - 1:
            raise Interrupted
        before_step(head, step, steps)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(METHODS[method], "before_step", stop_before_the_last)
        zsl(*words, "--name", "resumed")
    assert "Resuming the final fit" in zsl(*words, "--name", "resumed").err
    assert same_tensors(weights("whole"), weights("resumed"))

    Path("more.csv").write_text("class,shape,colour,texture\nany star,star,?,?\n")
    photograph = "shapes/images/plain_red_star/000.jpg"
    (found,) = zsl("predict", photograph, "--add-classes", "more.csv", "--top", 28, "--json").json
    assert "any star" in [prediction["class"] for prediction in found["predictions"]]
