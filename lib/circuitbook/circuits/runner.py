"""The strict runner: nothing outside a circuit passes on anything of the clean prompt.

1. A receiver reads the reference stream, plus (live − reference) from each sender whose edge is in.
2. Norms, projections and MLPs are computed anew on that.
3. Each attention logit takes the live q if its query edge is in and the reference q if not, and likewise k.
4. After the softmax, each value is the live one if its edge is in, and the reference one if not.
5. A norm after attention takes its scale from the live z of the heads on a path from an embedding to the
   logits, and the reference z of the others. Those others write what they write in the reference.

Edges are gates between 0 and 1, and the logits are differentiable in them. A node is computed only in
the spans from which it can reach the logits, so a small circuit costs much less than a forward pass.
"""

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuitbook.circuits.stream import Stream, Workspace
from circuitbook.circuits.wiring import LayerWiring, Wiring
from circuitbook.models.forward import LayerRun, Run, by_head
from circuitbook.models.layers import Attention, Layer, Weights
from circuitbook.tasks.batches import Batch

PerHead = Float[Tensor, "qkv batch head position d_head"]
ByToken = Float[Tensor, "token head d_head"]
CrossingGates = Float[Tensor, "qkv batch head query key"]
Ablated = Bool[Tensor, "token node"]


def run_circuit(
    weights: Weights, wiring: Wiring, batch: Batch, reference: Run, workspace: Workspace | None = None
) -> Float[Tensor, "batch vocabulary"]:
    """`reference` is packed, as `run_batches` gives it."""
    stream = start_stream(weights, wiring, batch, reference, workspace)
    for index in range(len(weights.layers)):
        run_layer(weights, index, stream, batch, reference)
    return weights.unembed(read_final(stream, reference))


def start_stream(
    weights: Weights, wiring: Wiring, batch: Batch, reference: Run, workspace: Workspace | None
) -> Stream:
    stream = Stream(wiring, batch._packing, reference.final, workspace)
    change = batch._packing.pack(weights.embed(batch.clean)) - reference.embedding
    stream.write(torch.tensor([0]), stream.everywhere, stream.gather(change, stream.everywhere)[None])
    return stream


def run_layer(
    weights: Weights, index: int, stream: Stream, batch: Batch, reference: Run, ablated: Ablated | None = None
) -> None:
    """`ablated` marks the tokens at which each of the layer's heads, and its MLP, gives its reference."""
    layer, wires, starred = weights.layers[index], stream.wiring.layers[index], reference.layers[index]
    if stream.inhabited(wires.head_outputs):
        _run_heads(layer, wires, stream, starred, batch, ablated)
    if stream.inhabited(wires.mlp_spans):
        _run_mlp(layer, wires, stream, starred, ablated)


def read_final(stream: Stream, reference: Run) -> Float[Tensor, "batch d"]:
    """What the logits read, at each prompt's last token."""
    logits_receiver = torch.tensor([stream.wiring.graph.n_receivers - 1])
    return stream.read_one(logits_receiver, stream.everywhere[-1:], reference.final)


def _run_heads(
    layer: Layer, wires: LayerWiring, stream: Stream, starred: LayerRun, batch: Batch, ablated: Ablated | None
) -> None:
    attention, heads, outputs = layer.attention, wires.heads, stream.inhabited(wires.head_outputs)
    packing, qkv = batch._packing, _project(layer, wires, stream, starred)
    rows, positions = stream.places(outputs)
    first = min(stream.firsts[span] for span in outputs)  # no earlier query is heard
    if stream.wiring.graph.spans is None:  # every crossing edge is in
        q, k, v = by_head(packing.unpack(qkv))
        z = attention.pattern(q[:, :, first:], k) @ v
    else:
        qkv_star = starred.qkv.index_select(2, heads)
        base, moved = (by_head(packing.unpack(each)).contiguous() for each in (qkv_star, qkv - qkv_star))
        z = _attend(attention, base, moved, _token_gates(wires.crossing, batch.spans, first))
    change = z[rows, :, positions - first] - stream.gather(starred.z, outputs).index_select(1, heads)
    if ablated is not None:
        change = change.masked_fill(stream.gather(ablated, outputs)[:, heads, None], 0)
    if starred.scaled_z is not None:
        change = _after_norm(layer, wires, stream, starred, change)
    stream.write(wires.head_senders, outputs, layer.head_writes(change.transpose(0, 1), heads))


