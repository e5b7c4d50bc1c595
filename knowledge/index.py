"""The embedded Chroma index of the cards' passages. It is a cache: whatever is wrong with it, it is built again."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from tilewright.contracts.files import write_atomically
from tilewright.knowledge.card import Card
from tilewright.knowledge.embedder import Embedder, Unavailable, load_embedder
from tilewright.knowledge.examples import prose
from tilewright.verifier import sandbox, store

FORMAT = 1
_COLLECTION = "cards"
_EMBEDDED = "chromadb.api.rust.RustBindingsAPI"
_STAMP = "index.json"
_LOCK_SECONDS = 120
_NEAREST_PASSAGES = 200
_SHORTEST_PASSAGE = 40
# Each is a variable in one query to SQLite, which takes 32,766.
_IDS_AT_ONCE = 30_000

Passages = tuple[tuple[str, str], ...]
Similarities = dict[str, float]

# The client of the index in use, since opening one takes longer than a search.
_open: dict[Path, Any] = {}


def similarities(cards: Sequence[Card], text: str, among: Sequence[Card]) -> Similarities:
    """By id, the cosine between the text and the nearest passage of each near card in `among`, a part of `cards`."""
    try:
        import chromadb
    except Exception as error:
        # Missing, or it refuses this SQLite or a setting in the environment.
        raise Unavailable(f"Chroma did not load ({error}). Run `pip install chromadb`") from error
    embedder, passages = load_embedder(), _passages(tuple(cards))
    content = hashlib.sha256(json.dumps([embedder.fingerprint, passages]).encode()).hexdigest()
    stamp = json.dumps({"format": FORMAT, "chroma": chromadb.__version__, "content": content})
    root = store.home() / "cache" / "knowledge"
    try:
        root.mkdir(parents=True, exist_ok=True)
        # Chroma does not guard its files against other processes, so it is used only while the lock is held.
        with FileLock(root / "lock", timeout=_LOCK_SECONDS):
            return _search(root, passages, stamp, embedder, text, [card.id for card in among])
    except OSError as error:
        raise Unavailable(f"its index in {root} cannot be used ({error})") from error


@lru_cache(maxsize=2)
def _passages(cards: tuple[Card, ...]) -> Passages:
    """The model reads only a paragraph or so, so a card is indexed by its title, questions and paragraphs."""
    return tuple(
        (card.id, passage)
        for card in cards
        for passage in (card.title, *card.asked, *(part for part in prose(card.body) if len(part) >= _SHORTEST_PASSAGE))
    )


def _search(root: Path, passages: Passages, stamp: str, embedder: Embedder, text: str, ids: list[str]) -> Similarities:
    current = [file.parent for file in root.glob(f"chroma-*/{_STAMP}") if file.read_bytes() == stamp.encode()]
    for folder in (*current, None):
        try:
            return _query(folder or _build(root, passages, stamp, embedder), embedder.embed(text), ids, len(passages))
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:
            # A panic in Chroma's Rust core is no Exception.
            failure = error
    raise Unavailable(f"its index in {root} cannot be built ({failure})") from failure


def _build(root: Path, passages: Passages, stamp: str, embedder: Embedder) -> Path:
    _close()
    for old in root.glob("chroma-*"):
        shutil.rmtree(old, ignore_errors=True)
    vectors = _vectors(root / "vectors.npz", [passage for _, passage in passages], embedder)
    # Always a new name: Chroma remembers a path that failed to open, for as long as the process lives.
    folder = Path(tempfile.mkdtemp(prefix="chroma-", dir=root))
    with _client(folder) as client:
        cosine = {"hnsw": {"space": "cosine"}}
        collection = client.create_collection(_COLLECTION, embedding_function=None, configuration=cosine)
        size = client.get_max_batch_size()
        for start in range(0, len(passages), size):
            batch = passages[start : start + size]
            collection.add(
                ids=[str(start + offset) for offset in range(len(batch))],
                embeddings=vectors[start : start + size],
                metadatas=[{"card": card} for card, _ in batch],
            )
    write_atomically(folder / _STAMP, stamp)
    return folder


def _vectors(file: Path, texts: list[str], embedder: Embedder) -> np.ndarray:
    """Embedding takes nearly all of a build's time, so one new card embeds only its own passages."""
    keys = [hashlib.sha256(f"{embedder.fingerprint} {text}".encode()).hexdigest()[:24] for text in texts]
    known: dict[str, np.ndarray] = {}
    with suppress(Exception), np.load(file) as kept:
        known = dict(zip(kept["keys"].tolist(), kept["vectors"], strict=True))
    missing = {key: text for key, text in zip(keys, texts, strict=True) if key not in known}
    with ThreadPoolExecutor(min(sandbox.workers(), 8)) as pool:
        known |= zip(missing, pool.map(embedder.embed, missing.values()), strict=True)
    vectors = np.array([known[key] for key in keys])
    np.savez(file, keys=np.array(keys), vectors=vectors)
    return vectors


def _query(folder: Path, vector: np.ndarray, ids: list[str], count: int) -> Similarities:
    if folder not in _open:
        _close()
        _open[folder] = _client(folder)
    collection = _open[folder].get_collection(_COLLECTION, embedding_function=None)
    if collection.count() != count:
        raise ValueError("passages are missing")
    near: list[tuple[float, str]] = []
    for start in range(0, len(ids), _IDS_AT_ONCE):
        among = {"card": {"$in": ids[start : start + _IDS_AT_ONCE]}}
        found = collection.query([vector], n_results=_NEAREST_PASSAGES, where=among, include=["metadatas", "distances"])
        near += zip(found["distances"][0], (metadata["card"] for metadata in found["metadatas"][0]), strict=True)
    return {card: 1 - distance for distance, card in reversed(sorted(near)[:_NEAREST_PASSAGES])}


def _client(folder: Path) -> Any:
    import chromadb

    # A project's .env is not meant for this index, and nor is a CHROMA_API_IMPL that leads to its server.
    settings: dict[str, Any] = {"anonymized_telemetry": False, "_env_file": None, "chroma_api_impl": _EMBEDDED}
    return chromadb.PersistentClient(folder, chromadb.Settings(**settings))


def _close() -> None:
    while _open:
        with suppress(Exception):
            _open.popitem()[1].close()
