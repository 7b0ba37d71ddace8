"""A trained model in the terms of `circuitbook.models`, so that the circuit engine can run it."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from circuitbook.aliasing.files import checkpoint_name
from circuitbook.aliasing.model import EPSILON, Block, Transformer
from circuitbook.aliasing.run import Run
from circuitbook.errors import InputError
from circuitbook.models.layers import MLP, Attention, Layer, Linear, Norm, Rotary, Weights
from circuitbook.models.model import Model

UNKNOWN_WORD = "<unknown>"
TOKENS_A_STATEMENT = 4  # at most; the query is no longer


class _Trained(Model):
    """Its `_module` is our own `Transformer`."""

    @property
    def bridge(self) -> Any:
        raise InputError(f"{self.name} has no TransformerLens model. Put your hooks on run.model().")

    @property
    def n_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self._module.parameters())


def as_model(run: Run, step: int | None = None, *, device: str | torch.device | None = "cpu") -> Model:
    """One of a run's `snapshots`, by default the last, as `cb.load_model` would give it.

    Its tokenizer reads the words of the language, with spaces between them, and adds no start token.
    """
    if not isinstance(run, Run):
        raise InputError(f"Expected a Run, not a {type(run).__name__}. Pass what aliasing.train returns.")
    module, language = run.model(step, device=device), run.setting.language
    name = checkpoint_name(run.setting, run.seed).removesuffix(".safetensors")
    return _Trained(
        name=f"aliasing/{name}",
        revision=f"step{run.step if step is None else step}",
        architecture="aliasing",
        tokenizer=_tokenizer(language.vocabulary),
        start_token=None,
        _weights=as_weights(module, TOKENS_A_STATEMENT * (language.max_statements + 1)),
        _module=module,
    )


def _tokenizer(words: list[str]) -> Any:
    """Any other word gets an id past the model's last, which `load_task` refuses."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    ids = {word: index for index, word in enumerate([*words, UNKNOWN_WORD])}
    tokenizer = Tokenizer(models.WordLevel(ids, UNKNOWN_WORD))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, clean_up_tokenization_spaces=False)


def as_weights(model: Transformer, max_tokens: int) -> Weights:
    """The same function of the tokens. A block without an MLP gets one that writes zero."""
    shape, like = model.architecture, model.embedding.detach()

    def norm(module: nn.Module) -> Norm:
        gain = module.weight.detach() if isinstance(module, nn.RMSNorm) else like.new_ones(shape.width)
        return Norm(gain, None, EPSILON, centred=shape.norm == "layer")

    def split_in_halves(matrix: Tensor) -> Tensor:
        """We rotate neighbouring dimensions together, and the engine rotates i with i + d_head / 2."""
        return matrix.unflatten(0, (shape.heads, -1, 2)).transpose(1, 2).flatten(0, 2)

    def head_norm(module: Any) -> Norm:
        return Norm(module.weight.detach().view(-1, 2).T.flatten(), None, EPSILON, centred=False)

    def layer(block: Block) -> Layer:
        q, k, v, out = map(_linear, (split_in_halves(block.q), split_in_halves(block.k), block.v, block.out))
        norms = (head_norm(block.q_norm), head_norm(block.k_norm)) if shape.qk_norm else None
        scale, rotary = 1 / math.sqrt(shape.d_head), Rotary(model.turns, 1)
        attention = Attention((q, k, v), out, shape.heads, scale, rotary, qk_norms=norms)
        if (mlp := block.mlp) is None:
            nothing = MLP(
                Linear(like.new_zeros(1, shape.width)), Linear(like.new_zeros(shape.width, 1)), F.silu
            )
            return Layer(norm(block.norm), attention, norm(block.norm), nothing)
        swiglu = MLP(_linear(mlp.up), _linear(mlp.down), F.silu, _linear(mlp.gate))
        return Layer(norm(block.norm), attention, norm(mlp.norm), swiglu)

    layers = [layer(block) for block in model.blocks if isinstance(block, Block)]
    return Weights(like, None, layers, norm(model.final_norm), _linear(model.unembedding), max_tokens)


def _linear(matrix: torch.Tensor) -> Linear:
    return Linear(matrix.detach())
