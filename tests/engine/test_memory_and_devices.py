import dataclasses

import pytest
import tiny
import torch

import circuitbook as cb
from circuitbook.batching import batches, memory
from circuitbook.models import hardware


@pytest.fixture
def made_batches(monkeypatch):
    made, make = [], batches.make_batch
    monkeypatch.setattr(batches, "make_batch", lambda *given: made.append(given[-1]) or make(*given))
    return made


def leave_free(monkeypatch, free):
    monkeypatch.setattr(memory, "free_bytes", lambda device: int(free))


def test_batches_shrink_to_the_memory_at_hand_and_give_the_same_scores(monkeypatch, made_batches):
    model = tiny.model("gpt2")
    task = tiny.task(model)
    roomy = cb.attribute(model, task, "peap")
    assert len(made_batches[-1]) == len(task)
    leave_free(monkeypatch, 1.5 * memory.of_scoring(model).of(max(len(pair.clean) for pair in task.pairs)))
    made_batches.clear()
    torch.testing.assert_close(cb.attribute(model, task, "peap").values, roomy.values)
    assert len(made_batches[0]) == 1


@pytest.mark.parametrize("reference", ["corrupted", "mean"])
@pytest.mark.parametrize(
    ("prompts", "batch_size", "remedy"), [(0.9, None, "shorter prompts"), (2.5, 4, "at most 2")]
)
def test_what_cannot_fit_is_refused_before_any_pass(
    monkeypatch, made_batches, reference, prompts, batch_size, remedy
):
    model = tiny.model("gpt2")
    task = tiny.task(model, reference=reference)
    longest = max(len(pair.clean) for pair in task.pairs)
    leave_free(monkeypatch, prompts * memory.of_scoring(model).of(longest))
    made_batches.clear()
    with pytest.raises(cb.InputError, match=remedy):
        cb.attribute(model, task, "peap", batch_size=batch_size)
    assert not made_batches


@pytest.mark.parametrize(("limit", "is_limited"), [("5000", True), ("max", False)])
def test_a_containers_limit_counts(tmp_path, monkeypatch, limit, is_limited):
    (tmp_path / "memory.max").write_text(f"{limit}\n", "ascii")
    (tmp_path / "memory.stat").write_text("anon 2000\nfile 2500\n", "ascii")
    monkeypatch.setattr(hardware, "CGROUP", tmp_path)
    free = hardware.free_bytes(torch.device("cpu"))
    assert free == 3000 if is_limited else free > 10**6


def without_data(value):
    if isinstance(value, torch.Tensor):
        return value.to("meta", torch.bfloat16)
    if isinstance(value, list | tuple):
        return type(value)(map(without_data, value))
    if dataclasses.is_dataclass(value):
        return dataclasses.replace(value, **{name: without_data(each) for name, each in vars(value).items()})
    return value


JOBS = {
    "peap": lambda model, task, _: cb.attribute(model, task, "peap", batch_size=1),
    "peap-ig": lambda model, task, _: cb.attribute(model, task, "peap-ig", steps=2, batch_size=1),
    "fingerprint": lambda model, task, _: cb.attribute(model, task, "fingerprint", batch_size=1),
    "strict": lambda model, task, circuit: cb.evaluate(model, task, circuit, batch_size=1),
    "paper": lambda model, task, circuit: cb.evaluate(model, task, circuit, batch_size=1, runner="paper"),
    "patch": lambda model, task, _: cb.patch(model, task, ["m0->m1"], batch_size=1),
}


@pytest.mark.parametrize("job", JOBS)
def test_nothing_is_copied_to_the_host_before_the_last_batch(job, made_batches):
    """Tensors on the meta device have no data, so the first copy to the host raises."""
    model = tiny.model("gemma2")
    task = tiny.task(model, n=2)
    circuit = tiny.random_circuit(model, task, True, 0.5)
    made_batches.clear()
    with pytest.raises((NotImplementedError, RuntimeError), match=r"copy out of meta|called on meta"):
        JOBS[job](dataclasses.replace(model, weights=without_data(model.weights)), task, circuit)
    assert len(made_batches) == 2


@pytest.mark.parametrize("method", ["peap", "peap-ig"])
def test_scores_of_a_bfloat16_model_are_summed_in_float32(method):
    module = tiny.transformer("qwen3")
    half = cb.load_model(type(module)(module.config).bfloat16().eval(), tokenizer=tiny.tokenizer())
    values = cb.attribute(half, tiny.task(half, n=1), method).values
    assert half.dtype == torch.bfloat16
    assert (values != values.bfloat16()).float().mean() > 0.3
