import pytest

from zsltool.backbone.names import full_name, pretraining


@pytest.mark.parametrize(
    "tag", ["ns_jft_in1k", "ssld_in1k", "ssld_stage1_in22k_in1k", "usi_in1k", "seer_ft_in1k", "newdata_in1k", "dino"]
)
def test_weights_that_may_have_met_more_than_imagenet_1k_say_so(tag):
    assert "may include the unseen classes" in pretraining(f"any.{tag}", None)


@pytest.mark.parametrize("tag", ["a1_in1k", "tv2_in1k", "augreg_in1k", "ra4_e3600_r224_in1k", "fcmae_ft_in1k"])
def test_imagenet_1k_weights_are_named(tag):
    assert pretraining(f"any.{tag}", None) == f"ImageNet-1k ({tag})"


@pytest.mark.parametrize("name", ["resnet18", "timm/resnet18.a1_in1k", "hf-hub:timm/resnet18.a1_in1k"])
def test_one_backbone_has_one_name(name):
    assert full_name(name) == "resnet18.a1_in1k"
