"""What a backbone's name stands for: its architecture, its preprocessing and its pretraining."""

import difflib
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import timm
from timm.models import PretrainedCfg, get_pretrained_cfg, load_model_config_from_hf, split_model_name_tag

from zsltool.errors import UsageError, ZslError, first_line

RANDOM = "random"
HUB = "hf-hub:"
_OVERLAP = "which may include the unseen classes"
_CORPORA = {
    "in21k|in22k": "ImageNet-21k",
    "in12k": "ImageNet-12k",
    "lvd": "LVD, web-scale",
    "jft": "JFT-300M",
    "ssld|usi_": "ImageNet-1k and, through a teacher, larger data",
    "laion|openai|webli|dfn|datacomp|swag|ig1b|yfcc|seer|clip": "web-scale data",
}
# The words of timm's tags that name a trainer, a schedule or a size, and no data. Any other word may name data.
_RECIPE_WORD = re.compile(
    r"in1k|ft|[a-d]\d[hk]?|[er]?\d+(e|ep)?|s\d+|(ra|tv|sbb|augreg)\d?|aa|adv|agc|ah|am|ap|apple|aug|bd|bt|c2ns|ch|"
    r"cvnets|d|deit|dist|dm|ens|fb|fcmae|gluon|goog|green|idstcv|ijepa|ix|lamb|lc|lion|mae|miil|ms|msft|mx|nadamuon|"
    r"nav|naver|nv|orig|paddle|pycls|racm|ram|rmsp|rsb|rvgg|sail|sam|snap|sw|tf|timm"
)


@dataclass(frozen=True)
class Published:
    """What timm or a repository on Hugging Face says of a backbone."""

    architecture: str
    """A name in timm's own list."""
    arguments: dict[str, Any]
    """What the repository changes in that architecture."""
    config: PretrainedCfg


def full_name(name: str) -> str:
    """The timm name with its pretraining tag, or `hf-hub:owner/repository` for weights that timm does not list."""
    name = re.sub("^hf_hub:", HUB, name)
    own_name = name.removeprefix(HUB).removeprefix("timm/")
    architecture, tag = split_model_name_tag(own_name)
    known = timm.list_pretrained(f"{architecture}.*") if timm.is_model(architecture) else None
    if known is not None and (not tag or own_name in known):
        config = get_pretrained_cfg(architecture)
        tag = tag or (config.tag if config else "") or ""
        return f"{architecture}.{tag}" if tag else architecture
    if name.startswith(HUB):
        return name
    names = known or timm.list_pretrained()
    alike = [other for other in names if all(word in other for word in re.split(r"[\W_]+", name.lower()))]
    close = alike[:3] or difflib.get_close_matches(name, names, 3)
    raise UsageError(
        f"timm has no backbone '{name}'. Give --backbone {HUB}OWNER/REPOSITORY or a name from timm.list_pretrained()"
        + (f", such as {', '.join(close)}." if close else ".")
    )


@cache
def published(name: str) -> Published:
    """For a name on Hugging Face, this fetches the repository's config.json."""
    if not name.startswith(HUB):
        return Published(name, {}, get_pretrained_cfg(name) or PretrainedCfg())
    try:
        fields, architecture, arguments = load_model_config_from_hf(name.removeprefix(HUB))
        config = PretrainedCfg(**fields)
    except Exception as error:  # timm passes on whatever its hub client or a foreign config.json raises.
        raise ZslError(
            f"Could not read a timm model's config.json from {name} ({first_line(error)}). Check the name and the "
            "network. The repository must be made for timm, and a gated one needs `hf auth login`."
        ) from error
    size = {"img_size": list(config.input_size[1:])} if config.fixed_input_size else {}
    return Published(architecture, size | arguments, config)


def pretraining(name: str, weights: str | None) -> str:
    """What the weights were trained on, as far as their timm tag tells."""
    if weights is not None:
        return "none (random weights)" if weights == RANDOM else f"unknown (weights from {Path(weights).name})"
    if name.startswith(HUB):
        return f"see the model card of {name.removeprefix(HUB)}, {_OVERLAP}"
    tag = split_model_name_tag(name)[1]
    if "in1k" in tag and all(map(_RECIPE_WORD.fullmatch, tag.split("_"))):
        return f"ImageNet-1k ({tag})"
    corpus = next((corpus for marks, corpus in _CORPORA.items() if re.search(marks, tag)), "see the model card")
    return f"{corpus}, {_OVERLAP} ({tag})"
