"""Transcoders: sparse features that stand in for a model's MLPs."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from circuitbook.errors import InputError
from circuitbook.graphs import transcoder_files
from circuitbook.graphs.attribution_graph import AttributionGraph
from circuitbook.graphs.dictionaries import Coder, Dictionary, decode, neurons
from circuitbook.graphs.texts import Text, check_model, first_position, mlp_runs, tokenize_all
from circuitbook.models.hardware import free_bytes
from circuitbook.models.layers import widen
from circuitbook.models.model import Model
from circuitbook.storage import PathLike, expanded
from circuitbook.tasks.task import Task

NEURONS = "neurons"
BYTES_PER_COSINE = 20  # ours, and the two copies in double precision that the solver makes


@dataclass(frozen=True, eq=False, repr=False)
class Transcoders:
    """A transcoder for each layer of a model, as `load_transcoders` and `train_transcoders` return them.

    Attributes:
        name: Where they came from. Graphs carry it as their `dictionary`.
        model: The name of the model that they were made for, if it is known.
        held_out: After training, their `reconstruction` on the texts that were kept out of it.
    """

    name: str
    model: str
    dictionary: Dictionary
    held_out: pd.DataFrame | None = None

    @property
    def cross_layer(self) -> bool:
        """Whether a feature also writes to later layers."""
        return self.dictionary.cross_layer

    @property
    def n_layers(self) -> int:
        """How many layers have a transcoder."""
        return len(self.dictionary.coders)

    @property
    def n_features(self) -> int:
        """In all layers together."""
        return sum(len(coder.encoder) for coder in self.dictionary.coders)

    def reconstruction(self, model: Model, texts: Iterable[str] | Task) -> pd.DataFrame:
        """A row a layer: the share of the variance of the MLP's output that is `explained` over the texts'
        tokens, and the mean number of features `active` at a token. The start token is left out.
        """
        check_model(model)
        whole = [Text(tokens, first_position(model)) for tokens in tokenize_all(model, texts)]
        return measure(model, choose_dictionary(model, self)[0], whole)

    def match(
        self, other: "Transcoders | Model", *, among: Sequence[AttributionGraph] | None = None
    ) -> pd.DataFrame:
        """Pair our features with another dictionary's, one to one within a layer, for the largest total
        cosine between decoders. A cross-layer feature's decoders are added up.

        Args:
            other: Other transcoders for the same model; or the model, for its neurons.
            among: A graph on our features and one on the other's. Only the features in them are paired.

        It returns a row for each pair: `layer`, our `feature`, the `other` feature and their `cosine`.
        """
        if not isinstance(other, Transcoders | Model):
            raise InputError(f"Match with other transcoders or with a model, not a {type(other).__name__}.")
        ours, theirs = self.dictionary, neurons(other) if isinstance(other, Model) else other.dictionary
        if _shape(ours) != _shape(theirs):
            raise InputError(
                f"One dictionary has {_shape(ours)} and the other {_shape(theirs)}. Use two for one model."
            )
        is_pair = isinstance(among, Sequence) and [type(each) for each in among] == [AttributionGraph] * 2
        if among is not None and not is_pair:
            raise InputError("among must be two graphs: one on these transcoders, and one on the other.")
        graphs, frames = among or (None, None), []
        for layer, coders in enumerate(zip(ours.coders, theirs.coders, strict=True)):
            features = [_features(coder, layer, graph) for coder, graph in zip(coders, graphs, strict=True)]
            if BYTES_PER_COSINE * len(features[0]) * len(features[1]) > free_bytes(torch.device("cpu")):
                raise InputError("These dictionaries are too large to match whole. Give two graphs as among.")
            cosines = (_directions(coders[0], features[0]) @ _directions(coders[1], features[1]).T).numpy()
            left, right = linear_sum_assignment(cosines, maximize=True)
            pairs = {"feature": features[0].numpy()[left], "other": features[1].numpy()[right]}
            frames.append(
                pd.DataFrame({"layer": layer, **pairs, "cosine": cosines[left, right].astype(float)})
            )
        return pd.concat(frames, ignore_index=True)

    def save(self, folder: PathLike) -> Path:
        """Write them in circuit-tracer's layout, to a new folder or over other transcoders."""
        return transcoder_files.write(folder, self.dictionary, self.model)

    def __repr__(self) -> str:
        kind = "cross-layer" if self.cross_layer else "per-layer"
        return f"Transcoders({self.name}: {kind}, {self.n_features:,} features in {self.n_layers} layers)"


