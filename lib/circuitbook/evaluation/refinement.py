"""Optimise a circuit of a given size through the strict runner, in the line of Edge Pruning
(Bhaskar et al., 2024). Scores judge each edge alone in the whole model; this judges edges together.

1. Take a pool of the densest edges, many times the budget. Give each a logit, from its density.
2. Shift all logits alike until the expected size meets a budget, which falls to `size` as steps go by.
3. Draw a hard-concrete gate for each edge, and run those that are open and connected.
4. Step each logit by what its edge does for the KL from the whole model, less the price of its room.
5. In the end, keep the edges with the largest logits that fit the size after pruning.

To match the answer, step 4 also counts the model's top token and its logit difference, and the noise of
step 3 fades at the end: a circuit trained to withstand noise is too sure of itself once the noise is gone.
"""

import random
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from jaxtyping import Float, Int
from scipy.optimize import brentq
from torch import Tensor

from circuitbook.batching.batches import make_batch, progress
from circuitbook.batching.reference import reference_runner, run_packed, with_logits
from circuitbook.circuits import selection
from circuitbook.circuits.circuit import Circuit
from circuitbook.circuits.graph import Graph
from circuitbook.circuits.origin import fit_task
from circuitbook.circuits.scores import Scores
from circuitbook.errors import InputError, unknown, whole_number
from circuitbook.evaluation.runner import run_circuit
from circuitbook.evaluation.wiring import wire
from circuitbook.models.forward import Run
from circuitbook.models.hardware import free_bytes
from circuitbook.models.model import Model
from circuitbook.tasks.metrics import Batch, check_finite, choose_metric, kl, logit_diff
from circuitbook.tasks.task import Task, check_pairing, data_hash

POOL = 100  # times the size; a closed edge costs nothing, since it is not run
FIRST_BUDGET, FALLING_SHARE = 4, 0.6  # the budget falls from four times the size, over 60% of the steps
LEARNING_RATE, PRICE_MEMORY = 0.35, 0.9
TEMPERATURE, STRETCH = 2 / 3, 0.1  # of the hard-concrete distribution
CACHE_BYTES = 1.5e9
# Of match="answer", chosen on the templates of benchmarks/refinement.py.
TOP_TOKEN_WEIGHT, LOGIT_DIFF_WEIGHT = 0.5, 0.2
LAST_NOISE, FADING_SHARE = 0.5, 0.3

PerEdge = Float[Tensor, " edge"]
Loss = Callable[[Float[Tensor, "batch vocabulary"], Batch], Float[Tensor, ""]]


@torch.inference_mode(False)
def refine(
    model: Model,
    task: Task,
    scores: Scores,
    size: float,
    *,
    match: str = "distribution",
    steps: int | None = None,
    batch_size: int = 8,
    seed: int = 0,
) -> Circuit:
    """A circuit of at most `size` token-level edges, trained on `task` to give the model's predictions.

    Args:
        scores: Where the search starts. Only their densest edges can enter the circuit.
        match: `distribution` lowers the KL from the whole model. `answer` gives up some of that to keep the
            model's top token and, if the task has distractors, its logit difference.
        steps: Gradient steps. A step costs more in a larger circuit, so the default falls with the size,
            from 900 to 200.
        batch_size: Prompts in each step.
        seed: Draws the order of the prompts and the gates' noise.
    """
    check_pairing(model, task)
    if not isinstance(scores, Scores):
        raise InputError(f"Expected scores, not a {type(scores).__name__}. Pass what cb.attribute returns.")
    if match not in ("distribution", "answer"):
        raise unknown("thing to match", match, ("distribution", "answer"))
    task, start = fit_task(scores.origin, scores.graph, model, task), scores.within(size)
    steps = default_steps(size) if steps is None else whole_number("steps", steps, least=1)
    seed = whole_number("seed", seed, least=0)
    batch_size = whole_number("batch_size", batch_size, least=1)
    minibatches = _minibatches(model, task, batch_size, seed)
    ranking = pool = scores.within(POOL * size).indices
    if len(pool) > len(start):
        loss, last_noise = (_answer_loss, LAST_NOISE) if match == "answer" else (_distribution_loss, 1.0)
        logits = _train(
            model, task, scores, pool, loss, _schedule(size, steps, last_noise), minibatches, seed
        )
        ranking = pool[logits.argsort(descending=True, stable=True)]
    # The origin stays that of the scores, so the rule says what the training saw.
    training = {"prompts": len(task), "data_hash": data_hash(task), "steps": steps, "batch_size": batch_size}
    rule = {"select": "refine", "size": float(size), "match": match, **training, "seed": seed, "pruned": True}
    return replace(
        start, rule=rule, indices=selection.longest_prefix(scores.graph, ranking, size, task.reference)
    )


