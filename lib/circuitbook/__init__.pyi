"""The public names."""

from . import steering as steering
from . import views as views
from .attribution.fingerprint import direct_scores as direct_scores
from .attribution.methods import attribute as attribute
from .attribution.peap import position_totals as position_totals
from .circuits.circuit import Circuit as Circuit
from .circuits.circuit import load_circuit as load_circuit
from .circuits.scores import Scores as Scores
from .circuits.scores import load_scores as load_scores
from .datasets.load_task import load_task as load_task
from .discovery.job import discover as discover
from .discovery.result import Discovery as Discovery
from .discovery.saved import load_discovery as load_discovery
from .errors import InputError as InputError
from .errors import InputWarning as InputWarning
from .evaluation.ablation import ablate as ablate
from .evaluation.areas import Areas as Areas
from .evaluation.areas import areas as areas
from .evaluation.faithfulness import evaluate as evaluate
from .evaluation.faithfulness import faithfulness_curve as faithfulness_curve
from .evaluation.patching import patch as patch
from .evaluation.refinement import refine as refine
from .evaluation.report import Report as Report
from .explanation.explain import explain as explain
from .explanation.explanation import Explanation as Explanation
from .graphs.attribution_graph import AttributionGraph as AttributionGraph
from .graphs.attribution_graph import load_graph as load_graph
from .graphs.descriptions import describe_features as describe_features
from .graphs.feature_patching import patch_nodes as patch_nodes
from .graphs.tracing import trace as trace
from .graphs.transcoder_training import train_transcoders as train_transcoders
from .graphs.transcoders import Transcoders as Transcoders
from .graphs.transcoders import load_transcoders as load_transcoders
from .models.loading import load_model as load_model
from .models.model import Model as Model
from .schema.aligned import align as align
from .schema.claude import plan_schema as plan_schema
from .schema.claude import write_schema as write_schema
from .schema.saliency import saliency as saliency
from .stability.consensus import Consensus as Consensus
from .stability.consensus import consensus as consensus
from .tasks.metrics import Batch as Batch
from .tasks.task import Task as Task

__version__: str
