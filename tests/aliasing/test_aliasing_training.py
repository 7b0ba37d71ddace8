"""The model, the loop and its checkpoints, on runs of a few steps."""

import itertools
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
import yaml

import circuitbook as cb
from circuitbook.aliasing import Setting, Transformer, load_run, read, train, training
from circuitbook.aliasing.adapters import as_weights
from circuitbook.aliasing.recipe import Muon
from circuitbook.models.forward import forward

PROJECT = Path(__file__).parents[2]
STORED = PROJECT / "tests" / "stored" / "aliasing_v1"
BUDGET = {
    "steps": 12,
    "batch_size": 4,
    "warmup": 2,
    "probe_every": 4,
    "probe_documents": 8,
    "snapshot_every": 6,
}
TINY = Setting.of(width=8, statements=12, **BUDGET)
LIKE_THE_PAPERS = Setting.of("paper", layers=2, width=16, heads=2, mlp_width=24, **BUDGET)
BOTH = pytest.mark.parametrize("setting", [TINY, LIKE_THE_PAPERS], ids=["small", "paper"])


def model_of(setting, **changes):
    setting = setting.but(**changes)
    return Transformer(setting.architecture, len(setting.language.vocabulary))


def same(one, other):
    weights = [(one.model(s).state_dict(), other.model(s).state_dict()) for s in one.snapshots]
    return (
        one.curve.equals(other.curve)
        and one.probes.equals(other.probes)
        and one.snapshots == other.snapshots
        and all(a[name].equal(b[name]) for a, b in weights for name in a)
    )


def test_the_papers_model_has_its_parameters_and_trains_on_the_cpu():
    setting = Setting.of("paper", steps=3, warmup=1, batch_size=1, probe_documents=1, learning_rate=1e-4)
    run = train(setting, device="cpu")
    model, first = run.model(), training._batches(setting, 0, 0)
    assert sum(parameter.numel() for parameter in model.parameters()) == 26_053_120
    with torch.no_grad():
        assert training.losses(model, next(first), setting.recipe)[0] < run.curve["loss"][1] - 0.1


def test_the_papers_grid_is_its_75_runs():
    grids = yaml.safe_load((PROJECT / "book" / "params" / "aliasing_paper_grid.yml").read_text("utf-8"))
    cells = set()
    for grid in grids:
        for values in itertools.product(*(v if isinstance(v, list) else [v] for v in grid.values())):
            cell = dict(zip(grid, values, strict=True))
            cells.add((cell.pop("seed"), Setting.of(**cell)))
    assert len(cells) == 75
    assert {setting.language.redundancy for _, setting in cells} == {3, 5, 8, 12, 16}
    assert {round(1 / setting.language.ceiling) for _, setting in cells} == {3, 7, 9, 17}
    assert {setting.recipe for _, setting in cells} == {Setting.of("paper").recipe}


@BOTH
def test_the_circuit_engine_computes_the_same_logits_and_patterns(setting):
    model = model_of(setting, heads=2, read_std=0.4, write_std=0.4, output_std=0.4)
    with torch.no_grad():
        for gain in (parameter for parameter in model.parameters() if parameter.ndim == 1):
            gain.copy_(torch.linspace(0.5, 1.5, len(gain)))  # equal gains would hide their order
    tokens = setting.language.sample(2).tokens().inputs
    weights = as_weights(model, tokens.shape[1])
    run = forward(weights, weights.embed(tokens))
    torch.testing.assert_close(model(tokens), weights.unembed(run.final), atol=1e-4, rtol=1e-4)
    mixed = torch.einsum("bhqk,bkhd->bqhd", model.patterns(tokens)[:, 1], run.layers[1].qkv[:, :, 2])
    torch.testing.assert_close(mixed, run.layers[1].z, atol=1e-4, rtol=1e-4)


def test_the_norm_on_q_and_k_makes_their_scale_irrelevant():
    model, tokens = model_of(LIKE_THE_PAPERS, read_std=0.5), torch.arange(20)[None]
    before = model.patterns(tokens)
    with torch.no_grad():
        model.blocks[0].q *= 3
        model.blocks[1].k *= 5
    torch.testing.assert_close(model.patterns(tokens), before, atol=1e-3, rtol=0)


