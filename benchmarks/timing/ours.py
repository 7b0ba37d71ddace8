"""Circuitbook's own work: scores, circuits in a curve, and how the cost of scores grows."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
import torch

import circuitbook as cb
from timing import prompts
from timing.clock import CIRCUIT_SIZES, ENOUGH_SECONDS, MODEL, Job, Row, Time, median, once, row, serve, timed

# Times the size. Circuits that are nearly equal would share most of their work, and flatter us.
NEIGHBOURS = (0.8, 0.9, 1.1, 1.2)
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
QWEN_SHAPE = {
    "vocab_size": 151_936,
    "hidden_size": 896,
    "intermediate_size": 4864,
    "num_hidden_layers": 24,
    "num_attention_heads": 14,
    "num_key_value_heads": 2,
    "tie_word_embeddings": True,
}


def loaded(frame: pd.DataFrame, source: Any = MODEL, **options: Any) -> tuple[cb.Model, cb.Task]:
    model = cb.load_model(source, device="cpu", **options)
    with warnings.catch_warnings(action="ignore", category=cb.InputWarning):  # a random model is at chance
        return model, cb.load_task(frame, model)


def reference(job: Job, source: Any = MODEL, **options: Any) -> tuple[cb.Model, cb.Task]:
    """The reference prompts. Aligning them costs 2 F, so the first process leaves its spans to the others."""
    if job.has("aligned"):
        return loaded(pd.DataFrame(job.get("aligned")), source, **options)
    model, task = loaded(prompts.reference(), source, **options)
    job.put("aligned", task.to_frame().to_dict("list"))
    return model, task


def extent(model: cb.Model, task: cb.Task) -> Row:
    return {
        "prompts": len(task),
        "tokens": sum(len(pair.clean) for pair in task.pairs),
        "parameters": model.n_parameters,
        "threads": torch.get_num_threads(),
    }


def scoring(job: Job, model: cb.Model, task: cb.Task, name: str, work: str, method: str = "peap") -> Row:
    # The first call imports the scorer, and gives the size of the graph.
    edges = len(cb.attribute(model, task[:1], method))
    taken = timed(lambda: cb.attribute(model, task, method), job.repeats)
    return row(name, work, taken, **extent(model, task), edges=edges)


def scores_by(method: str, work: str, job: Job) -> list[Row]:
    return [scoring(job, *reference(job), method, work, method)]


def one_more_circuit(k: int, job: Job) -> list[Row]:
    """The difference between a curve of one circuit and a curve of several, for each circuit more."""
    model, task = reference(job)
    scores = cb.attribute(model, task, "eap")
    circuits = [scores.top(round(share * k)) for share in (0, *NEIGHBOURS)]
    cb.faithfulness_curve(model, task[:2], circuits[:1])

    def difference() -> Time:
        short = once(lambda: cb.faithfulness_curve(model, task, circuits[:1]))
        return once(lambda: cb.faithfulness_curve(model, task, circuits)).since(short, 1 / len(NEIGHBOURS))

    taken = median(difference, job.repeats, 2 * ENOUGH_SECONDS)
    work = f"one more circuit in a curve, top({k})"
    return [row(f"circuit_{k}", work, taken, **extent(model, task), edges=len(scores.top(k)))]


def ablation(job: Job) -> list[Row]:
    model, task = reference(job)
    layers, heads = range(model.n_layers), range(model.n_heads)
    nodes = [f"a{layer}.h{head}" for layer in layers for head in heads] + [f"m{layer}" for layer in layers]
    cb.ablate(model, task[:1], nodes[-1])
    taken = timed(lambda: cb.ablate(model, task, nodes), job.repeats)
    return [row("ablation", f"ablating each of the {len(nodes)} nodes exactly", taken, **extent(model, task))]


def answers(job: Job) -> list[Row]:
    """Leaves for auto-circuit the token ids, and the scores and metrics that it must match."""
    model, task = reference(job)
    scores = cb.attribute(model, task, "eap")
    curve = cb.faithfulness_curve(model, task, [scores.top(k) for k in CIRCUIT_SIZES])
    job.put("pairs", [[p.clean, p.corrupted, p.answers, p.distractors] for p in task.pairs])
    job.put("scores", scores.to_frame().set_index("edge")["score"].to_dict())
    job.put("metrics", {f"top({k})": m for k, m in zip(CIRCUIT_SIZES, curve["metric"], strict=True)})
    return []


def more_prompts(job: Job) -> list[Row]:
    model, task = reference(job)
    copies = task[[*range(len(task))] * 10]
    return [scoring(job, model, copies, "more_prompts", "peap, ten times the prompts")]


def two_threads(job: Job) -> list[Row]:
    torch.set_num_threads(2)
    return [scoring(job, *reference(job), "two_threads", "peap, two threads")]


def beside_its_own_pass(job: Job, model: cb.Model, task: cb.Task, name: str, work: str) -> list[Row]:
    """With `own_pass_seconds`, which is to this model and these prompts what F is to the reference."""
    result = scoring(job, model, task, name, work)
    batch = torch.nn.utils.rnn.pad_sequence([torch.tensor(p.clean) for p in task.pairs], batch_first=True)
    model.module.set_attn_implementation("sdpa")
    with torch.no_grad():
        own = once(lambda: model.module(batch, use_cache=False, logits_to_keep=1))
    return [result | {"own_pass_seconds": own.cpu}]


def longer_prompts(job: Job) -> list[Row]:
    model, task = loaded(prompts.lengthened(8, sentences=10, spans=8))
    return beside_its_own_pass(job, model, task, "longer_prompts", "peap, 8 prompts of ten times the length")


def smollm2(job: Job) -> list[Row]:
    return beside_its_own_pass(job, *reference(job, SMOLLM2), "smollm2", "peap, SmolLM2-135M")


def qwen_shape(job: Job) -> list[Row]:
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    torch.manual_seed(0)
    module = AutoModelForCausalLM.from_config(AutoConfig.for_model("qwen2", **QWEN_SHAPE))
    model, task = reference(job, module, tokenizer=AutoTokenizer.from_pretrained(MODEL))
    return beside_its_own_pass(job, model, task, "qwen_shape", "peap, a random model of Qwen2.5-0.5B's shape")


def selection(job: Job) -> list[Row]:
    """What a reader does with scores, on GPT-2 with 20 spans. The number of prompts does not matter."""
    model, task = loaded(prompts.lengthened(16, sentences=2, spans=20))
    scores = cb.attribute(model, task, "peap")
    every, circuit = scores.top(len(scores), prune=False), scores.top(30_000)

    def fresh() -> cb.Scores:
        """Without what earlier calls have cached."""
        return replace(scores, graph=replace(scores.graph))

    steps: dict[str, tuple[str, Callable[[], object]]] = {
        "top": ("top(30000)", lambda: fresh().top(30_000)),
        "within": ("within(30000)", lambda: fresh().within(30_000)),
        "greedy": ("greedy(30000)", lambda: fresh().greedy(30_000)),
        "prune": ("pruning every edge", every.prune),
        "to_frame": ("to_frame of every edge", lambda: fresh().to_frame()),
        "save_scores": ("saving the scores", lambda: scores.save(job.folder / "scores.safetensors")),
        "save_circuit": ("saving top(30000)", lambda: circuit.save(job.folder / "circuit.json")),
    }
    return [
        row(name, f"20 spans: {work}", timed(step, job.repeats), edges=len(scores))
        for name, (work, step) in steps.items()
    ]


if __name__ == "__main__":
    torch.set_num_threads(1)
    others = (ablation, answers, more_prompts, two_threads, longer_prompts, smollm2, qwen_shape, selection)
    serve(
        {
            "eap": partial(scores_by, "eap", "eap scores"),
            "peap": partial(scores_by, "peap", "peap scores, crossing edges included"),
            "peap-ig": partial(scores_by, "peap-ig", "peap-ig scores, five steps"),
            "fingerprint": partial(scores_by, "fingerprint", "fingerprint scores"),
            **{f"circuit_{k}": partial(one_more_circuit, k) for k in CIRCUIT_SIZES},
            **{measurement.__name__: measurement for measurement in others},
        }
    )
