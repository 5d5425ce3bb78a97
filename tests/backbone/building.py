from zsltool.backbone import loading
from zsltool.config.recipe import Preprocessing


def backbone(name, weights="random", size=64):
    name = loading.full_name(name)
    return loading.load_backbone(name, str(weights), Preprocessing(**loading.own_preprocessing(name, size)))
