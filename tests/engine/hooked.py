"""Ablation by forward hooks on transformers' own modules, a prompt at a time, with none of our engine."""

from contextlib import ExitStack

import numpy as np
import torch

from engine import oracle


def outputs_of(module):
    """For each layer, the module whose input is the heads' z, and the one whose output is the MLP's."""
    for _, _, out, _, _, mlp in oracle.blocks(module):
        yield out, mlp[-1] if isinstance(mlp, torch.nn.Sequential) else mlp


class Ablator:
    def __init__(self, module, task):
        self.module, self.task = module, task
        start = ["bos"] * (task.start_token is not None)
        self.spans = [np.array([*start, *np.repeat(task.spans, each)]) for each in task.schema.counts]
        twins = [self.run(pair.corrupted)[1] for pair in task.pairs]
        self.references = [
            {key: self.reference(twins, row, key) for key in twins[0]} for row in range(len(task))
        ]

    def reference(self, twins, row, key):
        if self.task.reference != "mean":
            return twins[row][key] * (self.task.reference == "corrupted")
        values, spans = torch.cat([twin[key] for twin in twins]), np.concatenate(self.spans)
        return torch.stack([values[spans == span].mean(0) for span in self.spans[row]])

    @torch.no_grad()
    def run(self, ids, change=lambda key, values: values):
        """The last logits, and each layer's z and MLP output as [position, width]."""
        seen = {}

        def visit(key, values):
            seen[key] = change(key, values.reshape(len(ids), -1).clone())
            return seen[key].view_as(values)

        with ExitStack() as hooks:
            for layer, (out, mlp) in enumerate(outputs_of(self.module)):
                hooks.enter_context(out.register_forward_pre_hook(lambda _, x, n=layer: visit(f"a{n}", x[0])))
                hooks.enter_context(mlp.register_forward_hook(lambda _, __, y, n=layer: visit(f"m{n}", y)))
            return self.module(torch.tensor([ids]), use_cache=False, logits_to_keep=1).logits[0, -1], seen

    def logit_diffs(self, nodes):
        values = []
        for pair, spans, reference in zip(self.task.pairs, self.spans, self.references, strict=True):

            def change(key, values, spans=spans, reference=reference):
                for name in nodes:
                    node, _, span = name.partition("@")
                    part, _, head = node.partition(".h")
                    if part == key:
                        width = values.shape[1] // self.module.config.num_attention_heads
                        columns = slice(int(head) * width, (int(head) + 1) * width) if head else slice(None)
                        rows = spans == span if span else spans != "bos"
                        values[rows, columns] = reference[key][rows, columns]
                return values

            logits = self.run(pair.clean, change)[0]
            values.append(float(logits[pair.answers[0]] - logits[pair.distractors[0]]))
        return np.array(values)
