"""The way that PEAP's authors run a circuit, which their Figure 6 depends on.

1. A node that an edge of the circuit enters reads as under the strict runner. A head has one input, for
   q, k and v together. Every other node reads the live stream, unpatched.
2. Attention is computed on the live q and k. Where a head's output is in the circuit but its edge from
   some source span is not, that span's share A·v is replaced by A*·v*, and nothing is renormalised.
3. A norm after attention takes its scale from all the heads as they ran, in the circuit or not.

So the clean prompt reaches a circuit by ways that are not in it: through queries, and through the keys in
the softmax's denominator. The edges are bundled as in the paper's search: one of q, k and v brings all three.
"""

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuitbook.circuits.graph import Graph
from circuitbook.circuits.selection import bundle
from circuitbook.evaluation.runner import read_final, receiver_inputs
from circuitbook.evaluation.stream import Stream, Workspace
from circuitbook.evaluation.wiring import Wiring, lay_out
from circuitbook.models.forward import LayerRun, Run, by_head
from circuitbook.models.layers import Layer, Weights
from circuitbook.models.model import Model
from circuitbook.tasks.metrics import Batch

Residual = Float[Tensor, "token d"]


def wire_as_paper(model: Model, graph: Graph, edges: Int[Tensor, " edge"], reference: str) -> Wiring:
    return lay_out(model, graph, bundle(graph, edges), reference)


def run_as_paper(
    weights: Weights, wiring: Wiring, batch: Batch, reference: Run, workspace: Workspace | None = None
) -> Float[Tensor, "batch vocabulary"]:
    packing, graph = batch.packing, wiring.graph
    stream, residual = (
        Stream(wiring, packing, reference.final, workspace),
        packing.pack(weights.embed(batch.clean)),
    )
    change = stream.gather(residual - reference.embedding, stream.everywhere)
    stream.write(torch.tensor([0]), stream.everywhere, change[None])
    for index, (layer, starred) in enumerate(zip(weights.layers, reference.layers, strict=True)):
        wires, kept = wiring.layers[index], _kept(wiring, index, graph.span_of(batch.spans))
        qkv = _project(layer, index, stream, residual, starred)
        z = packing.pack(_attend(layer, packing.unpack(qkv), packing.unpack(starred.qkv), kept))
        attention_output, written_z = layer.attention_write(z)
        if spans := stream.nonempty(wires.head_outputs):
            change = stream.gather(written_z - starred.written_z, spans)[:, wires.heads]
            stream.write(wires.head_senders, spans, layer.head_writes(change.transpose(0, 1), wires.heads))
        middle = residual + attention_output
        live = residual if layer.parallel else middle
        output = layer.mlp_write(_read(stream, wires.mlp_receiver, starred.mlp_input, live))
        if spans := stream.nonempty(wires.mlp_spans):
            stream.write(wires.mlp_sender, spans, stream.gather(output - starred.mlp_output, spans)[None])
        residual = middle + output
    return weights.unembed(read_final(stream, reference))


def _read(stream: Stream, receiver: Int[Tensor, " 1"], starred: Residual, live: Residual) -> Residual:
    """A receiver's input: patched in the spans where it is in the circuit, and live elsewhere."""
    inputs = live.clone()
    for span in stream.nonempty(stream.wiring.receives[:, receiver].nonzero()[:, 0].tolist()):
        inputs[stream.tokens[span]] = receiver_inputs(stream, receiver, span, starred)[0]
    return inputs


def _project(
    layer: Layer, index: int, stream: Stream, live: Residual, starred: LayerRun
) -> Float[Tensor, "token qkv head d_head"]:
    attention, norm, first = layer.attention, layer.attention_norm, stream.wiring.graph.head_receiver(index)
    raw, patched = (
        attention.project_raw(norm(live)),
        stream.wiring.receives[:, first : first + attention.n_heads],
    )
    for span in stream.nonempty(patched.any(1).nonzero()[:, 0].tolist()):
        heads = patched[span].nonzero()[:, 0]
        inputs = receiver_inputs(stream, first + heads, span, starred.attention_input)
        for head, x in zip(heads.tolist(), map(norm, inputs), strict=True):
            for channel in range(3):
                raw[stream.tokens[span], channel, head] = attention.project_one(x, channel, head)
    return attention.normalise(raw, dim=1)


def _kept(
    wiring: Wiring, index: int, spans: Int[Tensor, "batch position"]
) -> Bool[Tensor, "batch head query key"]:
    """Where A·v stays live: along an edge, from the start token, and into an output that no edge enters."""
    edges = wiring.crossing[index].any(1)
    kept = edges | ~edges.any(-1, keepdim=True)
    kept[:, :, 0] = True
    return kept[:, spans[:, :, None], spans[:, None, :]].transpose(0, 1)


def _attend(
    layer: Layer, live: Tensor, starred: Tensor, kept: Bool[Tensor, "batch head query key"]
) -> Float[Tensor, "batch position head d_head"]:
    def share(qkv: Tensor, where: Tensor) -> Tensor:
        q, k, v = by_head(qkv)
        return (layer.attention.pattern(q, k) * where) @ v

    return (share(live, kept) + share(starred, ~kept)).transpose(1, 2)