@BOTH
def test_the_loss_is_that_of_each_document_run_alone_and_whole(setting):
    model, recipe = model_of(setting, output_std=1), setting.recipe
    documents = setting.language.sample(6, disagreeing=0.5)
    counted, answers = [], []
    for i in range(len(documents)):
        names, words = setting.language.vocabulary, documents.words(i)
        ids = torch.tensor([*map(names.index, words), documents.rarest[i]])
        each = F.cross_entropy(model(ids[None, :-1])[0], ids[1:], reduction="none")
        answers.append(each[-1])
        counted += list(each) if recipe.loss_on == "all" else list(each[:-1:2][:-1])
    answers, agrees = torch.stack(answers), documents.latest == documents.rarest
    loss, answer_loss, _ = training.losses(model, documents.tokens(), recipe)
    assert 0 < agrees.sum() < len(documents)
    torch.testing.assert_close(loss, torch.stack(counted).mean() + recipe.answer_weight * answers.mean())
    torch.testing.assert_close(answer_loss, answers[agrees].mean())


def test_muon_follows_pytorchs_to_its_precision():
    generator = torch.Generator().manual_seed(0)
    shapes = [(16, 4), (16, 4), (4, 16)]  # far from singular, where bfloat16 would lose its way
    ours, theirs = ([torch.ones(shape, requires_grad=True) for shape in shapes] for _ in range(2))
    optimisers = Muon(ours, 0.1, 0.1), torch.optim.Muon(theirs, 0.1, 0.1, momentum=0.9)
    for _ in range(3):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = torch.randn(a.shape, generator=generator)
            b.grad = a.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    torch.testing.assert_close(ours, theirs, atol=0.01, rtol=0)


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [("cosine", [0.5, 1, 0.55, 0.1]), ("trapezoid", [0.5, 1, 1, 5 / 110]), ("constant", [0.5, 1, 1, 1])],
)
def test_schedules(schedule, rates):
    recipe = Setting.of(steps=110, warmup=10, schedule=schedule).recipe
    assert [recipe.rate(step) for step in (5, 10, 60, 110)] == pytest.approx(rates)


def test_the_seed_alone_decides_a_run_and_the_callers_state_is_left_alone():
    first, state = train(TINY, seed=1), torch.manual_seed(5).get_state()
    assert same(first, train(TINY, seed=1)) and not same(first, train(TINY, seed=2))
    assert torch.get_rng_state().equal(state) and sys.float_info.min / 2 > 0
    assert first.snapshots == [0, 6, 12] and list(first.probes.index) == [0, 4, 8, 12]


@BOTH
def test_an_interrupted_run_resumes_to_the_same_result(setting, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "_DOCUMENTS_AT_ONCE", 12)  # so that it resumes in the middle of a draw
    whole, calls, losses = train(setting), itertools.count(1), training.losses

    def interrupted(*arguments):
        if next(calls) in (2, 9, 16):
            raise KeyboardInterrupt
        return losses(*arguments)

    monkeypatch.setattr(training, "losses", interrupted)
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            train(setting, checkpoints=tmp_path)
    assert same(train(setting, checkpoints=tmp_path), whole)
    assert same(train(setting, checkpoints=tmp_path), whole)
    assert next(calls) == 16 + 4 + 1  # only the last four steps were left, and then none


