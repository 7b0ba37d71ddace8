"""F: the CPU time of one transformers forward pass of GPT-2 over the 32 reference prompts.

They are one padded batch, on one thread, with no cache and the last position's logits only.
"""

from collections.abc import Callable
from functools import cache

from timing.clock import MODEL, PROMPTS, once


def forward_seconds(passes: int) -> list[float]:
    forward_pass = _forward_pass()
    return [once(forward_pass).cpu for _ in range(passes)]


@cache
def _forward_pass() -> Callable[[], object]:
    import pandas as pd
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.set_num_threads(1)
    tokenizer, module = AutoTokenizer.from_pretrained(MODEL), AutoModelForCausalLM.from_pretrained(MODEL)
    tokenizer.pad_token = tokenizer.eos_token
    texts = [tokenizer.bos_token + text for text in pd.read_csv(PROMPTS)["clean"]]
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    forward_pass = torch.no_grad()(lambda: module(**batch, use_cache=False, logits_to_keep=1))
    forward_pass()  # the first reads the weights from the disk
    return forward_pass


def setting() -> dict[str, str | None]:
    """The commit and the hardware, as recorded runs give them."""
    from circuitbook.book.record import describe_hardware, library_commit

    return {"commit": library_commit(), "hardware": describe_hardware("cpu")}