def load_transcoders(source: PathLike, *, revision: str | None = None) -> Transcoders:
    """Open per-layer or cross-layer transcoders in circuit-tracer's layout. The weights stay on disk.

    Args:
        source: A folder, or a name on the Hugging Face hub: `owner/name`, perhaps with a `/folder`.
        revision: A branch, tag or commit on the hub. `owner/name@revision` does the same.
    """
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"Cannot load transcoders from a {type(source).__name__}. Give a folder or a hub name."
        )
    dictionary, model = transcoder_files.read(name := os.fspath(source), revision)
    if revision and not expanded(name).is_dir():  # another revision may have other features
        name = f"{name.partition('@')[0]}@{revision}"
    return Transcoders(name, model, dictionary)


def choose_dictionary(model: Model, transcoders: Transcoders | PathLike | None) -> tuple[Dictionary, str]:
    """The features that a `transcoders` argument stands for, and their name."""
    own = neurons(model)
    if transcoders is None:
        return own, NEURONS
    if not isinstance(transcoders, Transcoders):
        transcoders = load_transcoders(transcoders)
    if _shape(transcoders.dictionary) != _shape(own):
        raise InputError(
            f"The transcoders {transcoders.name!r} have {_shape(transcoders.dictionary)}, and {model.name} "
            f"has {_shape(own)}. Use them with {transcoders.model or 'the model that they were made for'}."
        )
    return transcoders.dictionary, transcoders.name


@torch.no_grad()
def measure(model: Model, dictionary: Dictionary, texts: Iterable[Text]) -> pd.DataFrame:
    """What `Transcoders.reconstruction` returns."""
    missed, squares, active = torch.zeros(3, model.n_layers, dtype=torch.float64)
    sums, tokens = torch.zeros(model.n_layers, model.d_model, dtype=torch.float64), 0
    for batch in mlp_runs(model, texts):
        rebuilt = batch[0][0].new_zeros(len(batch[0][0]), model.n_layers, model.d_model)
        tokens += len(rebuilt)
        for index, (layer, coder) in enumerate(zip(model.weights.layers, dictionary.coders, strict=True)):
            x = dictionary.input(layer, batch[index][0])
            activations, _ = coder.encode(x)
            rebuilt[:, index : index + coder.decoder.shape[1]] += decode(coder, activations)
            output = dictionary.output(layer, *batch[index]).cpu().double()
            missed[index] += (output - (rebuilt[:, index] + coder.baseline(x)).cpu()).square().sum()
            squares[index] += output.square().sum()
            sums[index] += output.sum(0)
            active[index] += int(activations.count_nonzero())
    variance = squares - sums.square().sum(1) / tokens
    explained = (1 - missed / variance).where(variance > 0, torch.nan)
    return pd.DataFrame({"explained": explained, "active": active / tokens}).rename_axis("layer")


def _shape(dictionary: Dictionary) -> str:
    return f"{len(dictionary.coders)} layers of width {dictionary.coders[0].encoder.shape[1]}"


def _features(coder: Coder, layer: int, graph: AttributionGraph | None) -> Int[Tensor, " feature"]:
    if graph is None:
        return torch.arange(len(coder.encoder))
    nodes = graph.nodes[(graph.nodes["kind"] == "feature") & (graph.nodes["layer"] == layer)]
    if not nodes["feature"].between(0, len(coder.encoder) - 1).all():
        raise InputError("A graph has features that its dictionary lacks. Check the order of among.")
    return torch.tensor(nodes["feature"].to_numpy(dtype="int64")).unique()


def _directions(coder: Coder, features: Int[Tensor, " feature"]) -> Float[Tensor, "feature d"]:
    decoders = coder.decoder[features.to(coder.decoder.device)].cpu()
    return F.normalize(widen(decoders).sum(1), dim=-1).float()
