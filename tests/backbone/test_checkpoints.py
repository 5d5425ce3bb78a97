import pytest
import timm
import torch
from safetensors.torch import save_file

from tests.backbone.building import backbone
from zsltool.errors import ZslError


def state(name="test_vit", **options):
    torch.manual_seed(1)
    sized = {"img_size": 64} if "vit" in name else {}
    found = timm.create_model(name, **sized | options).state_dict()
    return {key: tensor + torch.rand(tensor.shape).to(tensor.dtype) for key, tensor in found.items()}


def under(prefix, tensors):
    return {prefix + key: tensor for key, tensor in tensors.items()}


def without(part, tensors):
    return {key: tensor for key, tensor in tensors.items() if part not in key}


FITTING = {
    "plain": lambda own: own,
    "ours": lambda own: under("model.", without("head", own)),
    "wrapped": lambda own: under("module.backbone.", own) | {"module.projector.norm.weight": torch.ones(3)},
    "lightning": lambda own: {"epoch": 3, "state_dict": under("model.", own)},
    "nested": lambda own: {"model_state_dict": own, "optimizer": {"state": {0: {"step": torch.ones(1)}}}},
    "with a decoder": lambda own: own | {"mask_token": torch.ones(3), "decoder_blocks.0.norm1.weight": torch.ones(3)},
    "other classes": lambda own: own | {"head.weight": torch.ones(7, 64), "head.bias": torch.ones(7)},
}


@pytest.mark.parametrize("form", FITTING)
def test_what_plainly_fits_is_loaded(tmp_path, form):
    torch.save(FITTING[form](own := state()), tmp_path / "w.pth")
    loaded = backbone("test_vit", tmp_path / "w.pth").model.state_dict()
    assert all(tensor.equal(own[key]) for key, tensor in loaded.items())


def test_our_own_file_is_loaded_at_another_size_too(tmp_path):
    save_file(under("model.", own := state()), tmp_path / "backbone.safetensors")
    model = backbone("test_vit", tmp_path / "backbone.safetensors", size=96).model
    assert model.blocks[5].mlp.fc2.weight.equal(own["blocks.5.mlp.fc2.weight"]) and model.pos_embed.shape[1] == 37


def test_layers_after_the_features_need_no_weights(tmp_path):
    torch.save(own := without("head.", state("test_convnext")), tmp_path / "w.pth")
    assert backbone("test_convnext", tmp_path / "w.pth").model.stem[0].weight.equal(own["stem.0.weight"])


MISFITS = {
    "empty": ("test_vit", dict, "no weights"),
    "another family": ("test_vit", lambda: state("test_resnet"), "nothing for"),
    "a missing block": ("test_vit", lambda: without("blocks.5.", state()), "nothing for blocks.5."),
    "one missing bias": ("test_vit", lambda: without("blocks.0.norm1.bias", state()), "blocks.0.norm1.bias"),
    "deeper": ("test_vit", lambda: state(depth=7), "no place for its blocks.6."),
    "layer scale": ("test_vit", lambda: state(init_values=1), "no place for its blocks.0.ls1"),
    "wider": ("test_vit", lambda: state(embed_dim=96), "has the shape"),
    "other patches": ("test_vit", lambda: state(patch_size=8), "patch_embed.proj.weight has the shape"),
    "two networks": ("test_vit", lambda: {"student": state(), "teacher": state()}, "student., teacher."),
    "no statistics": ("test_resnet", lambda: without("running_", state("test_resnet")), "running_mean"),
}


@pytest.mark.parametrize("form", MISFITS)
def test_what_does_not_fit_is_refused(tmp_path, form):
    name, content, cause = MISFITS[form]
    torch.save(content(), tmp_path / "w.pth")
    with pytest.raises(ZslError, match=rf"w\.pth does not fit {name}.*{cause}"):
        backbone(name, tmp_path / "w.pth")
