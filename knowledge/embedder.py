"""Sentence embeddings from a small ONNX model, on the CPU."""

import hashlib
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

MODEL = "Xenova/all-MiniLM-L6-v2"
REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
FILES = ("tokenizer.json", "onnx/model_quantized.onnx")
FOLDER_VARIABLE = "TILEWRIGHT_EMBEDDER"
_MAX_TOKENS = 256
_PROBE_SECONDS = 3


class Unavailable(Exception):
    """Search by meaning cannot be done here. The message says why."""


class Embedder:
    def __init__(self, tokenizer_file: Path, model_file: Path) -> None:
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        tokenizer = Tokenizer.from_file(tokenizer_file)
        tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=_MAX_TOKENS)
        self._tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        weights = model_file.read_bytes()
        self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
        self.fingerprint = hashlib.sha256(weights).hexdigest()

    def embed(self, text: str) -> np.ndarray:
        """A unit vector. Texts go one at a time, since in a quantised batch each would shift the others."""
        ids = np.array([self._tokenizer.encode(text).ids], dtype=np.int64)
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = self._session.run(None, feed)[0][0].mean(axis=0)
        return mean / np.linalg.norm(mean)


def load_embedder() -> Embedder:
    """From the folder that TILEWRIGHT_EMBEDDER names, or else from Hugging Face's cache, downloading it once."""
    try:
        return _loaded(os.environ.get(FOLDER_VARIABLE))
    except Exception as error:
        # The hub's client, the tokenizer and the runtime share no narrower base class.
        cause = f"{type(error).__name__}: {error}".splitlines()[0][:200]
        advice = f"It is downloaded once; or put {' and '.join(FILES)} in a folder and set {FOLDER_VARIABLE}"
        raise Unavailable(f"the model {MODEL} did not load ({cause}). {advice}") from error


def why_missing() -> str | None:
    """Looks only on this machine."""
    if folder := os.environ.get(FOLDER_VARIABLE):
        absent = [name for name in FILES if not (Path(folder).expanduser() / name).is_file()]
        return f"{FOLDER_VARIABLE} names {folder}, which lacks {' and '.join(absent)}" if absent else None
    with suppress(ImportError):
        if all(map(_cached, FILES)):
            return None
    return f"the first `ask` downloads {MODEL}. Offline, search is lexical unless {FOLDER_VARIABLE} names a copy"


@cache
def _loaded(folder: str | None) -> Embedder:
    return Embedder(*(Path(folder).expanduser() / name if folder else _from_hub(name) for name in FILES))


def _cached(name: str) -> Path | None:
    import huggingface_hub as hub

    return Path(found) if isinstance(found := hub.try_to_load_from_cache(MODEL, name, revision=REVISION), str) else None


def _from_hub(name: str) -> Path:
    import huggingface_hub as hub

    if cached := _cached(name):
        return cached
    # Offline, a download retries for minutes, and this fails at once.
    hub.get_hf_file_metadata(hub.hf_hub_url(MODEL, name, revision=REVISION), timeout=_PROBE_SECONDS)
    return Path(str(hub.hf_hub_download(MODEL, name, revision=REVISION)))
