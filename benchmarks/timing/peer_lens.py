"""TransformerLens's own attribution patching, on a few pairs, since it takes them one by one."""

from collections import defaultdict
from typing import Any

import torch
from transformer_lens.tools.analysis.attribution_patching import EdgeAttributionConfig, attribution_patch

import circuitbook as cb
from timing import prompts
from timing.agreement import largest_difference
from timing.clock import Job, Row, Time, now, row, serve
from timing.ours import loaded

PAIRS = 2


def measure(job: Job) -> list[Row]:
    """Its time is scaled from these pairs to all the reference prompts, by their tokens."""
    torch.set_num_threads(1)
    model, task = loaded(prompts.reference())
    few, bridge = task[:PAIRS], model.bridge
    times, scores = [], defaultdict(float)
    for pair in few.pairs:

        def logit_diff(logits: torch.Tensor, pair: Any = pair) -> torch.Tensor:
            return logits[0, -1, pair.answers[0]] - logits[0, -1, pair.distractors[0]]

        # It takes gradients on its corrupted run, so the two prompts change places, and the sign changes.
        twins, start = (torch.tensor([pair.corrupted]), torch.tensor([pair.clean])), now()
        result = attribution_patch(bridge, *twins, logit_diff, EdgeAttributionConfig(granularity="edge"))
        times.append(now().since(start))
        for (sender, receiver), score in result.edge_scores.items():
            scores[f"{our_name(sender)}->{our_name(receiver)}"] -= score / PAIRS
        del result
    ours = cb.attribute(model, few, "eap").to_frame().set_index("edge")["score"].to_dict()
    difference = largest_difference("TransformerLens's scores, summed over positions,", ours, scores)
    scale = sum(len(pair.clean) for pair in task.pairs) / sum(len(pair.clean) for pair in few.pairs)
    taken = Time(*(scale * sum(each) for each in zip(*times, strict=True)))
    work = f"scores by position, without crossing edges; scaled from {PAIRS} pairs"
    details = {"tool": "TransformerLens", "prompts": len(task), "measured_prompts": PAIRS}
    return [row("lens_eap", work, taken, **details, difference=difference)]


def our_name(node: Any) -> str:
    if node.head is not None:
        channel = "" if node.kind == "attn_head_out" else f"<{node.kind[0]}>"
        return f"a{node.layer}.h{node.head}{channel}"
    return {"embed": "input", "logits": "logits"}.get(node.kind, f"m{node.layer}")


if __name__ == "__main__":
    serve({"lens": measure})
