"""import-checkpoint, on a checkpoint that has the authors' names and a tiny backbone."""

import os
import shlex
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file
from torchvision.transforms.functional import center_crop, resize

from tests.support import record, weights, zsl
from zsltool.config.presets import paper_images
from zsltool.config.recipe import Preprocessing
from zsltool.data.transforms import choose_region, square_pixels

WIDTH, ATTRIBUTES, WORD_SIZE = 64, 9, 5
IMPORT = ("import-checkpoint", "best.pth", "--dataset", "shapes", "--backbone", "test_vit")
WORDS = ("--word-vectors", "words.npy")


def layer_shapes():
    """The shape of each layer's weight."""
    square, norm = (WIDTH, WIDTH), (WIDTH,)
    shapes = {"fpn2.0": (WIDTH, WIDTH, 2, 2)}
    for g, (tokens, hidden) in enumerate([(784, 1024), (196, 512), (49, 256)]):
        for step, (outer, inner) in enumerate([(ATTRIBUTES, 4 * ATTRIBUTES), (WIDTH, WIDTH // 2)], 1):
            mixing = {"norm": (ATTRIBUTES,), "fn.0": (inner, outer), "fn.3": (outer, inner)}
            shapes |= {f"mlp_backbone.blocks.{g}.{step}.{name}": shape for name, shape in mixing.items()}
        block = {"group_compact.fc1": (2, ATTRIBUTES), "group_compact.fc2": (ATTRIBUTES, 2), "reason.norm": norm}
        block |= {"reason.net.0": (hidden, tokens), "reason.net.3": (hidden, hidden), "reason.net.6": (tokens, hidden)}
        for name, inner in (("enc_ffn", WIDTH), ("ffn1", 4 * WIDTH)):
            block |= {f"{name}.norm": norm, f"{name}.fc1": (inner, WIDTH), f"{name}.fc2": (WIDTH, inner)}
        for name in ("enc_attn", "dec_attn"):
            block |= {f"{name}.norm_{part}": norm for part in "qkv"}
            block |= {f"{name}.{part}": square for part in ("to_q", "to_k", "to_v", "proj")}
        shapes |= {f"blocks{g + 2}.{name}": shape for name, shape in block.items()}
    return shapes


@pytest.fixture
def state(work):
    torch.manual_seed(0)
    backbone = timm.create_model("test_vit", img_size=224, num_classes=0).state_dict()
    state = {f"backbone.{name}": tensor for name, tensor in backbone.items()}
    state |= {"cls_token": backbone["cls_token"], "pos_embed": backbone["pos_embed"], "scale": torch.tensor(25.0)}
    state |= {"W": torch.randn(WORD_SIZE, WIDTH), "V0": torch.randn(WIDTH, ATTRIBUTES), "V": torch.randn(3, 3)}
    for name, shape in layer_shapes().items():
        state |= {f"{name}.weight": 0.05 * torch.randn(shape), f"{name}.bias": 0.05 * torch.randn(shape[0])}
    torch.save({"model": state}, "best.pth")
    np.save("words.npy", np.random.default_rng(0).normal(size=(ATTRIBUTES, WORD_SIZE)))
    return state


def test_a_checkpoint_becomes_a_run_with_the_papers_preprocessing_and_gamma(state):
    zsl(*IMPORT, *WORDS, "--name", "theirs")
    result, stored = zsl("eval", "--sweep-gamma", "--json").json, record("theirs")
    assert (result["run"], result["method"], result["gamma"]) == ("theirs", "psvma+", 2)
    assert result["test_tuned"]["harmonic"] is not None and any("best.pth" in note for note in result["notes"])
    assert stored["settings"]["scale"] == 25
    preprocessing = stored["plan"]["recipe"]["preprocessing"]
    assert (preprocessing["resize"], preprocessing["mean"]) == (224, [0.485, 0.456, 0.406])

    head = weights("theirs")
    assert len(head) == 2 * len(layer_shapes()) + 2 and head["head.to_attributes.weight"].equal(state["V0"].T)
    assert head["head.dsvtm.2.smid.attention.key.bias"].equal(state["blocks4.dec_attn.to_k.bias"])
    name = "blocks.5.mlp.fc2.weight"
    assert load_file("runs/theirs/backbone.safetensors")[f"model.{name}"].equal(state[f"backbone.{name}"])
    assert "finished already" in zsl(*shlex.split(stored["plan"]["commands"][-1])[1:]).err

    torch.save({"model": state | {"V0": -state["V0"]}}, "best.pth")
    assert "Choose another --name" in zsl(*IMPORT, *WORDS, "--name", "theirs", status=1).err
    Path("best.pth").unlink()
    assert len(zsl("predict", "shapes/images/plain_red_star/000.jpg", "--json").json) == 1


class MakesFolder:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_what_does_not_fit_gets_one_message(state):
    assert "--word-vectors" in zsl(*IMPORT, status=2).err
    np.save("long.npy", np.ones((ATTRIBUTES, 7)))
    assert "word vectors of 5 values" in zsl(*IMPORT, "--word-vectors", "long.npy", status=2).err
    for content, expected in [
        ({"model": state, "extra": MakesFolder()}, "more than tensors"),
        ([1, 2], "no named weights"),
        ({"model": {"fc.weight": torch.ones(2)}}, "not a checkpoint of PSVMA+"),
        ({"model": state | {"V0": torch.ones(WIDTH, 312)}}, "trained with 312 attributes"),
        ({"model": state | {"fpn2.0.bias": torch.ones(3)}}, "fpn2.0.bias has the shape (3,)"),
    ]:
        torch.save(content, "best.pth")
        assert expected in zsl(*IMPORT, *WORDS, status=1).err
    assert not Path("unpickled").exists() and [run["name"] for run in zsl("runs", "--json").json] == ["base"]


@pytest.mark.parametrize("size", [(300, 165), (333, 500), (1700, 1130)])
def test_the_papers_preprocessing_gives_the_authors_bytes(size):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8))
    steps = Preprocessing(**paper_images("psvma+").preprocessing(224))
    theirs = np.asarray(center_crop(resize(image, 224), 224))
    assert (square_pixels(image, steps, choose_region(image.size, steps)) == theirs).all()
