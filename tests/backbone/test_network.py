"""Each family gives timm's own features and can be fine-tuned, or is refused."""

import pytest
import safetensors.torch

from tests.backbone.building import backbone, noise, recipe_of
from zsltool.backbone.features import Features
from zsltool.backbone.stored import restore_backbone
from zsltool.config.recipe import Tap
from zsltool.errors import UsageError

# The number of class tokens and registers that each keeps, and the number that timm has.
FAMILIES = {
    "test_vit": (1, 1),
    "test_resnet": (0, 0),
    "test_efficientnet": (0, 0),
    "test_mambaout": (0, 0),
    "xcit_nano_12_p16_224": (1, 1),
    "cait_xxs24_224": (1, 1),
    "convit_tiny": (1, 1),
    "hrnet_w18_small": (0, 0),
    "twins_svt_small": (0, 0),
    "mvitv2_tiny": (0, 0),
    "swin_tiny_patch4_window7_224": (0, 0),
    "eva02_tiny_patch14_224": (1, 1),
    "vit_wee_patch16_reg1_gap_256": (0, 1),
}


def normalised(network, pixels):
    return (pixels.permute(0, 3, 1, 2) - network.mean) / network.std


def stored(network, name, folder, **changes):
    """The network after a round trip through a file of weights alone, as format 1 holds it."""
    safetensors.torch.save_file(network.state_dict(), folder / "backbone.safetensors")
    return restore_backbone(recipe_of(network, name, **changes), folder / "backbone.safetensors")


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_gives_timms_features_and_trains_its_last_block(name):
    size = 56 if "patch14" in name else 64
    network, pixels, (kept, prefix) = backbone(name, size=size), noise(size), FAMILIES[name]
    (tap,) = network.taps([network.depth])
    theirs = network.model.forward_features(normalised(network, pixels))
    if theirs.ndim == 4:
        is_nhwc = str(getattr(network.model, "output_fmt", "")).endswith("NHWC")
        theirs = (theirs if is_nhwc else theirs.permute(0, 2, 3, 1)).flatten(1, 2)
    features = Features.of(network(pixels, [network.depth]), [tap])
    assert features.tokens[0].shape == (2, tap.patches, tap.width)
    assert features.tokens[0].equal(theirs[:, prefix:])
    assert features.pooled[0][:, :-1].equal(theirs[:, :kept])

    last = range(network.stages, network.depth + 1)
    network.unfreeze(last)
    earlier, final = network.train()(pixels, [network.stages - 1, network.depth])
    final.square().sum().backward()
    trained = {key for key, parameter in network.named_parameters() if parameter.grad is not None}
    assert not earlier.requires_grad
    assert any(network.get_parameter(key).ndim > 1 for key in trained)
    assert trained <= network.state_of(last).keys()


@pytest.mark.parametrize("name", ["pit_ti_224", "coat_tiny"])
def test_a_family_without_one_last_map_is_refused(name):
    with pytest.raises(UsageError, match=rf"{name}.* gives no features at 224 px .*not one map"):
        backbone(name, size=224)


def test_a_block_without_weights_is_not_said_to_be_trained():
    network = backbone("test_nfnet")
    with pytest.raises(UsageError, match="no weights to train"):
        network.unfreeze(range(network.depth, network.depth + 1))


def test_checkpointing_that_timm_lacks_is_refused():
    with pytest.raises(UsageError, match="no checkpointing"):
        backbone("convit_tiny").use_checkpointing()


def test_a_recipe_that_ends_at_the_last_stage_keeps_its_features(tmp_path):
    network, pixels = backbone("test_efficientnet"), noise()
    assert stored(network, "test_efficientnet", tmp_path)(pixels, [6])[0].equal(network(pixels, [6])[0])
    earlier = stored(network, "test_efficientnet", tmp_path, depth=5, taps=network.taps([5]))
    stage = network.model.forward_intermediates(normalised(network, pixels), intermediates_only=True)[-1]
    assert earlier.depth == 5 and earlier(pixels, [5])[0].equal(stage.flatten(2).mT)


def test_a_recipe_that_holds_a_register_keeps_it(tmp_path):
    network, pixels = backbone(name := "vit_wee_patch16_reg1_gap_256"), noise()
    earlier = stored(network, name, tmp_path, taps=(tap := Tap(block=14, grid=(4, 4), width=256, prefix=1),))
    assert earlier.taps([14]) == (tap,) and earlier.can_resume and not network.can_resume
    assert earlier(pixels, [14])[0].equal(network.model.forward_features(normalised(network, pixels)))
