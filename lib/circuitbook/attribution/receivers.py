"""The gradient at every receiver of a layer, and its product with the senders' changes.

A head reads x through a norm and a projection, which together give y = W x / σ + offset. Here W holds the
norm's gain and centring too (`Attention.folded`). If g is the gradient at y and x̂ is x normalised, the
gradient at the head's own input is

    Wᵀ g / σ − a x̂,  where a = g · (y − offset) / (d σ).

Both g / σ and a are as narrow as a head. So the steps of a path are summed at that width, and the products
as wide as the stream are done once, however many steps there are.
"""

import torch
from jaxtyping import Float
from torch import Tensor

from circuitbook.models import kernels
from circuitbook.models.forward import LayerRun
from circuitbook.models.layers import Layer, widen


class Receivers:
    """One layer's q, k, v and MLP inputs, with their gradients summed over the runs that are added."""

    def __init__(self, layer: Layer) -> None:
        self._layer = layer
        self._offset = layer.attention.offset(layer.attention_norm)
        self._narrow: Tensor | float = 0.0
        self._at_mlp: Tensor | float = 0.0
        self._units: list[Float[Tensor, "token d"]] = []
        self._along: list[Float[Tensor, "token qkv_head"]] = []

    def add(
        self, run: LayerRun, at_qkv: Float[Tensor, "token qkv head d_head"], at_mlp: Float[Tensor, "token d"]
    ) -> None:
        unit, inverse_scale = self._layer.attention_norm.standardise(widen(run.attention_input))
        narrow = at_qkv * inverse_scale[..., None, None]
        self._units.append(unit)
        self._along.append(
            torch.linalg.vecdot(narrow, run.raw_qkv - self._offset).flatten(1) / unit.shape[-1]
        )
        self._narrow, self._at_mlp = narrow.add_(self._narrow), at_mlp + self._at_mlp

    def scores(
        self, tokens: slice, changes: Float[Tensor, "sender token d"], written: int, room: kernels.Room
    ) -> tuple[Float[Tensor, "token qkv_head sender"], Float[Tensor, "token 1 sender"]]:
        """The heads' scores and the MLP's, at some tokens. `written` senders come before this layer."""
        assert isinstance(self._narrow, Tensor) and isinstance(self._at_mlp, Tensor)
        layer, narrow = self._layer, self._narrow[tokens].flatten(1, 2).transpose(0, 1)
        heads, mlp_reads = len(narrow), written + (0 if layer.parallel else layer.attention.n_heads)
        # One product serves the heads, the MLP and each x̂, so that the changes are read once.
        readers = room.take(heads + 1 + len(self._units), *changes.shape[1:], like=changes)
        torch.bmm(narrow, layer.attention.folded(layer.attention_norm).flatten(0, 1), out=readers[:heads])
        readers[heads] = self._at_mlp[tokens]
        torch.stack([unit[tokens] for unit in self._units], out=readers[heads + 1 :])
        products = readers.transpose(0, 1) @ changes[:mlp_reads].permute(1, 2, 0)
        straight, mlp, with_units = products.split([heads, 1, len(self._units)], dim=1)
        along = torch.stack([each[tokens] for each in self._along], dim=-1)
        straight.baddbmm_(along, with_units, alpha=-1)
        return straight[..., :written], mlp
