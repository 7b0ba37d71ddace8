"""What users of similar tools trip over, the limits on their files, and those tools' own files."""

import json
import re
import warnings
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import tiny
import torch
from real_tokenizers import under
from transformers import AutoModelForCausalLM, PreTrainedConfig

import circuitbook as cb
from circuitbook.datasets.files import cells, prompt_file
from circuitbook.tasks import prompts

PROJECT = Path(__file__).parents[2]
OUTSIDE = PROJECT.parent / "shared" / "outside"
needs_outside = pytest.mark.skipif(
    not OUTSIDE.exists(), reason="other tools' files are not beside the repository"
)
pytestmark = pytest.mark.filterwarnings("ignore:.*chance")


@pytest.mark.parametrize(("family", "start"), [("llama", ["<s>"]), ("qwen2", [])])
def test_a_tokenizer_without_a_start_token_gets_one_or_none_and_the_circuit_says_which(
    family, start, tmp_path
):
    tokenizer = tiny.tokenizer()
    tokenizer.bos_token = None
    model = cb.load_model(tiny.transformer(family), tokenizer=tokenizer)
    task = tiny.task(model)
    assert task.tokens() == start + tiny.prompts()["clean"][0].split()
    circuit = cb.load_circuit(cb.attribute(model, task).top(9).save(tmp_path / "circuit.json"))
    assert circuit.origin.start_token == (tokenizer.eos_token_id if start else None)
    other = replace(model, start_token=None if start else 0)
    with pytest.raises(cb.InputError, match=r"begin with(out)? a start token"):
        cb.evaluate(other, tiny.task(other), circuit)


def test_a_few_equal_pairs_are_named_and_score_no_nan():
    frame, model = tiny.prompts(), tiny.model("gpt2")
    frame.loc[[2, 4], "corrupted"] = frame["clean"]
    with pytest.warns(
        cb.InputWarning, match="Row 2: the clean and corrupted prompts are equal, as in 2 of 6"
    ):
        task = cb.load_task(frame, model)
    assert cb.attribute(model, task).to_frame()["score"].notna().all()


def test_a_model_at_chance_on_a_file_is_pointed_out_before_scoring():
    frame = tiny.prompts(8)
    swapped = frame.rename(columns={"answer": "distractor", "distractor": "answer"})
    with pytest.warns(cb.InputWarning, match="on 8 of 16 prompts, which is no better than chance"):
        cb.load_task(pd.concat([frame, swapped]), tiny.model("gpt2"))


def test_repeated_rows_are_pointed_out_unless_a_group_holds_them_together():
    frame = tiny.prompts(2).iloc[[0, 1, 0]]
    with pytest.warns(cb.InputWarning, match="Row 2 repeats row 0"):
        cb.load_task(frame, tiny.model("gpt2"))
    with warnings.catch_warnings(action="error", category=cb.InputWarning):
        cb.load_task(frame.assign(group=list("aba")), tiny.model("gpt2"))


def test_a_half_precision_checkpoint_loads_in_float32_on_the_cpu_even_beside_mps(tmp_path, monkeypatch):
    AutoModelForCausalLM.from_config(tiny.config("gpt2")).half().save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    model = cb.load_model(tmp_path)
    assert (model.dtype, model.device.type) == (torch.float32, "cpu")


def test_scores_that_overflow_half_precision_raise():
    def steep(logits, batch):
        return 1e9 * logits[:, 2]

    exact = tiny.model("gpt2")
    half = cb.load_model(tiny.transformer("gpt2"), dtype="float16", tokenizer=tiny.tokenizer())
    assert cb.attribute(exact, tiny.task(exact), metric=steep).to_frame()["score"].notna().all()
    with pytest.raises(cb.InputError, match=r"not finite in torch\.float16.*float32"):
        cb.attribute(half, tiny.task(half), metric=steep)


@pytest.mark.parametrize(("signed", "kept", "rule"), [(False, -5, "magnitude"), (True, 3, "score")])
def test_of_3_minus_5_and_1_the_saved_rule_says_which_is_kept(signed, kept, rule, tmp_path):
    scores = cb.attribute(model := tiny.model("gpt2"), tiny.task(model, n=1), "eap")
    means = torch.zeros(1, len(scores))
    means[0, -3:] = torch.tensor([3, -5, 1])
    circuit = replace(scores, _shard_means=means).top(1, signed=signed, prune=False)
    saved = json.loads(circuit.save(tmp_path / "circuit.json").read_text(encoding="utf-8"))
    assert (list(saved["edges"].values()), saved["rule"]["ranked_by"]) == ([kept], rule)


