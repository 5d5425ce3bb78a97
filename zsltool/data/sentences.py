"""Embedding sentences with an encoder from the Hugging Face hub, each sentence only once."""

import hashlib
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from zsltool.console import progress
from zsltool.errors import ZslError

DEFAULT_ENCODER = "sentence-transformers/all-mpnet-base-v2"
_SENTENCES_AT_ONCE = 256


def embed(sentences: Sequence[str], encoder: str) -> np.ndarray:
    """Sentences × dimensions, float32, of length 1. The encoder is loaded only for sentences that are not stored."""
    identity = _identity(encoder)
    keys = {text: hashlib.sha256(f"{identity}\0{text}".encode(errors="replace")).digest() for text in sentences}
    with closing(_store()) as store:
        rows = {
            text: store.execute("SELECT vector FROM vectors WHERE key = ?", [key]).fetchone()
            for text, key in keys.items()
        }
        vectors = {text: np.frombuffer(row[0], "<f4") for text, row in rows.items() if row}
        # Sentences of like length need little padding.
        if missing := sorted((text for text in keys if text not in vectors), key=len):
            model = _load(encoder)
            with progress("Reading text", len(missing), "sentences") as advance:
                for start in range(0, len(missing), _SENTENCES_AT_ONCE):
                    batch = missing[start : start + _SENTENCES_AT_ONCE]
                    found = model.encode(batch, normalize_embeddings=True, show_progress_bar=False).astype("<f4")
                    vectors |= zip(batch, found, strict=True)
                    with suppress(sqlite3.Error), store:
                        new = [(keys[text], vectors[text].tobytes()) for text in batch]
                        store.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", new)
                    advance(len(batch))
    return np.stack([vectors[text] for text in sentences])


def _identity(encoder: str) -> str:
    """A folder's model can be trained further under the same name."""
    files = sorted(Path(encoder).rglob("*")) if Path(encoder).is_absolute() else []
    return repr([encoder, *((path.name, path.stat().st_mtime_ns) for path in files if path.is_file())])


def store_folder() -> Path:
    """Beside the hub's own cache of models."""
    from huggingface_hub import cached_assets_path

    return cached_assets_path("zsltool")


def _store() -> sqlite3.Connection:
    """The vectors found so far. Where the folder cannot be used, they are not kept."""
    create = "CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)"
    try:
        return sqlite3.connect(store_folder() / "sentences.sqlite").execute(create).connection
    except (OSError, sqlite3.Error):
        return sqlite3.connect(":memory:").execute(create).connection


@cache
def _load(encoder: str) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
        from transformers.utils.logging import disable_progress_bar
    except ImportError:
        raise ZslError(
            "Reading text needs a sentence encoder. Install it with `pip install 'zsltool[text]'`, "
            "or leave a table's descriptions out with --ignore description."
        ) from None
    disable_progress_bar()
    try:
        return SentenceTransformer(encoder)
    except Exception as error:  # The hub and the loaders raise many types.
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise ZslError(
            f"The text encoder {encoder!r} cannot be loaded ({cause}). Check the network, or give --text-encoder "
            "a sentence-transformers model's name or folder."
        ) from error
