"""Nodes as circuit-tracer and Neuronpedia write them, to and from our table."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field

from circuitbook.errors import warn
from circuitbook.graphs.node_table import COLUMNS, completed, ids_of, layer_names

Record = Mapping[str, Any]
Index = Annotated[int, Field(ge=0, lt=2**31)]

TYPES = {
    "embedding": "embedding",
    "feature": "cross layer transcoder",
    "error": "mlp reconstruction error",
    "logit": "logit",
}
# Neuronpedia may write a node's group, in brackets, before its label.
_LOGIT_LABEL = re.compile(r'(?:\[.{0,200}?\] )?Output:? "(.*)" \(p=(\d*\.?\d+)\)', re.S | re.I)
_ID = re.compile(r"(?:E|\d+)_(\d{1,18})_\d+")


class Columns(BaseModel):
    """What the other tools' fields cannot be relied on to hold. Further keys are the user's own columns."""

    model_config = ConfigDict(extra="allow")

    layer: int | None = None
    feature: int | None = None


class Node(BaseModel):
    """The fields that we read."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    node_id: str
    feature_type: str
    layer: str | None
    ctx_idx: Index
    feature: int | None = None
    clerp: str | None = None
    activation: float | None = None
    token_prob: float | None = None
    circuitbook: Columns = Columns()

    @property
    def kind(self) -> str:
        """Other tools add kinds of feature and of error."""
        name = self.feature_type.lower()
        return next((kind for kind in ("error", "embedding", "logit") if kind in name), "feature")

    @property
    def index(self) -> int:
        """Other tools' ids have it as it is. The field `feature` may mix the layer in, or be a position."""
        if self.circuitbook.feature is not None:
            return self.circuitbook.feature
        if found := _ID.fullmatch(self.node_id):
            return int(found[1])
        return -1 if self.feature is None else self.feature

    @property
    def keys(self) -> list[str]:
        """What one viewer or another files a feature's label under. The narrowest is first."""
        feature = f"{self.layer}_{self.feature}"
        keys = [f"{feature}_{self.ctx_idx}", self.node_id, feature, str(self.feature)]
        return keys if self.kind == "feature" else []

    def label(self, typed: Mapping[str, str]) -> str:
        """One that was `typed` in a viewer wins, as it does there. Our own measurements are no label."""
        found = _LOGIT_LABEL.fullmatch(self.clerp or "")
        own = found[1] if found and self.kind == "logit" else self.clerp or ""
        own = "" if own == _summary(self.circuitbook.model_extra or {}) else own
        return next((typed[key] for key in self.keys if typed.get(key)), own)

    @property
    def probability(self) -> float:
        found = _LOGIT_LABEL.fullmatch(self.clerp or "")
        return self.token_prob or (float(found[2]) if found else 0.0)


def table_of(nodes: Sequence[Node], renamed: Iterable[str], typed: Mapping[str, str]) -> pd.DataFrame:
    """In the file's order. An error gets a new id if it shares its own, or did when it was first loaded."""
    rows = [
        (n.node_id, n.kind, n.ctx_idx, n.index, n.label(typed), n.activation, n.probability) for n in nodes
    ]
    table = pd.DataFrame(
        rows, columns=["id", "kind", "position", "feature", "label", "activation", "probability"]
    ).astype({"activation": float})
    logits, inner = table["kind"] == "logit", table["kind"].isin(["feature", "error"])
    layers = pd.to_numeric(pd.Series([node.layer for node in nodes], dtype=object), errors="coerce")
    for row in table.index[inner & ~(layers.between(0, 10_000) & (layers % 1 == 0))]:
        raise ValueError(
            f"the layer of node {nodes[row].node_id!r} is {nodes[row].layer!r}, not a layer's number"
        )
    top = np.nanmax([0, layers[inner].max() + 1, layers[logits & (layers <= 10_000)].max() - 1])
    stated = pd.Series([node.circuitbook.layer for node in nodes], dtype=float)
    table["layer"] = stated.fillna(layers.where(inner, top))
    if logits.any() and (table["probability"][logits] == 0).all():
        warn("The graph's logits have no token_prob, so they are given equal weights.")
        table.loc[logits, "probability"] = 1 / logits.sum()
    # Older files call an error 0_layer_position, as they do a feature of layer 0.
    shared = table["id"].isin([*table["id"][table["kind"] != "error"], *renamed]) & (table["kind"] == "error")
    table.loc[shared, "id"] = ids_of(table.astype({"layer": int}).assign(feature=-1))[shared]
    own = pd.DataFrame([node.circuitbook.model_extra for node in nodes])
    return completed(table.join(own.drop(columns=list(COLUMNS), errors="ignore")))