@pytest.mark.parametrize(
    ("failure", "remedy"),
    [
        ("You are trying to access a gated repo.\nMake sure to have access to it", "hf auth login"),
        ("We couldn't connect to the hub to load the files.\nCheck your connection", "circuitbook fetch"),
    ],
)
def test_a_gated_model_or_no_network_gets_one_line(failure, remedy, monkeypatch):
    def refuse(*_, **__):
        raise OSError(failure)  # as transformers words it

    monkeypatch.setattr(PreTrainedConfig, "get_config_dict", refuse)
    with pytest.raises(cb.InputError, match=remedy) as caught:
        cb.load_model("some/model")
    assert "\n" not in str(caught.value)


@pytest.fixture
def tokenised(monkeypatch):
    """The texts that have been tokenised."""
    texts, tokens = [], prompts.Encoder._tokens
    monkeypatch.setattr(
        prompts.Encoder, "_tokens", lambda self, text: texts.append(text) or tokens(self, text)
    )
    return texts


def test_a_file_beyond_the_limit_is_refused_unread(tmp_path, monkeypatch):
    model, path = tiny.model("gpt2"), tmp_path / "huge.csv"
    with path.open("wb") as file:
        file.truncate(cells.MOST_BYTES + 1)
    monkeypatch.delattr(Path, "read_bytes")
    with pytest.raises(cb.InputError, match="the limit is 200 MB"):
        cb.load_task(path, model)


@pytest.mark.parametrize("form", ["csv", "jsonl", "json", "table"])
def test_too_many_rows_are_refused_untokenised_unless_the_first_are_asked_for(
    form, tokenised, tmp_path, monkeypatch
):
    monkeypatch.setattr(prompt_file, "MOST_ROWS", 4)
    frame, source = tiny.prompts(), tmp_path / f"many.{form}"
    if form == "csv":
        frame.to_csv(source)
    else:
        frame.to_json(source, orient="records", lines=form == "jsonl")
    source = frame if form == "table" else source
    with pytest.raises(cb.InputError, match="more than 4 rows"):
        cb.load_task(source, tiny.model("gpt2"))
    assert not tokenised
    assert len(cb.load_task(source, tiny.model("gpt2"), n=4)) == 4


@pytest.mark.parametrize(
    ("words", "message", "calls"), [(9000, "Circuitbook takes 8192", 1), (40_000, "limit is 100,000", 0)]
)
def test_a_long_prompt_in_the_last_row_is_refused_first(words, message, calls, tokenised):
    frame = tiny.prompts(spans=False)
    frame.loc[5, "clean"] = "w1 " * words
    with pytest.raises(cb.InputError, match=f"Row 5: .*{message}"):
        cb.load_task(frame, tiny.model("qwen2"))  # whose own context is longer
    assert len(tokenised) == calls


@pytest.fixture
def documented():
    """The conversion, as the manual prints it."""
    blocks = re.findall(r"```python\n(.*?)```", (PROJECT / "docs/prompts.md").read_text("utf-8"), re.S)
    names = {}
    exec(next(block for block in blocks if "def from_greater_than" in block), names)
    return names


@needs_outside
def test_llamas_token_ids_are_refused_on_gpt2_or_shown_as_it_reads_them():
    model, path = under("openai-community/gpt2"), OUTSIDE / "eap-ig/ioi_llama.csv"
    with pytest.raises(cb.InputError, match=r"line \d+: the token id \d+ is outside .* another model"):
        cb.load_task(path, model)
    with pytest.warns(cb.InputWarning, match=re.escape(repr(model.tokenizer.decode([47764])))):
        cb.load_task(path, model, n=1)


@needs_outside
def test_eap_igs_greater_than_file_lacks_answers_until_it_is_converted(documented):
    model, path = under("openai-community/gpt2"), OUTSIDE / "eap-ig/greater_than_data.csv"
    with pytest.raises(cb.InputError, match=r"No column holds 'answer'.*'label'"):
        cb.load_task(path, model)
    row = cb.load_task(documented["from_greater_than"](path), model, n=4).to_frame().iloc[0]
    year = int(re.search(r"\d\d(\d\d)", row["clean"])[1])
    assert list(map(int, row["answer"])) == list(range(year + 1, 100))
    assert list(map(int, row["distractor"])) == list(range(year + 1))
