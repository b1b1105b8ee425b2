"""Texts to vectors, by a sentence encoder on ONNX Runtime. It remembers nothing between texts."""

import hashlib
import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from bayes_stream.compiled import Array

_WEIGHTS = "onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx"
_TOKENISER, _POOLING = "tokenizer.json", "1_Pooling/config.json"
_TOKENS = 256  # of a text's start
_CHARACTERS = 16 * _TOKENS  # more than so many tokens take; the rest need not be cut up
_THREADS = os.process_cpu_count() or 1


def _weights_in(folder: Path) -> Path | None:
    return next((folder / name for name in _WEIGHTS if (folder / name).is_file()), None)


def _downloaded(name: str, revision: str | None) -> Path:
    """Only the first of the weights that it has. What is in the cache needs no network."""
    from huggingface_hub import hf_hub_download, model_info, try_to_load_from_cache

    for weights in _WEIGHTS:
        if type(path := try_to_load_from_cache(name, weights, revision=revision)) is str:
            return Path(path.removesuffix(weights))
    files = {file.rfilename for file in model_info(name, revision=revision).siblings or ()}
    if not (weights := next(filter(files.__contains__, _WEIGHTS), "")):
        raise ValueError("it has no weights for ONNX")
    for file in files & {_TOKENISER, _POOLING}:
        hf_hub_download(name, file, revision=revision)
    return Path(hf_hub_download(name, weights, revision=revision).removesuffix(weights))


@cache
def _located(model: str) -> tuple[Path, str]:
    """Its folder, and its name with its revision."""
    name, _, revision = (model, "", "") if Path(model).is_dir() else model.rpartition("@")
    name, revision = (name, revision) if name else (model, "")
    try:
        folder = (
            Path(name).resolve()
            if (is_local := Path(name).is_dir())
            else _downloaded(name, revision or None)
        )
    except ImportError:
        raise ValueError("embedding needs the `embed` extra: pip install '.[embed]'") from None
    except Exception as error:  # the hub's client has many kinds
        raise ValueError(f"{name!r} is no folder, and cannot be downloaded: {error}") from error
    if not (weights := _weights_in(folder)) or not (folder / _TOKENISER).is_file():
        raise ValueError(
            f"{name} is no encoder for ONNX: that has {_TOKENISER} and onnx/model.onnx"
        )
    if not is_local:
        return folder, f"{name}@{folder.name}"
    digest = hashlib.sha256(weights.read_bytes() + (folder / _TOKENISER).read_bytes()).hexdigest()[
        :16
    ]
    if revision and revision != digest:
        raise ValueError(f"the encoder in {folder} has changed, so its vectors would not compare")
    return folder, f"{folder}@{digest}"


def pinned(model: str) -> str:
    """A Hugging Face model's name or a folder, as `NAME@REVISION`."""
    return _located(model)[1]


class Encoder:
    """Each text is run alone: in a batch, padding and quantising would change its vector."""

    def __init__(self, folder: Path) -> None:
        try:
            import onnxruntime
            from tokenizers import Tokenizer, Truncation
        except ImportError:
            raise ValueError("embedding needs the `embed` extra: pip install '.[embed]'") from None
        tokeniser = Tokenizer.from_file(str(folder / _TOKENISER))
        tokeniser.padding, tokeniser.truncation = None, Truncation(max_length=_TOKENS)
        self._tokeniser = tokeniser.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        self._session = onnxruntime.InferenceSession(
            _weights_in(folder), options, ["CPUExecutionProvider"]
        )
        self._inputs = [each.name for each in self._session.get_inputs()]
        pooling = (
            json.loads((folder / _POOLING).read_text()) if (folder / _POOLING).exists() else {}
        )
        self._tokens = slice(1 if pooling.get("pooling_mode_cls_token") else None)
        self._threads = ThreadPoolExecutor(_THREADS)

    def _one(self, text: str) -> Array:
        ids = np.array(
            [self._tokeniser.encode(text[:_CHARACTERS].encode(errors="replace").decode()).ids]
        )
        given: Any = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        feed = {name: given.get(name, np.zeros_like(ids)) for name in self._inputs}
        output = self._session.run(None, feed)[0][0]
        vector = output[self._tokens].sum(axis=0) if output.ndim == 2 else output
        return (vector / np.linalg.norm(vector)).astype("<f4")

    def __call__(self, texts: Sequence[str]) -> list[Array]:
        """Vectors of unit length."""
        return list((self._threads.map if len(texts) > 1 else map)(self._one, texts))


@cache
def encoder(model: str) -> Encoder:
    """One for each process, which uses all its cores."""
    return Encoder(_located(model)[0])
