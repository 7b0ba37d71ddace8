"""Real models, against values that other implementations gave."""

import json
from pathlib import Path

import pytest
import tiny
from optional_models import smollm2
from torch.testing import assert_close
from transformers import AutoModelForCausalLM

import circuitbook as cb

REFERENCE = Path(__file__).parents[1] / "reference"
METHODS = ["eap", "eap-ig"]


def expected(name):
    return json.loads((REFERENCE / f"{name}.expected.json").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def scores(gpt2, ioi_32):
    return {method: cb.attribute(gpt2, ioi_32, method) for method in METHODS}


@pytest.fixture(scope="module")
def curves(gpt2, ioi_32, scores):
    """In one call, which runs the clean and the corrupted prompts once."""
    sizes = [(method, k) for method in METHODS for k in expected("ioi_32")[method]["top_k"]]
    circuits = {(method, k): scores[method].top(int(k)) for method, k in sizes}
    return cb.faithfulness_curve(gpt2, ioi_32, circuits | {("none", "0"): scores["eap"].top(0)}, reports=True)


@pytest.mark.parametrize("method", METHODS)
def test_scores_are_those_of_the_eap_ig_package(scores, method):
    theirs = expected("ioi_32")[method]["top_scores"]
    assert len(scores[method]) == 32_491
    ours = scores[method].to_frame(len(theirs))
    assert dict(zip(ours["edge"], ours["score"], strict=True)) == pytest.approx(theirs, abs=1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_pruned_counts_and_faithfulness_are_those_of_the_eap_ig_package(curves, method):
    theirs, curve = expected("ioi_32")[method]["top_k"], curves.loc[method]
    assert curve["edges"].tolist() == [point["connected"] for point in theirs.values()]
    assert curve["normalized"].tolist() == pytest.approx([p["normalized"] for p in theirs.values()], abs=1e-3)


def test_the_clean_and_corrupted_metrics_are_those_of_the_eap_ig_package(curves):
    report, theirs = curves.loc["none", "report"].item(), expected("ioi_32")
    assert (report.full, report.empty) == pytest.approx(
        (theirs["clean_metric"], theirs["corrupted_metric"]), abs=1e-3
    )


def test_positional_scores_are_those_of_peaps_authors(gpt2):
    theirs = expected("ioi_spans_1")["top_scores"]
    task = cb.load_task(REFERENCE / "ioi_spans_1.csv", gpt2)
    ours = cb.attribute(gpt2, task, "peap").to_frame().set_index("edge")["score"]
    assert ours[list(theirs)].to_dict() == pytest.approx(theirs, abs=1e-3)


def test_the_full_graph_has_the_papers_size_plus_the_queries_onto_the_start_token(gpt2):
    task = cb.load_task("greater_than", gpt2, n=1, keep="all")
    for positional in (False, True):
        assert tiny.every_edge(gpt2, task, positional).size == 423_588 + 144 * 12


def test_smollm2_with_its_grouped_queries_runs_as_transformers_runs_it():
    name = smollm2()
    model = cb.load_model(name)
    module = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    task = cb.load_task("ioi", model, n=3, keep="all")
    clean = tiny.last_logits(module, [pair.clean for pair in task.pairs])
    corrupted = tiny.last_logits(module, [pair.corrupted for pair in task.pairs])
    for positional in (False, True):
        full = tiny.every_edge(model, task, positional)
        kept, cut = cb.faithfulness_curve(model, task, [full, full.complement()], reports=True)["report"]
        assert_close(kept.logits, clean, atol=2e-3, rtol=0)
        assert_close(cut.logits, corrupted, atol=2e-3, rtol=0)
