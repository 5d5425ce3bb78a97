"""The weights that PSVMA+'s authors publish, under the names that they have here."""

from collections.abc import Mapping

from torch import Tensor

_ATTENTION = {
    "query_norm": "norm_q",
    "key_norm": "norm_k",
    "value_norm": "norm_v",
    "query": "to_q",
    "key": "to_k",
    "value": "to_v",
    "output": "proj",
}
_MLP = {"norm": "norm", "fc1": "fc1", "fc2": "fc2"}
_MIXING = {"norm": "norm", "fc1": "fn.0", "fc2": "fn.3"}
_PATCH_MIX = {"norm": "norm", "expand": "net.0", "select": "net.3", "narrow": "net.6"}
_MODULES = (
    ("mixer.{g}.across_attributes", "mlp_backbone.blocks.{g}.1", _MIXING),
    ("mixer.{g}.across_channels", "mlp_backbone.blocks.{g}.2", _MIXING),
    ("dsvtm.{g}.imse.attention", "blocks{level}.enc_attn", _ATTENTION),
    ("dsvtm.{g}.imse.gate", "blocks{level}.group_compact", {"fc1": "fc1", "fc2": "fc2"}),
    ("dsvtm.{g}.imse.mlp", "blocks{level}.enc_ffn", _MLP),
    ("dsvtm.{g}.smid.attention", "blocks{level}.dec_attn", _ATTENTION),
    ("dsvtm.{g}.smid.patch_mix", "blocks{level}.reason", _PATCH_MIX),
    ("dsvtm.{g}.smid.mlp", "blocks{level}.ffn1", _MLP),
)
"""Our module, theirs, and the layers in each. They number the three granularities 2, 3 and 4."""

WORD_PROJECTION, TO_ATTRIBUTES, SCALE, GATE = "W", "V0", "scale", "blocks2.group_compact.fc1.weight"
_MATRICES = {"word_projection.weight": WORD_PROJECTION, "to_attributes.weight": TO_ATTRIBUTES}
"""They multiply these from the right, so a linear layer holds their transposes."""


def _layers() -> dict[str, str]:
    layers = {"upsample": "fpn2.0"}
    for g, level in enumerate((2, 3, 4)):
        for ours, theirs, parts in _MODULES:
            for our_part, their_part in parts.items():
                layers[f"{ours.format(g=g)}.{our_part}"] = f"{theirs.format(g=g, level=level)}.{their_part}"
    return layers


THEIR_NAMES = _MATRICES | {
    f"{ours}.{kind}": f"{theirs}.{kind}" for ours, theirs in _layers().items() for kind in ("weight", "bias")
}
"""By our name. Their files also hold `V`, `reason.fc1` and `reason.fc2`, which their model never uses."""


def head_weights(published: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The `state_dict` of a `psvma+` head under the paper's preset."""
    weights = {ours: published[theirs].float() for ours, theirs in THEIR_NAMES.items()}
    return weights | {ours: weights[ours].T.contiguous() for ours in _MATRICES}
