"""Find and judge circuits in transformer language models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from circuitbook.errors import InputError, InputWarning
from circuitbook.imports import collector_paused

if TYPE_CHECKING:
    from circuitbook import steering, views
    from circuitbook.attribution.ablation import ablate
    from circuitbook.attribution.fingerprint import direct_scores
    from circuitbook.attribution.methods import attribute
    from circuitbook.attribution.patching import patch
    from circuitbook.attribution.totals import position_totals
    from circuitbook.circuits.areas import Areas, areas
    from circuitbook.circuits.circuit import Circuit, load_circuit
    from circuitbook.circuits.evaluation import evaluate, faithfulness_curve
    from circuitbook.circuits.refinement import refine
    from circuitbook.circuits.report import Report
    from circuitbook.circuits.scores import Scores, load_scores
    from circuitbook.discovery.job import discover
    from circuitbook.discovery.loading import load_discovery
    from circuitbook.discovery.result import Discovery
    from circuitbook.explanation.explain import explain
    from circuitbook.explanation.explanation import Explanation
    from circuitbook.graphs.attribution_graph import AttributionGraph
    from circuitbook.graphs.descriptions import describe_features
    from circuitbook.graphs.files import load_graph
    from circuitbook.graphs.patching import patch_nodes
    from circuitbook.graphs.tracing import trace
    from circuitbook.graphs.training import train_transcoders
    from circuitbook.graphs.transcoders import Transcoders, load_transcoders
    from circuitbook.models.loading import load_model
    from circuitbook.models.model import Model
    from circuitbook.schema.aligned import align
    from circuitbook.schema.claude import plan_schema, write_schema
    from circuitbook.schema.saliency import saliency
    from circuitbook.stability.consensus import Consensus, consensus
    from circuitbook.tasks.batches import Batch
    from circuitbook.tasks.loading import load_task
    from circuitbook.tasks.task import Task

__version__ = "0.1.0"
__all__ = [
    "Areas",
    "AttributionGraph",
    "Batch",
    "Circuit",
    "Consensus",
    "Discovery",
    "Explanation",
    "InputError",
    "InputWarning",
    "Model",
    "Report",
    "Scores",
    "Task",
    "Transcoders",
    "ablate",
    "align",
    "areas",
    "attribute",
    "consensus",
    "describe_features",
    "direct_scores",
    "discover",
    "evaluate",
    "explain",
    "faithfulness_curve",
    "load_circuit",
    "load_discovery",
    "load_graph",
    "load_model",
    "load_scores",
    "load_task",
    "load_transcoders",
    "patch",
    "patch_nodes",
    "plan_schema",
    "position_totals",
    "refine",
    "saliency",
    "steering",
    "trace",
    "train_transcoders",
    "views",
    "write_schema",
]

# Names are imported on first use, so that the command line starts without PyTorch.
_HOMES = {
    "attribution.ablation": ["ablate"],
    "attribution.fingerprint": ["direct_scores"],
    "attribution.methods": ["attribute"],
    "attribution.patching": ["patch"],
    "attribution.totals": ["position_totals"],
    "circuits.areas": ["Areas", "areas"],
    "circuits.circuit": ["Circuit", "load_circuit"],
    "circuits.evaluation": ["evaluate", "faithfulness_curve"],
    "circuits.refinement": ["refine"],
    "circuits.report": ["Report"],
    "circuits.scores": ["Scores", "load_scores"],
    "discovery.job": ["discover"],
    "discovery.loading": ["load_discovery"],
    "discovery.result": ["Discovery"],
    "explanation.explain": ["explain"],
    "explanation.explanation": ["Explanation"],
    "graphs.attribution_graph": ["AttributionGraph"],
    "graphs.descriptions": ["describe_features"],
    "graphs.files": ["load_graph"],
    "graphs.tracing": ["trace"],
    "graphs.patching": ["patch_nodes"],
    "graphs.transcoders": ["Transcoders", "load_transcoders"],
    "graphs.training": ["train_transcoders"],
    "models.loading": ["load_model"],
    "models.model": ["Model"],
    "schema.aligned": ["align"],
    "schema.claude": ["plan_schema", "write_schema"],
    "schema.saliency": ["saliency"],
    "stability.consensus": ["Consensus", "consensus"],
    "tasks.batches": ["Batch"],
    "tasks.loading": ["load_task"],
    "tasks.task": ["Task"],
}


@collector_paused()
def __getattr__(name: str) -> Any:
    if name in ("steering", "views"):
        return import_module(f"circuitbook.{name}")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"circuitbook.{module}"), name)
    raise AttributeError(f"module 'circuitbook' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
