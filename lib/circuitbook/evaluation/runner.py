"""The strict runner: nothing outside a circuit C passes on anything of the clean prompt.

The symbols are those of the notebook peap/faithfulness. A star marks the reference, and y_u is what the
sender u writes in this very run.

1. A receiver r reads y_u from each sender whose edge is in C, and y*_u from every other.
2. Norms, projections and MLPs are computed anew on that. Each node then writes its change, y_u − y*_u.
3. Each attention logit takes this run's q if its query edge is in C and q* if not, and likewise k.
4. After the softmax, each value is this run's if its edge is in C, and v* if not.
5. A norm after attention takes its scale from this run's z for the heads on a path from an embedding to the
   logits, and from z* for the others. Those others write what they write in the reference.

`wiring.py` turns C into gates, and finds the spans from which each node can reach the logits. It runs only
there, so a small circuit costs much less than a forward pass. A gate may lie between 0 and 1, and the logits
are differentiable in it. `stream.py` holds the changes.
"""

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuitbook.evaluation.stream import Stream, Workspace
from circuitbook.evaluation.wiring import LayerWiring, Wiring
from circuitbook.models.forward import LayerRun, Run, by_head
from circuitbook.models.layers import Attention, Layer, Weights
from circuitbook.tasks.metrics import Batch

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


def receiver_inputs(
    stream: Stream,
    receivers: Int[Tensor, " r"],
    span: int,
    x_star: Float[Tensor, "token d"],
) -> Float[Tensor, "r t d"]:
    """x_r = x*_r + Σ (y_u − y*_u) over the edges u → r in C, in one span.

    The reference's stream x* is the sum of all the y*_u. So adding a
    sender's change swaps its y*_u for its y_u.
    """
    delta_y = stream.changes[span]  # a row for each sender that has written
    in_C = stream.wiring.gates[span][receivers, : delta_y.written]  # [r, u]
    return delta_y.addmm(x_star[stream.tokens[span]], in_C)  # x* + in_C @ Δy


def start_stream(
    weights: Weights, wiring: Wiring, batch: Batch, reference: Run, workspace: Workspace | None
) -> Stream:
    stream = Stream(wiring, batch.packing, reference.final, workspace)
    change = batch.packing.pack(weights.embed(batch.clean)) - reference.embedding
    stream.write(torch.tensor([0]), stream.everywhere, stream.gather(change, stream.everywhere)[None])
    return stream


def run_layer(
    weights: Weights, index: int, stream: Stream, batch: Batch, reference: Run, ablated: Ablated | None = None
) -> None:
    """`ablated` marks the tokens at which each of the layer's heads, and its MLP, gives its reference."""
    layer, wires, starred = weights.layers[index], stream.wiring.layers[index], reference.layers[index]
    if stream.nonempty(wires.head_outputs):
        _run_heads(layer, wires, stream, starred, batch, ablated)
    if stream.nonempty(wires.mlp_spans):
        _run_mlp(layer, wires, stream, starred, ablated)


def read_final(stream: Stream, reference: Run) -> Float[Tensor, "batch d"]:
    """What the logits read, at each prompt's last token."""
    logits_receiver = torch.tensor([stream.wiring.graph.n_receivers - 1])
    return _input_of(stream, logits_receiver, stream.everywhere[-1:], reference.final)


def _input_of(
    stream: Stream, receiver: Int[Tensor, " 1"], spans: list[int], x_star: Float[Tensor, "token d"]
) -> Float[Tensor, "some d"]:
    return torch.cat([receiver_inputs(stream, receiver, span, x_star)[0].clone() for span in spans])


def _run_heads(
    layer: Layer, wires: LayerWiring, stream: Stream, starred: LayerRun, batch: Batch, ablated: Ablated | None
) -> None:
    attention, heads, outputs = layer.attention, wires.heads, stream.nonempty(wires.head_outputs)
    packing, qkv = batch.packing, _project(layer, wires, stream, starred)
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
    for span in stream.nonempty(wires.head_inputs):
        some, tokens = wires.head_inputs[span], stream.tokens[span]
        inputs = receiver_inputs(stream, wires.head_receivers[some], span, starred.attention_input)
        for port, x in zip(ports[some].tolist(), inputs, strict=True):
            moved.append(attention.project_one(layer.attention_norm(x), *divmod(port, attention.n_heads)))
        cells.append((some[:, None] + len(ports) * torch.arange(tokens.start, tokens.stop)).flatten())
    if moved:
        raw = raw.flatten(0, 2).index_copy(0, torch.cat(cells).to(raw.device), torch.cat(moved)).view_as(raw)
    return attention.normalise(raw, dim=1)


def _after_norm(
    layer: Layer, wires: LayerWiring, stream: Stream, starred: LayerRun, change: ByToken
) -> ByToken:
    """Step 5: the heads' change in z / σ, from that in z. A head counts only in the spans where it sends."""
    spans, heads = stream.nonempty(wires.head_outputs), wires.heads
    sending = stream.wiring.sends[:, wires.head_senders][stream.span_of_tokens(spans)].to(change.device)
    z = stream.gather(starred.z, spans).index_add(1, heads, change * sending[..., None])
    _, written_z = layer.attention_write(z)
    return (written_z - stream.gather(starred.written_z, spans))[:, heads]


def _attend(
    attention: Attention, starred: PerHead, change: PerHead, gates: CrossingGates
) -> Float[Tensor, "batch head query d_head"]:
    """Steps 3 and 4."""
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
    spans = stream.nonempty(wires.mlp_spans)
    x = _input_of(stream, wires.mlp_receiver, spans, starred.mlp_input)
    change = stream.workspace.mlp_write(layer, x) - stream.gather(starred.mlp_output, spans)
    if ablated is not None:
        change = change.masked_fill(stream.gather(ablated, spans)[:, -1:], 0)
    stream.write(wires.mlp_sender, spans, change[None])