def default_steps(size: float) -> int:
    """The scores give a large circuit a good start. At 2,500, 420 steps gave no better KL on IOI."""
    size = max(size, 250)
    return max(200, round(min(900 * (250 / size) ** 0.33, 600_000 / size)))


def _schedule(size: float, steps: int, last_noise: float) -> list[tuple[float, float]]:
    """Each step's budget, and the scale of its noise."""
    return [
        (
            size * FIRST_BUDGET ** max(0, 1 - step / (FALLING_SHARE * steps)),
            last_noise ** max(0, 1 - (steps - step) / (FADING_SHARE * steps)),
        )
        for step in range(steps)
    ]


def _distribution_loss(logits: Float[Tensor, "batch vocabulary"], batch: Batch) -> Float[Tensor, ""]:
    return -kl(logits, batch).to(logits.dtype).mean()


def _answer_loss(logits: Float[Tensor, "batch vocabulary"], batch: Batch) -> Float[Tensor, ""]:
    """The top token alone would reward a circuit for being surer than the model, so its lead is held too."""
    assert batch.full_logits is not None
    top_token = torch.nn.functional.cross_entropy(logits, batch.full_logits.argmax(-1))
    loss = _distribution_loss(logits, batch) + TOP_TOKEN_WEIGHT * top_token
    if not batch.distractors.any():
        return loss
    return loss + LOGIT_DIFF_WEIGHT * logit_diff(logits - batch.full_logits, batch).square().mean()


@torch.enable_grad()
def _train(
    model: Model,
    task: Task,
    scores: Scores,
    pool: Int[Tensor, " edge"],
    loss_of: Loss,
    schedule: list[tuple[float, float]],
    minibatches: Iterator[tuple[Batch, Run]],
    seed: int,
) -> PerEdge:
    graph, generator = scores.graph, torch.Generator().manual_seed(seed)
    expected_size = _expected_size(graph, pool)
    density = scores.values[pool].abs().double() / graph.cost[pool]
    logits = (2 * density.nan_to_num(0).clamp(min=1e-12).log()).requires_grad_()
    # With ε near a typical edge's worth, Adam moves edges of no consequence slowly and leaves them in play.
    edges_in_budget = schedule[-1][0] / float(graph.cost[pool].median().clamp(min=1))
    optimiser = torch.optim.Adam([logits], LEARNING_RATE, eps=0.4 / edges_in_budget)
    gain = room = 0.0
    with progress("Refining", len(schedule), "step") as bar:
        for (budget, noise), (batch, reference) in zip(schedule, minibatches, strict=False):
            _meet_budget(logits, expected_size, budget, noise)
            gates = _draw_gates(logits / noise, generator)
            loss = loss_of(_run(model, task, graph, pool, gates, batch, reference), batch)
            check_finite(loss, "values", model, choose_metric("kl", task))
            gradient = (
                torch.autograd.grad(loss, logits)[0] if loss.requires_grad else torch.zeros_like(logits)
            )
            [growth] = torch.autograd.grad(expected_size((logits / noise).sigmoid()), logits)
            # The price of room is what the loss gains from more of it, were all logits raised alike.
            gain, room = (
                PRICE_MEMORY * gain - float(gradient.sum()),
                PRICE_MEMORY * room + float(growth.sum()),
            )
            logits.grad = gradient + max(gain, 0) / max(room, 1e-12) * growth
            optimiser.step()
            bar.update()
    return logits.detach()


