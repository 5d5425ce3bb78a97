import json
from dataclasses import replace

import pytest
import safetensors.torch
import torch

from tests.backbone.building import backbone, noise, recipe_of
from zsltool.backbone import loading, vit
from zsltool.backbone.names import published
from zsltool.backbone.stored import digest, restore_backbone, saved
from zsltool.errors import ZslError


@pytest.mark.parametrize(
    ("name", "arguments", "is_ordinary"),
    [
        ("test_vit", {}, True),
        ("test_vit", {"reg_tokens": 4, "no_embed_class": True, "init_values": 0.5}, True),
        ("test_vit", {"act_layer": "silu"}, False),
        ("test_vit", {"qk_norm": True}, False),
        ("test_vit3", {}, False),
        ("test_resnet", {}, False),
    ],
)
def test_a_stored_backbone_gives_the_same_features_and_gradients(tmp_path, monkeypatch, name, arguments, is_ordinary):
    monkeypatch.setattr(loading, "published", lambda name: replace(published(name), arguments=arguments))
    network = backbone(name)
    for parameter in network.parameters():
        parameter += 0.05 * torch.randn(parameter.shape, generator=torch.Generator().manual_seed(0))
    (tmp_path / "b").write_bytes(saved(network))
    restored = restore_backbone(recipe := recipe_of(network, name), tmp_path / "b")
    assert isinstance(restored.model, vit.VisionTransformer) == is_ordinary
    assert (digest(restored), restored.taps(recipe.blocks)) == (digest(network), recipe.taps)
    assert restored.block_of == network.block_of and hash(saved(restored)) == hash(saved(network))
    results = []
    for either in (network, restored):
        either.unfreeze(range(1, either.depth + 1))
        maps = either(noise(), recipe.blocks)
        results.append([*maps, *torch.autograd.grad(maps[-1].sin().sum(), next(either.parameters()))])
    assert all(ours.allclose(theirs, atol=1e-5) for ours, theirs in zip(*results, strict=True))


@pytest.mark.parametrize(
    ("name", "blueprint"),
    [
        ("hf-hub:someone/something", {}),
        ("test_vit", {"architecture": "local-dir:."}),
        ("test_vit", {"arguments": {"pretrained": True}}),
        ("test_vit", {"arguments": {"pretrained_cfg_overlay": {"file": "x.pth"}}}),
        ("test_vit", {"arguments": {"act_layer": "os.system"}}),
    ],
)
def test_a_strangers_file_makes_timm_read_and_fetch_nothing(tmp_path, monkeypatch, name, blueprint):
    network = backbone("test_vit")
    safetensors.torch.save_file(network.state_dict(), tmp_path / "b", {"zsltool": json.dumps(blueprint)})
    for entry in ("timm.create_model", "timm.model_entrypoint"):
        monkeypatch.setattr(entry, lambda *_, **__: pytest.fail("timm was given it"))
    with pytest.raises(ZslError, match=r"has no architecture|no part of its shape"):
        restore_backbone(recipe_of(network, name), tmp_path / "b")
