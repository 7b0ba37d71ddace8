"""Qwen3: Llama with an RMSNorm on each head's query and key."""

from dataclasses import replace

from circuitbook.models.families import llama
from circuitbook.models.families.checkpoint import Checkpoint
from circuitbook.models.layers import Layer, Weights


def read(checkpoint: Checkpoint) -> Weights:
    weights = llama.read(checkpoint)
    return replace(weights, layers=[_normed(checkpoint, *each) for each in enumerate(weights.layers)])


def _normed(checkpoint: Checkpoint, index: int, layer: Layer) -> Layer:
    block, eps = f"model.layers.{index}.self_attn", checkpoint.config.rms_norm_eps
    q, k = (checkpoint.norm(f"{block}.{channel}_norm", eps, centred=False) for channel in "qk")
    return replace(layer, attention=replace(layer.attention, qk_norms=(q, k)))
