"""Every reader of users' files gives a sound result or one InputError, whatever was done to the file.

To hunt for more: MANGLED_EXAMPLES=2000 pytest tests/test_mangled_files.py
"""

import csv
import io
import json
import math
import os
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from safetensors.torch import save

import circuitbook as cb
import mangling
from circuitbook import aliasing
from circuitbook.book import parameter_files as parameter_files
from circuitbook.book.sources import Book
from circuitbook.book.sweeps import grids
from circuitbook.datasets.files.prompt_file import read_prompts
from circuitbook.publishing import load_recording
from engine import tiny
from publishing.tiny_books import PROJECT, make_book

STORED = Path(__file__).parent / "stored"
quick = settings(max_examples=int(os.environ.get("MANGLED_EXAMPLES", 25)))
pytestmark = pytest.mark.filterwarnings("ignore::circuitbook.InputWarning")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return make_book(tmp_path_factory.mktemp("mangled"))


def attempt(read, path, content):
    """What was read, or None if it was refused with a message."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)  # an earlier example may still map it
    path.write_bytes(content)
    try:
        return read(path)
    except cb.InputError as error:
        assert str(error).strip()
        return None


PROMPTS = tiny.prompts(3).assign(group=["é", "é", "b"])
RECORDS = PROMPTS.assign(answer=[[" w1", " w2"]] * 3, distractor=" t1").to_dict("records")
MIB_RECORDS = [
    {"prompt": f"{word}1 w2", "choices": {"label": [f"{word}3", f"{word}4"]}, "answerKey": 1} for word in "wt"
]
MIB_RECORDS = [MIB_RECORDS[0] | {"symbol_counterfactual": MIB_RECORDS[1]}] * 2
PROMPT_FILES = {
    "a.csv": mangling.spliced(PROMPTS.to_csv(quoting=csv.QUOTE_ALL).encode("utf-8-sig")),
    "b.csv": mangling.spliced(PROMPTS.iloc[:, :4].to_csv(sep=";").encode("cp1252")),
    "c.txt": mangling.spliced(PROMPTS.to_csv(sep="\t").encode("utf-16")),
    "d.tsv": mangling.spliced(b"prompt\tcorrupt\tcorrect_idx\nw1 w2\tt1 w2\t4\nw3 w2\tt3 w2\t5\n"),
    "e.json": mangling.json_file(json.dumps(RECORDS).encode()),
    "f.jsonl": mangling.spliced("\n".join(map(json.dumps, RECORDS)).encode()),
    "g.parquet": mangling.spliced(PROMPTS.to_parquet(compression=None)),
    "h.json": mangling.json_file(json.dumps(MIB_RECORDS).encode()),
}


@pytest.mark.parametrize("name", PROMPT_FILES)
@quick
@given(data=st.data(), lenient=st.booleans())
def test_prompt_files(folder, name, data, lenient):
    def read(path):
        return cb.load_task(path, tiny.model("gpt2"), first_piece=lenient, drop_unequal=lenient)

    if task := attempt(read, folder / name, data.draw(PROMPT_FILES[name])):
        assert list(task.rows) == sorted(set(task.rows) - set(task.dropped))
        assert task.preview().count("Row ") == min(3, len(task))
        for pair, (_, spans) in zip(task.pairs, task.to_frame().filter(like="span:").iterrows(), strict=True):
            assert len(pair.clean) == len(pair.corrupted) == 1 + len(" ".join(spans).split())
            assert pair.answers and not set(pair.answers) & set(pair.distractors)


CELLS = st.text("ab ,;|\t\n\"'=é€01", min_size=1, max_size=8).filter(str.strip)


@quick
@given(
    rows=st.lists(st.tuples(CELLS, CELLS, CELLS.map(str.rstrip)), min_size=1, max_size=4),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ending=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"]),
)
def test_any_text_comes_back_from_any_dialect(folder, rows, delimiter, quoting, ending, encoding):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator=ending)
    writer.writerows([("clean", "corrupted", "answer"), *rows])
    (folder / "any.csv").write_bytes(text.getvalue().encode(encoding))
    assert [(p.clean, p.corrupted, *p.answers) for p in read_prompts(folder / "any.csv")[0]] == rows


@pytest.fixture(scope="module")
def circuit_files(folder):
    model = tiny.model("gpt2")
    aligned = cb.attribute(model, tiny.task(model, spans=False), "peap").top(9, prune=False)
    exported = aligned.without_positions().save(folder / "exported.json", format="eap-ig").read_bytes()
    theirs = {key: value for key, value in json.loads(exported).items() if key != "circuitbook"}
    return {
        "version 1": (STORED / "v1/circuit.json").read_bytes(),
        "aligned": aligned.save(folder / "aligned.json").read_bytes(),
        "exported": exported,
        "EAP-IG's own": json.dumps(theirs).encode(),
    }


@pytest.mark.parametrize("kind", ["version 1", "aligned", "exported", "EAP-IG's own"])
@quick
@given(data=st.data())
def test_circuits(folder, circuit_files, kind, data):
    content = data.draw(mangling.json_file(circuit_files[kind]))
    if (circuit := attempt(cb.load_circuit, folder / "circuit.json", content)) is not None:
        assert 0 <= circuit.size < math.inf
        assert len(set(circuit.edges)) == len(circuit)
        assert cb.load_circuit(circuit.save(folder / "again.json")) == circuit


@quick
@given(mangling.tensor_file((STORED / "v1/scores.safetensors").read_bytes()))
def test_scores(folder, content):
    if (scores := attempt(cb.load_scores, folder / "scores.safetensors", content)) is not None:
        assert scores.to_frame()["score"].map(math.isfinite).all()
        assert scores.within(60).size <= 60.001


@quick
@given(mangling.json_file((STORED / "v1/graph.json").read_bytes()))
def test_graphs(folder, content):
    if (graph := attempt(cb.load_graph, folder / "graph.json", content)) is not None:
        assert (graph.sources < graph.targets).all()
        assert torch.equal(cb.load_graph(graph.save(folder / "again.json")).weights, graph.weights)


CODER = {"W_enc": torch.ones(3, 2), "b_enc": torch.ones(3), "W_dec": torch.ones(3, 2), "b_dec": torch.ones(2)}
TRANSCODERS = {
    "config.yaml": b"model_kind: transcoder_set\nfeature_input_hook: mlp.hook_in\n"
    b"feature_output_hook: mlp.hook_out\nactivation: topk\nk: 2\nmodel_name: m\nformat_version: 1\n",
    "layer_0.safetensors": save(CODER | {"k": torch.tensor(2)}),
}


@pytest.mark.parametrize("name", TRANSCODERS)
@quick
@given(data=st.data())
def test_transcoders(folder, name, data):
    shutil.rmtree(folder / "set", ignore_errors=True)
    (folder / "set").mkdir()
    for file, content in TRANSCODERS.items():
        (folder / "set" / file).write_bytes(content)
    content = data.draw(
        (mangling.yaml_file if name == "config.yaml" else mangling.tensor_file)(TRANSCODERS[name])
    )
    if loaded := attempt(lambda path: cb.load_transcoders(path.parent), folder / "set" / name, content):
        [coder] = loaded.dictionary.coders
        assert (coder.encoder.shape, coder.decoder.shape) == ((3, 2), (3, 1, 2))


def test_a_transcoders_yaml_with_an_impossible_date(folder):
    content = TRANSCODERS["config.yaml"] + b"trained: 2025-31-01\n"
    assert not attempt(lambda path: cb.load_transcoders(path.parent), folder / "dated/config.yaml", content)


TYPES = {"n": int, "rate": float, "label": str, "layers": list, "fast": bool, "prompts": str | None}


@quick
@given(
    mangling.yaml_file(b"all:\n  n: 8\npart/demo:\n  rate: 0.2\n  label: a\n  layers: [1, 2]\n  fast: no\n")
)
def test_parameter_files(folder, content):
    def read(path):
        return parameter_files.for_notebook(book := Book(folder), book.notebook("part/demo"), str(path), [])

    values = attempt(read, folder / "parameters.yml", content) or {}
    assert all(isinstance(value, TYPES[name]) for name, value in values.items())


@quick
@given(mangling.yaml_file(b"- n: [1, 2]\n  layers: [[1], [2, 3]]\n- label: [a, b]\n  prompts: a.csv\n"))
@example(content=b"label: !!int b")
def test_grids(folder, content):
    def read(path):
        return grids.read(book := Book(folder), book.notebook("part/demo"), str(path))

    for cell in attempt(read, folder / "grid.yml", content) or []:
        assert all(isinstance(value, TYPES[name]) for name, value in cell.items())


RECORDED = json.loads((PROJECT / "book/results/circus_consensus.json").read_bytes())
RECORDED["tables"] = {"claims": RECORDED["tables"]["claims"]}


@quick
@given(mangling.json_file(json.dumps(RECORDED).encode()))
def test_recorded_runs(folder, content):
    def read(path):
        recording = load_recording(path.stem)
        return recording.describe(), recording.claims()

    with chdir(folder):
        if outcome := attempt(read, folder / "book/results/study.json", content):
            assert outcome[0].startswith("**Recorded")
            assert all(claim.setting.startswith("recorded") and claim.verdict for claim in outcome[1])


[CHECKPOINT] = (STORED / "aliasing_v1").iterdir()


@quick
@given(mangling.tensor_file(CHECKPOINT.read_bytes()))
def test_training_runs(folder, content):
    if (run := attempt(aliasing.load_run, folder / "run.safetensors", content)) is not None:
        whole = aliasing.load_run(CHECKPOINT)
        assert (run.setting, run.seed) == (whole.setting, whole.seed)
        assert run.curve.equals(whole.curve)
