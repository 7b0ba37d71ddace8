"""Which tokens the metric depends on: s(t) = ‖e_t ⊙ ∂M/∂e_t‖, as in PEAP (Haklay et al., 2025)."""

from dataclasses import replace

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from circuitbook.batching import memory
from circuitbook.batching.batches import batches
from circuitbook.errors import InputError
from circuitbook.models.forward import forward, last_logits
from circuitbook.models.layers import widen
from circuitbook.models.model import Model
from circuitbook.tasks.metrics import Batch, Metric, MetricFunction, check_finite, choose_metric, kl
from circuitbook.tasks.task import Task, check_pairing


@torch.inference_mode(False)
def saliency(
    model: Model, task: Task, *, metric: str | MetricFunction | None = None, batch_size: int | None = None
) -> pd.DataFrame:
    """A row for each token of each clean prompt, the start token aside.

    The columns are `prompt` (its index), `position` (from 0), `token`, `span`, `saliency`, and `salient`,
    the paper's mask: whether the token's share of the softmax of the saliencies is above the even share, 1/n.
    """
    check_pairing(model, task)
    chosen, start = choose_metric(metric, task), int(task.start_token is not None)
    if chosen.function is kl:
        raise InputError("kl has no gradient on the clean run, so no token is salient. Use log_prob.")
    each_batch = batches(model, task, batch_size, "Measuring saliency", memory.of_running(model))
    found = [(batch.rows, batch.spans, _gradient_times_input(model, batch, chosen)) for batch in each_batch]
    frames = {}
    for rows, each_spans, values in found:
        check_finite(values, "gradients", model, chosen)
        for row, spans, each in zip(rows.tolist(), each_spans.tolist(), values.cpu().double(), strict=True):
            length = len(task.pairs[row].clean)
            s = each[start:length]
            columns = {
                "prompt": row,
                "position": range(len(s)),
                "token": task.tokens(row)[start:],
                "span": [task.spans[span - 1] for span in spans[start:length]],
                "saliency": s.numpy(),
                "salient": (s.softmax(0) > 1 / len(s)).numpy(),
            }
            frames[row] = pd.DataFrame(columns)
    return pd.concat([frames[row] for row in range(len(task))], ignore_index=True)


@torch.enable_grad()
def _gradient_times_input(model: Model, batch: Batch, metric: Metric) -> Float[Tensor, "batch position"]:
    weights = model.weights
    embedding = weights.embed(batch.clean).requires_grad_()
    logits = last_logits(weights, forward(weights, embedding).final, batch.lengths)
    [gradient] = torch.autograd.grad(
        metric.total(metric(logits, replace(batch, full_logits=logits.detach()))), embedding
    )
    return widen(weights.embed_tokens(batch.clean) * gradient).norm(dim=-1)
