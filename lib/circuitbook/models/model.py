"""A loaded model."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from circuitbook.errors import InputError
from circuitbook.models.copying import bridge_over
from circuitbook.models.layers import Weights
from circuitbook.models.watch import Watch


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A language model, as `load_model` returns it."""

    name: str
    revision: str | None
    architecture: str
    tokenizer: Any
    start_token: int | None
    # The engine's own
    weights: Weights
    module: Any  # the transformers model, whose memory the weights share
    given_bridge: Any = None
    watch: Watch = field(default_factory=Watch)

    @cached_property
    def bridge(self) -> Any:
        """The TransformerLens model, for hooks and caches. It is built on first use, over the same memory.

        Scores and circuits are computed without it, so they ignore your hooks, with a warning.
        """
        if self.given_bridge is not None:
            return self.given_bridge
        bridge = bridge_over(self.module, self.tokenizer, self.name)
        self.watch.add(bridge.original_model, self.weights, bridge)
        return bridge

    @property
    def n_parameters(self) -> int:
        """Tied weights count once."""
        with torch.device("meta"):  # from the configuration, since a bridge holds a fused q, k and v twice
            return type(self.module)(self.module.config).num_parameters()

    @property
    def n_layers(self) -> int:
        """The number of blocks."""
        return len(self.weights.layers)

    @property
    def n_heads(self) -> int:
        """The number of query heads in a layer."""
        return self.weights.layers[0].attention.n_heads

    @property
    def d_model(self) -> int:
        """The width of the residual stream."""
        return self.weights.token_embedding.shape[1]

    @property
    def d_vocab(self) -> int:
        """The number of token ids."""
        return self.weights.token_embedding.shape[0]

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return self.weights.token_embedding.device

    @property
    def dtype(self) -> torch.dtype:
        """The weights' number format."""
        return self.weights.token_embedding.dtype

    @cached_property
    def vocabulary_hash(self) -> str:
        """Equal for two models that read the same token ids the same way. :meta private:"""
        vocabulary = json.dumps([self.start_token, self.d_vocab, self.tokenizer.get_vocab()], sort_keys=True)
        return hashlib.sha256(vocabulary.encode()).hexdigest()

    def __repr__(self) -> str:
        return f"Model({self.name}: {self.n_layers} layers of {self.n_heads} heads, width {self.d_model})"


def check_ready(model: Model) -> None:
    """Each job calls this as it starts, so that it never runs another model than the user thinks."""
    if torch.amp.is_autocast_available(model.device.type) and torch.is_autocast_enabled(model.device.type):
        raise InputError(
            "torch.autocast would round this job's logits and scores. Call it outside that block, and "
            "for half precision give cb.load_model a dtype=."
        )
    model.watch.check(model.name)


def check_token_ids(model: Model, ids: Iterable[int]) -> None:
    """For ids from the tokenizer, which may have been given more tokens than the model."""
    if (last := max(ids, default=0)) >= model.d_vocab:
        raise InputError(
            f"The tokenizer has the token {model.tokenizer.decode([last])!r}, and {model.name} has no "
            "embedding for it. Pass the model's own tokenizer, or call resize_token_embeddings on the "
            "transformers model and load it again."
        )
