import pytest


@pytest.fixture
def write(tmp_path):
    def write(text, name="classes.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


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