def _run(
    model: Model,
    task: Task,
    graph: Graph,
    pool: Int[Tensor, " edge"],
    gates: PerEdge,
    batch: Batch,
    reference: Run,
) -> Float[Tensor, "batch vocabulary"]:
    # Closed or disconnected edges have no gradient, so leaving them out changes nothing.
    opened = gates.nonzero()[:, 0]
    running = opened[selection.survives(graph, pool[opened], task.reference)]
    wiring = wire(model, graph, pool[running], task.reference, gates[running])
    return run_circuit(model.weights, wiring, batch, reference)


def _expected_size(graph: Graph, pool: Int[Tensor, " edge"]) -> Callable[[PerEdge], Float[Tensor, ""]]:
    """The expected size before pruning, as a function of each edge's chance of being open."""
    cost = graph.cost[pool]
    if graph.spans is not None:
        return lambda chance: cost @ chance
    nodes = selection.touched_nodes(graph, pool)

    def with_heads(chance: PerEdge) -> Tensor:
        closed = torch.log1p(-chance.clamp(max=1 - 1e-9)).repeat(2)
        unused = chance.new_zeros(graph.n_senders + 1).index_add(0, nodes.flatten(), closed).exp()
        return cost @ chance + graph.head_cost * (1 - selection.heads_among(graph, unused)).sum()

    return with_heads


@torch.no_grad()
def _meet_budget(
    logits: PerEdge, expected_size: Callable[[PerEdge], Tensor], budget: float, noise: float = 1
) -> None:
    """Shift the logits alike, in place. A pool that fits the budget whole still gets some edges closed."""
    budget = min(budget, 0.95 * float(expected_size(torch.ones_like(logits))))
    reach = float(logits.abs().max()) + 50
    logits += brentq(
        lambda by: float(expected_size(((logits + by) / noise).sigmoid())) - budget, -reach, reach, xtol=1e-4
    )


def _draw_gates(logits: PerEdge, generator: torch.Generator) -> PerEdge:
    """Hard-concrete gates (Louizos et al., 2018): often exactly 0 or 1, and differentiable in between."""
    logistic = torch.rand(len(logits), generator=generator, dtype=logits.dtype).logit(eps=1e-9)
    return (((logits + logistic) / TEMPERATURE).sigmoid() * (1 + 2 * STRETCH) - STRETCH).clamp(0, 1)


def _minibatches(model: Model, task: Task, batch_size: int, seed: int) -> Iterator[tuple[Batch, Run]]:
    """Endless batches with their reference runs, which are kept for as long as there is room."""
    rng, reference = random.Random(seed), reference_runner(model, task, None)
    rows = rng.sample(range(len(task)), len(task))
    groups = [tuple(rows[start : start + batch_size]) for start in range(0, len(rows), batch_size)]
    room = min(CACHE_BYTES, free_bytes(model.device) / 3)
    kept: dict[tuple[int, ...], tuple[Batch, Run]] = {}

    @torch.no_grad()
    def prepare(group: tuple[int, ...]) -> tuple[Batch, Run]:
        batch = make_batch(model, task, group)
        starred = reference(batch)
        return with_logits(model, batch, run_packed(model, batch, batch.clean, known=starred)), starred

    while True:
        for group in rng.sample(groups, len(groups)):
            prepared = kept.get(group) or prepare(group)
            if group not in kept and room > 0:
                kept[group] = prepared
                room -= prepared[1].nbytes
            yield prepared