def _project(
    layer: Layer, wires: LayerWiring, stream: Stream, starred: LayerRun
) -> Float[Tensor, "token qkv head d_head"]:
    """The heads' q, k and v, each from an input of its own. Those that no edge moves are skipped."""
    attention, ports = layer.attention, wires.head_receivers % (3 * layer.attention.n_heads + 1)
    raw = starred.raw_qkv.index_select(2, wires.heads)
    cells, moved = [], []
    for span in stream.inhabited(wires.head_inputs):
        some, tokens = wires.head_inputs[span], stream.tokens[span]
        inputs = stream.read(wires.head_receivers[some], span, starred.attention_input)
        for port, x in zip(ports[some].tolist(), inputs, strict=True):
            moved.append(attention.project_one(layer.attention_norm(x), *divmod(port, attention.n_heads)))
        cells.append((some[:, None] + len(ports) * torch.arange(tokens.start, tokens.stop)).flatten())
    if moved:
        raw = raw.flatten(0, 2).index_copy(0, torch.cat(cells).to(raw.device), torch.cat(moved)).view_as(raw)
    return attention.normalise(raw, dim=1)


def _after_norm(
    layer: Layer, wires: LayerWiring, stream: Stream, starred: LayerRun, change: ByToken
) -> ByToken:
    """The heads' change in z / σ, from their change in z. A head counts only in the spans where it sends."""
    spans, heads = stream.inhabited(wires.head_outputs), wires.heads
    sending = stream.wiring.sends[:, wires.head_senders][stream.span_of_tokens(spans)].to(change.device)
    z = stream.gather(starred.z, spans).index_add(1, heads, change * sending[..., None])
    _, written_z = layer.attention_write(z)
    return (written_z - stream.gather(starred.written_z, spans))[:, heads]


def _attend(
    attention: Attention, starred: PerHead, change: PerHead, gates: CrossingGates
) -> Float[Tensor, "batch head query d_head"]:
    (q, k, v), (dq, dk, dv), (gate_q, gate_k, gate_v) = starred, change, gates
    q, dq = (each[:, :, -gates.shape[-2] :] for each in (q, dq))
    # (q* + gate_q Δq) · (k* + gate_k Δk), multiplied out because the gates differ for each pair of tokens.
    logits = attention.logits(q, k) + gate_k * attention.logits(q, dk)
    logits = logits + gate_q * (attention.logits(dq, k) + gate_k * attention.logits(dq, dk))
    pattern = attention.softmax_input(logits).softmax(-1)
    return pattern @ v + (pattern * gate_v) @ dv


def _token_gates(
    gates: Float[Tensor, "head qkv target source"], spans: Int[Tensor, "batch position"], first: int
) -> CrossingGates:
    return gates[:, :, spans[:, first:, None], spans[:, None, :]].permute(1, 2, 0, 3, 4)


def _run_mlp(
    layer: Layer, wires: LayerWiring, stream: Stream, starred: LayerRun, ablated: Ablated | None
) -> None:
    spans = stream.inhabited(wires.mlp_spans)
    output = stream.workspace.mlp_write(layer, stream.read_one(wires.mlp_receiver, spans, starred.mlp_input))
    change = output - stream.gather(starred.mlp_output, spans)
    if ablated is not None:
        change = change.masked_fill(stream.gather(ablated, spans)[:, -1:], 0)
    stream.write(wires.mlp_sender, spans, change[None])
