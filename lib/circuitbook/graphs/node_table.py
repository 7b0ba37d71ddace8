"""The table of an attribution graph's nodes: its columns, and the ids that circuit-tracer would give."""

import numpy as np
import pandas as pd

from circuitbook.errors import InputError, unknown

KINDS = ("embedding", "feature", "error", "logit")
COLUMNS = ("id", "kind", "layer", "position", "feature", "label", "activation", "probability")
DESCRIPTIONS = ("top_word", "responds_to", "promotes")  # the columns that describe_features adds
REQUIRED = ("kind", "layer", "position")
DEFAULTS = {"feature": -1, "label": "", "activation": np.nan, "probability": 0.0}
NUMBERS = {
    "layer": "int64",
    "position": "int64",
    "feature": "int64",
    "activation": float,
    "probability": float,
}


def completed(nodes: pd.DataFrame) -> pd.DataFrame:
    """A checked copy with every column. Columns of the caller's own follow ours."""
    if not isinstance(nodes, pd.DataFrame) or not set(REQUIRED) <= set(nodes):
        raise InputError(f"nodes must be a DataFrame with at least the columns {', '.join(REQUIRED)}.")
    for kind in set(nodes["kind"]) - set(KINDS):
        raise unknown("kind of node", kind, KINDS)
    absent = {name: value for name, value in DEFAULTS.items() if name not in nodes}
    nodes = nodes.reset_index(drop=True).assign(**absent)
    try:
        nodes = nodes.fillna(DEFAULTS | {"probability": np.nan}).astype(
            {"kind": str, "label": str, **NUMBERS}
        )
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"The nodes' {', '.join(NUMBERS)} must be numbers ({error}).") from None
    nodes.loc[nodes["kind"] == "embedding", "layer"] = -1
    nodes.loc[nodes["kind"] == "error", "feature"] = -1
    nodes.loc[nodes["kind"] != "logit", "probability"] = 0.0
    nodes["id"] = nodes["id"].astype(str) if "id" in nodes else ids_of(nodes)
    for repeated in nodes["id"][nodes["id"].duplicated()]:
        raise InputError(f"Two nodes have the id {repeated!r}. Give each its own id, or its own feature.")
    _check_values(nodes)
    return nodes[[*COLUMNS, *(name for name in nodes if name not in COLUMNS)]]


def _check_values(nodes: pd.DataFrame) -> None:
    rules = {
        "probability": (nodes["probability"].between(0, 1), "a number from 0 to 1 (token_prob, in a file)"),
        "layer": ((nodes["layer"] >= 0) | (nodes["kind"] == "embedding"), "a layer's number, from 0"),
        "position": (nodes["position"] >= 0, "a token's place, from 0"),
        "activation": (~np.isinf(nodes["activation"]), "a finite number, or none"),
    }
    for column, (valid, remedy) in rules.items():
        for name, value in zip(nodes["id"][~valid], nodes[column][~valid], strict=True):
            raise InputError(f"The {column} of the node {name!r} is {value}. Give {remedy}.")
    if not nodes["probability"].any():
        raise InputError("A graph needs a logit node with a probability above 0.")


def layer_names(nodes: pd.DataFrame) -> pd.Series:
    """As circuit-tracer writes them: E for an embedding, and the number of layers plus one for a logit."""
    return (nodes["layer"] + (nodes["kind"] == "logit")).astype(str).mask(nodes["kind"] == "embedding", "E")


def ids_of(nodes: pd.DataFrame) -> pd.Series:
    return layer_names(nodes) + "_" + nodes["feature"].astype(str) + "_" + nodes["position"].astype(str)