def test_a_process_killed_while_it_writes_resumes_and_never_imports_transformers(tmp_path):
    script = f"""
import os, pathlib, sys
from circuitbook import aliasing
write, count = pathlib.Path.write_bytes, iter(range(9))
def die_halfway(path, content):
    if next(count) < 2:
        return write(path, content)
    write(path, content[: len(content) // 2])
    os._exit(8 if "transformers" in sys.modules or "transformer_lens" in sys.modules else 9)
pathlib.Path.write_bytes = die_halfway
import torch; torch.set_num_threads({torch.get_num_threads()})
aliasing.train(aliasing.Setting.of(width=8, statements=12, **{BUDGET}), checkpoints=sys.argv[1])
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == 9
    (checkpoint,) = tmp_path.glob("*.safetensors")
    assert (load_run(checkpoint).step, load_run(checkpoint).status) == (4, "unfinished")
    assert same(train(TINY, checkpoints=tmp_path), train(TINY))


def test_runs_share_a_folder_and_one_under_anothers_name_is_refused(tmp_path):
    for setting, seed in [(TINY, 0), (TINY, 1), (TINY.but(steps=8), 0)]:
        assert train(setting, seed=seed, checkpoints=tmp_path, until=3).step == 4
    assert len(list(tmp_path.iterdir())) == 3
    (other,) = tmp_path.glob("*seed1*")
    shutil.copy(other, str(other).replace("seed1", "seed2"))
    with pytest.raises(cb.InputError, match="holds another"):
        train(TINY, seed=2, checkpoints=tmp_path)


@pytest.mark.parametrize("steps", [1, 12], ids=["at the last step", "on the way"])
def test_divergence_is_reported_as_such_and_stays_so(steps, tmp_path):
    setting = TINY.but(learning_rate=1e20, muon_rate=0, steps=steps)
    for _ in range(2):
        summary = train(setting, checkpoints=tmp_path).summary()
        assert summary["status"] == "diverged" and 1 <= summary["diverged_at"] <= 4
        assert summary["accuracy"] is summary["sign_fraction"] is summary["escape_step"] is None


def test_an_easy_language_is_learnt_and_the_summary_reads_the_last_model():
    easy = {"statements": 12, "answer_weight": 0.3, "muon_rate": 0.02}
    run = train(Setting.of(**easy, steps=500, probe_every=500, probe_documents=100))
    summary, model = run.summary(), run.model()
    assert summary["status"] == "escaped" and 0 < summary["escape_step"] < summary["gate_step"]
    assert read(model, run.setting.language.sample(200, seed=1)).accuracy > 0.97
    assert summary["sign_fraction"] == read(model, run.documents).sign_fraction
    assert summary["control_sign_fraction"] == read(model, run.documents, control=True).sign_fraction


def test_a_run_that_never_escapes_says_so_and_has_no_readout():
    summary = train(TINY).summary()
    assert summary["status"] == "never escaped" and summary["accuracy"] < 0.5
    assert summary["escape_step"] is summary["plateau"] is summary["sign_fraction"] is None
    assert json.loads(json.dumps(summary, allow_nan=False)) == summary


def test_a_stored_checkpoint_still_opens_and_resumes(tmp_path):
    (path,) = shutil.copytree(STORED, tmp_path / "runs").iterdir()
    stored = load_run(path)
    assert (stored.step, stored.seed, stored.snapshots) == (8, 3, [0, 6, 8])
    resumed = train(stored.setting, seed=3, checkpoints=path.parent)
    assert list(path.parent.iterdir()) == [path] and resumed.curve[:8].equals(stored.curve)
    # The last losses of the same run, when it went on unbroken.
    assert list(resumed.curve["loss"][8:]) == pytest.approx([9.5476, 9.4684, 9.6586, 9.6317], abs=1e-3)


def rewritten(path, **changes):
    with safetensors.safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["circuitbook"]) | changes
    return safetensors.torch.save(safetensors.torch.load_file(path), {"circuitbook": json.dumps(header)})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.read_bytes()[:-10], "cut off"),
        (lambda path: b"", "cut off"),
        (lambda path: path.read_bytes()[:-500] + b"x" + path.read_bytes()[-499:], "checksum"),
        (lambda path: rewritten(path, seed=4), "checksum"),
        (lambda path: rewritten(path, format_version=2), "Upgrade"),
        (lambda path: (STORED.parent / "v1" / "scores.safetensors").read_bytes(), "not a training run"),
    ],
)
def test_a_damaged_checkpoint_is_named_and_left_as_it_is(damage, message, tmp_path):
    (stored,) = STORED.iterdir()
    (tmp_path / stored.name).write_bytes(content := damage(stored))
    with pytest.raises(cb.InputError, match=f"{stored.name}.*{message}"):
        train(load_run(stored).setting, seed=3, checkpoints=tmp_path)
    assert (tmp_path / stored.name).read_bytes() == content


def test_mistakes_name_their_remedy(tmp_path):
    with pytest.raises(cb.InputError, match="no shortcut to escape"):
        train(Setting.of(max_distance=0))
    with pytest.raises(cb.InputError, match="less than 1"):
        train(Setting.of(disagreeing=1))
    (tmp_path / "file").touch()
    run = train(TINY, until=0)
    for call, message in [
        (lambda: train("small"), "Setting.of"),
        (lambda: train(TINY, seed=-1), "seed must be"),
        (lambda: train(TINY, checkpoints=tmp_path / "file"), "Cannot write"),
        (lambda: run.model(5), r"Choose from \[0\]"),
    ]:
        with pytest.raises(cb.InputError, match=message):
            call()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@BOTH
def test_a_gpu_resumes_to_the_same_result(setting, tmp_path):
    train(setting, checkpoints=tmp_path, until=4, device="cuda")
    assert same(train(setting, checkpoints=tmp_path, device="cuda"), train(setting, device="cuda"))
