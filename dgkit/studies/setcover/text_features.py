"""Text features: the mean of a language model's input embeddings."""

from collections.abc import Iterable
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from dgkit.data.paths import DataDir
from dgkit.errors import InputError
from dgkit.neural.pretrained import load_transformers_model
from dgkit.ops.modes import use_default_modes

BERT = "google-bert/bert-base-uncased"
_BATCH_SIZE = 4096


class WordMeans:
    """The mean input embedding of a text's first 510 tokens. No layer of the model is run.

    A text with no tokens gives zeros.

    Parameters
    ----------
    name : str or Path
        A model on Hugging Face, or a directory that holds one with its tokenizer. Code
        that is distributed with a model is never run.
    data_dir : path, optional
        Its ``backbones`` subdirectory is searched for ``name`` first.
    """

    @use_default_modes()
    def __init__(self, name: str | Path = BERT, data_dir: DataDir = None):
        self._tokenizer, self._embeddings = load_transformers_model(
            str(name), _load_embeddings, data_dir
        )

    @use_default_modes()
    def __call__(self, texts: Iterable[str]) -> np.ndarray:
        """Return the features of ``texts``, of shape (n_texts, embedding_size)."""
        texts = list(texts)
        means = torch.empty(len(texts), self._embeddings.shape[1])
        for start in range(0, len(texts), _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            tokens = self._tokenizer(
                texts[batch], add_special_tokens=False, truncation=True, max_length=510
            )["input_ids"]
            offsets = torch.tensor([0, *accumulate(map(len, tokens[:-1]))])
            token_ids = torch.tensor(list(chain.from_iterable(tokens)), dtype=torch.long)
            means[batch] = embedding_bag(token_ids, self._embeddings, offsets)
        return means.numpy()


def _load_embeddings(
    transformers: Any, name: str, **location_options: bool | str
) -> tuple[Any, Tensor]:
    options = {"trust_remote_code": False, **location_options}
    if not hasattr(transformers.AutoConfig.from_pretrained(name, **options), "vocab_size"):
        raise InputError(f"{name} is not a language model, such as bert-base-uncased.")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
    # Without tokenizer files, transformers builds a tokenizer with an empty vocabulary.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise OSError("it has no tokenizer")
    model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32, **options)
    return tokenizer, model.get_input_embeddings().weight.detach()
