import json
import os
import shutil
from pathlib import Path

import pytest

from tests.support import TINY, zsl
from zsltool.data.shapes import draw_shapes


@pytest.fixture(scope="session", autouse=True)
def _offline_and_brief(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        for name in [name for name in os.environ if name.startswith("ZSLTOOL_")]:
            patch.delenv(name)
        patch.setattr("zsltool.heads.start.STEPS", 10)
        yield


@pytest.fixture(scope="session")
def shared():
    """Real data and the authors' numbers, in a folder beside the checkout."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs the real data in ../shared")
    return folder


@pytest.fixture(scope="session")
def prepared(tmp_path_factory):
    """A folder with the data set `shapes`, its features, and the run `base`. Tests work on a copy."""
    folder = tmp_path_factory.mktemp("prepared")
    draw_shapes(folder / "shapes", images_per_class=5, size=48)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        zsl("extract", "--dataset", "shapes", *TINY)
        zsl("train-head", "--name", "base", "--epochs", 3, "--set", "folds=1", "--set", "width=8")
    return folder


@pytest.fixture
def empty(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def work(prepared, empty):
    """The working folder is a copy of `prepared`."""
    shutil.copytree(prepared, empty, dirs_exist_ok=True)
    for path in (empty / "cache/zsltool-index/extractions.json", empty / "runs/base/run.json"):
        path.write_text(path.read_text().replace(json.dumps(str(prepared))[1:-1], json.dumps(str(empty))[1:-1]))
    return empty


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """The folder of a random sentence encoder that knows a few words."""
    import torch

    transformers = pytest.importorskip("transformers", reason="needs the extra `text`")
    folder = tmp_path_factory.mktemp("encoder")
    words = "[PAD] [UNK] [CLS] [SEP] [MASK] . it is sings red green blue plain striped dotted circle triangle star"
    vocabulary = {word: number for number, word in enumerate(words.split())}
    transformers.BertTokenizerFast(vocab=vocabulary).save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    torch.manual_seed(0)
    transformers.BertModel(transformers.BertConfig(vocab_size=len(vocabulary), **sizes)).save_pretrained(folder)
    return str(folder)


@pytest.fixture
def encoder(tiny_encoder, tmp_path, monkeypatch):
    """The tiny encoder, with an empty store of vectors."""
    monkeypatch.setattr("zsltool.data.sentences.store_folder", lambda: tmp_path)
    return tiny_encoder
