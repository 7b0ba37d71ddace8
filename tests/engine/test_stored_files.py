import json
from dataclasses import replace
from pathlib import Path

import pytest
import tiny
from pandas.testing import assert_frame_equal

import circuitbook as cb

VERSION_1 = Path(__file__).parents[1] / "stored" / "v1"


@pytest.fixture(scope="module", params=["eap-ig", "peap"])
def setting(request):
    model = tiny.model("gpt2")
    task = cb.load_task(tiny.prompts().rename(columns={"span:a": 'span:=<b> "é"@->'}), model)
    return model, task, cb.attribute(model, task, request.param)


@pytest.mark.parametrize(
    "choose",
    [
        lambda s: s.within(300),
        lambda s: s.top(0),
        lambda s: s.top(9).complement(),
        lambda s: s.top(60).random_like(),
    ],
)
def test_a_circuit_comes_back_whole(setting, choose, tmp_path):
    model, task, scores = setting
    circuit = choose(scores)
    loaded = cb.load_circuit(circuit.save(tmp_path / "new folder" / "circuit.json"))
    assert (loaded, loaded.graph, loaded.origin, loaded.rule) == (
        circuit,
        circuit.graph,
        circuit.origin,
        circuit.rule,
    )
    assert_frame_equal(loaded.to_frame(), circuit.to_frame())
    assert cb.evaluate(model, task, loaded).metric == cb.evaluate(model, task, circuit).metric


def test_a_task_whose_name_is_not_unicode_can_be_saved(setting, tmp_path):
    model, task, _ = setting
    circuit = cb.Circuit.from_edges(model, replace(task, name="caf\udce9.csv"), ["input->m0"])
    assert cb.load_circuit(circuit.save(tmp_path / "circuit.json")).origin == circuit.origin


def test_scores_come_back_whole(setting, tmp_path):
    scores = setting[2]
    loaded = cb.load_scores(scores.save(tmp_path / "scores.safetensors"))
    assert (loaded.origin, loaded.within(200)) == (scores.origin, scores.within(200))
    assert_frame_equal(loaded.to_frame(), scores.to_frame())


def test_files_of_format_version_1_still_open():
    circuit, scores = (
        cb.load_circuit(VERSION_1 / "circuit.json"),
        cb.load_scores(VERSION_1 / "scores.safetensors"),
    )
    written = json.loads((VERSION_1 / "circuit.json").read_text(encoding="utf-8"))["edges"]
    assert circuit.edges == list(written)
    assert {edge: scores[edge] for edge in written} == pytest.approx(written)
    assert scores.within(60) == circuit


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:200], "cut off"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 99'), "newer .* Upgrade"),
        (lambda text: '{"nodes": []}', "not a Circuitbook circuit"),
        (lambda text: text.replace("->logits", "->nothing"), "no edge"),
        (lambda text: text.replace('"n_heads": 4', '"n_heads": 0'), "impossible"),
        (lambda text: text.replace('"method"', '"manner"'), r"origin\.method"),
    ],
)
def test_a_damaged_circuit_names_the_cause(damage, message, tmp_path):
    path = tmp_path / "circuit.json"
    path.write_text(damage((VERSION_1 / "circuit.json").read_text(encoding="utf-8")), encoding="utf-8")
    with pytest.raises(cb.InputError, match=rf"circuit\.json.*{message}"):
        cb.load_circuit(path)


def test_a_failed_write_keeps_the_earlier_file(setting, tmp_path, monkeypatch):
    scores, path = setting[2], tmp_path / "circuit.json"
    scores.top(30).save(path)

    def disk_full(self, content):
        self.write_text("half", encoding="utf-8")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", disk_full)
    with pytest.raises(cb.InputError, match="No space"):
        scores.top(60).save(path)
    assert cb.load_circuit(path) == scores.top(30)
    assert list(tmp_path.iterdir()) == [path]
