"""Saving over what was loaded, or what another program has open, under Windows' rules."""

import sys

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

import circuitbook as cb
import windows_rules
from circuitbook import aliasing, folders
from circuitbook.graphs import transcoder_files
from engine import tiny
from windows_rules import in_use

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@pytest.fixture(autouse=True)
def as_on_windows(monkeypatch):
    windows_rules.apply(monkeypatch)


def write_transcoders(folder, value):
    folder.mkdir()
    hooks = "feature_input_hook: mlp.hook_in\nfeature_output_hook: mlp.hook_out"
    (folder / "config.yaml").write_text(f"model_kind: transcoder_set\n{hooks}")
    shapes = {"W_enc": (3, 2), "W_dec": (3, 2), "b_enc": (3,), "b_dec": (2,), "W_skip": (2, 2)}
    tensors = {key: torch.full(shape, value) for key, shape in shapes.items()}
    for layer in range(2):
        save_file(tensors, folder / f"layer_{layer}.safetensors")
    return tensors


def test_transcoders_save_over_their_own_files_and_over_those_of_others(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    ones, twos = write_transcoders(first, 1.0), write_transcoders(second, 2.0)
    ours, theirs = cb.load_transcoders(first), cb.load_transcoders(second)
    assert len(in_use(tmp_path)) == 4  # loading alone leaves the weights on disk
    ours.save(first)
    assert in_use(tmp_path) == in_use(second) != []
    ours.save(second)
    theirs.save(first)
    assert sorted(tmp_path.iterdir()) == [first, second]
    assert_close([load_file(each / "layer_1.safetensors") for each in (first, second)], [twos, ones])


def test_transcoders_too_large_for_the_memory_stay_whole_and_get_a_remedy(tmp_path, monkeypatch):
    ones = write_transcoders(folder := tmp_path / "set", 1.0)
    monkeypatch.setattr(transcoder_files, "free_bytes", lambda _: 100)
    with pytest.raises(cb.InputError, match="choose another folder"):
        cb.load_transcoders(folder).save(folder)
    assert list(tmp_path.iterdir()) == [folder]
    assert_close(load_file(folder / "layer_0.safetensors"), ones)


def test_refused_transcoders_can_be_mended_while_the_error_is_kept(tmp_path):
    ones = write_transcoders(folder := tmp_path / "set", 1.0)
    save_file(ones | {"b_dec": torch.ones(5)}, folder / "layer_1.safetensors")
    with pytest.raises(cb.InputError, match="layer_1") as kept:
        cb.load_transcoders(folder)
    assert in_use(folder) == [], kept


def test_scores_save_over_the_file_that_they_came_from(tmp_path):
    model, file = tiny.model("gpt2"), tmp_path / "scores.safetensors"
    scores = cb.attribute(model, tiny.task(model, n=2), "eap")
    loaded = cb.load_scores(scores.save(file))
    assert cb.load_scores(loaded.save(file)).to_frame().equals(scores.to_frame())
    with file.open("rb"), pytest.raises(cb.InputError, match="Close any program"):
        loaded.save(file)
    assert list(tmp_path.iterdir()) == [file]


def test_training_writes_over_the_checkpoint_that_it_resumed(tmp_path):
    budget = {"steps": 4, "batch_size": 2, "warmup": 1, "probe_every": 2, "probe_documents": 4}
    setting = aliasing.Setting.of(width=8, statements=12, **budget)
    begun = aliasing.train(setting, checkpoints=tmp_path, until=2)
    (file,) = tmp_path.glob("*.safetensors")
    loaded = aliasing.load_run(file)
    aliasing.train(setting, checkpoints=tmp_path)
    assert (begun.step, loaded.step, aliasing.load_run(file).step) == (2, 2, 4)


def test_a_table_that_is_open_costs_neither_the_earlier_results_nor_the_new(tmp_path):
    names = ("edges.csv", "report.html", "results.json")

    def run(text):
        with folders.scratch(tmp_path) as made:
            for name in names:
                (made / name).write_text(text)
            folders.deliver(made, tmp_path)

    def held(folder):
        return {(tmp_path / folder / name).read_text() for name in names}

    run("first")
    with (tmp_path / "edges.csv").open(), pytest.raises(cb.InputError, match=r"edges\.csv.*Close any.*new/1"):
        run("second")
    assert (held("."), held("new/1")) == ({"first"}, {"second"})
    run("third")
    assert (held("."), held("new/1")) == ({"third"}, {"second"})
