"""The trained models in the circuit engine, against the models themselves."""

import re

import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import circuitbook as cb
from circuitbook import aliasing, steering

pytestmark = pytest.mark.filterwarnings("ignore:.*no better than chance")
BRIEF = {"steps": 2, "batch_size": 2, "warmup": 1, "probe_documents": 2, "snapshot_every": 1}
LOUD = {"read_std": 0.4, "write_std": 0.4, "output_std": 0.4}
SETTINGS = {
    "small": aliasing.Setting.of(width=8, heads=2, statements=12, **BRIEF, **LOUD),
    "paper": aliasing.Setting.of("paper", layers=2, width=8, heads=2, mlp_width=8, **BRIEF, **LOUD).but(
        min_statements=10, max_statements=14, min_distance=0, max_distance=2
    ),
}


@pytest.fixture(scope="module", params=SETTINGS)
def run(request):
    return aliasing.train(SETTINGS[request.param], device="cpu")


@torch.no_grad()
def answer_logits(module, documents):
    tokens = documents.tokens()
    return module(tokens.inputs)[torch.arange(len(documents)), tokens.answer_at]


def test_the_full_circuit_is_the_model_and_the_empty_one_reads_the_twin(run):
    documents, model = run.setting.language.sample(6), aliasing.as_model(run, 1)
    task = aliasing.as_task(documents, aliasing.as_model(run), seed=3)
    empty = cb.attribute(model, task, "peap").top(0)
    with torch.no_grad():
        twins = torch.stack([run.model(1)(torch.tensor([pair.corrupted]))[0, -1] for pair in task.pairs])
    for circuit, expected in [(empty.complement(), answer_logits(run.model(1), documents)), (empty, twins)]:
        assert_close(cb.evaluate(model, task, circuit).logits, expected, atol=1e-4, rtol=1e-4)
    assert empty.origin.revision == "step1"


def test_the_inverted_task_measures_the_readout(run):
    documents, model = run.setting.language.sample(6), aliasing.as_model(run)
    task = aliasing.as_task(documents, model, corruption="inverted")
    report = cb.evaluate(model, task, cb.Circuit.from_edges(model, task, []))
    delta = aliasing.read(run.model(), documents).delta.mean()
    assert abs(delta) > 1e-3
    assert report.full - report.empty == pytest.approx(delta, abs=1e-4)


def test_spans_hold_the_queried_update(run):
    documents = run.setting.language.sample(12)
    frame = aliasing.as_task(documents, aliasing.as_model(run)).to_frame()
    assert frame["span:slot"].equals(frame["span:query"])
    assert frame["span:value"].tolist() == frame["answer"].tolist() == [f"v{v}" for v in documents.latest]
    assert frame["span:after"].str.count("v").tolist() == documents.distance.tolist()
    assert (frame["span:mark"] == "?").all()


def test_a_twin_renames_every_word_and_asks_for_another_slot(run):
    task = aliasing.as_task(run.setting.language.sample(60), aliasing.as_model(run))
    for row in task.to_frame().itertuples():
        ours, (theirs, asked) = row.clean.partition("?")[0], row.corrupted.split("?")
        slots = [re.findall(r"(e\d+(?: a\d+)?) (v\d+)", text) for text in (ours, theirs)]
        for before, after in zip(*(zip(*each, strict=True) for each in slots), strict=True):
            renaming = set(zip(before, after, strict=True))
            assert len(renaming) == len(set(before)) == len(set(after))
            assert all(old != new for old, new in renaming)
        assert dict(slots[1])[asked.strip(" →")] == row.distractor
        assert [v for _, v in slots[0]].index(row.answer) != [v for _, v in slots[1]].index(row.distractor)


def test_the_model_continues_a_text(run):
    documents = run.setting.language.sample(1)
    [text] = steering.generate(aliasing.as_model(run), [" ".join(documents.words())], tokens=1)
    assert text == run.setting.language.vocabulary[answer_logits(run.model(), documents).argmax()]


def test_bad_input_names_the_remedy(run):
    documents, model = run.setting.language.sample(2), aliasing.as_model(run)
    other = run.setting.but(values=600).language.sample(2)
    for call, message in [
        (lambda: aliasing.as_model(run.model()), "aliasing.train"),
        (lambda: aliasing.as_model(run, 7), "Choose from"),
        (lambda: aliasing.as_task(run, model), "language.sample"),
        (lambda: aliasing.as_task(documents, run.model()), "aliasing.as_model"),
        (lambda: aliasing.as_task(other, model), "of their language"),
        (lambda: aliasing.as_task(documents.inverted(), model), "inverted already"),
        (lambda: aliasing.as_task(documents, model, corruption="invert"), "Did you mean"),
        (lambda: cb.load_task(pd.DataFrame({"clean": ["cat"], "answer": " v1"}), model), "vocabulary"),
        (lambda: model.bridge, r"run\.model"),
    ]:
        with pytest.raises(cb.InputError, match=message):
            call()