def relabelled_keys(nodes: pd.DataFrame, loaded: Mapping[str, Record], typed: Mapping[str, str]) -> set[str]:
    """The keys under which a viewer's label would hide one that has been changed since loading."""
    labels = zip(nodes["id"], nodes["label"], strict=True) if typed else ()
    known = [(Node.model_validate(loaded[name]), label) for name, label in labels if name in loaded]
    return {key for node, label in known if node.label(typed) != label for key in node.keys}


def records_of(
    nodes: pd.DataFrame, influence: np.ndarray, loaded: Mapping[str, Record], typed: Mapping[str, str]
) -> list[Record]:
    """A node that was loaded keeps the record that it came with."""
    order = np.argsort(-influence, kind="stable")
    running = np.empty_like(influence)
    running[order] = (influence[order].cumsum() / (influence.sum() or 1)).clip(max=1)
    table = nodes[list(COLUMNS)].assign(layer_name=layer_names(nodes), running=running)
    likeliest, own = nodes["id"][nodes["probability"].idxmax()], _own_columns(nodes)
    written: list[Record] = []
    for row, node in enumerate(table.itertuples()):
        known = node.id in loaded
        record = dict(loaded[node.id] if known else _record(node, node.id == likeliest))
        columns = {name: values[row] for name, values in own.items()}
        if known and Node.model_validate(record).label(typed) != node.label:
            record["clerp"] = _clerp(node)
        stated = record.pop("circuitbook", None)
        before, after = _summary(stated or {}), _summary(columns)
        if (before or after) and record.get("clerp") in (None, "", before):
            record["clerp"] = after
        if columns or stated or not known:
            record["circuitbook"] = {"layer": node.layer, "feature": node.feature, **columns}
        written.append(record)
    return written


def _own_columns(nodes: pd.DataFrame) -> dict[str, list[Any]]:
    columns = {}
    for name in nodes.columns.drop(list(COLUMNS)):
        values = nodes[name].astype(object).where(nodes[name].notna(), None).tolist()
        if isinstance(name, str) and all(map(_is_plain, values)):
            columns[name] = values
        else:
            warn(
                f"The nodes' column {name!r} is not saved. To keep it, name it with text, and fill it with "
                "text, finite numbers or booleans."
            )
    return columns


def _is_plain(value: object) -> bool:
    return math.isfinite(value) if isinstance(value, float) else isinstance(value, str | int | None)


def _clerp(node: Any) -> str:
    return f'Output "{node.label}" (p={node.probability:.3f})' if node.kind == "logit" else node.label


def _summary(columns: Mapping[str, Any]) -> str:
    """A feature's description, short enough for a label. Loading knows it by this wording."""
    word, promoted = columns.get("top_word"), columns.get("promotes")
    return "; ".join([f"on “{word}”"] * bool(word) + [f"promotes {promoted}"] * bool(promoted))


def _record(node: Any, is_likeliest: bool) -> Record:
    # Cantor's pairing of the layer and the index, by which the front ends fetch a feature's examples.
    diagonal = node.layer + node.feature
    paired = diagonal * (diagonal + 1) // 2 + node.feature if node.feature >= 0 else -1
    feature, group = {
        "embedding": (node.position, f"E_{node.feature}-{node.position}"),
        "feature": (paired, f"{node.layer}_{node.feature}-0"),
        "error": (-1, f"{node.layer}_{node.position}-0"),
        "logit": (node.feature, f"L_{node.feature}-{node.position}"),
    }[node.kind]
    return {
        "node_id": node.id,
        "feature": feature,
        "layer": node.layer_name,
        "ctx_idx": node.position,
        "feature_type": TYPES[node.kind],
        "token_prob": node.probability,
        "is_target_logit": is_likeliest,
        "run_idx": 0,
        "reverse_ctx_idx": 0,
        "jsNodeId": group,
        "clerp": _clerp(node),
        "influence": None if node.kind == "logit" else node.running,
        "activation": node.activation if math.isfinite(node.activation) else None,
    }
