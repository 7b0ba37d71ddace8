"""Whether an answer starts with a space: as the model finds likelier, or as typed."""

import pandas as pd
import pytest
import tiny
import torch
from saved_prompts import FILES, answers, load
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

import circuitbook as cb
from circuitbook.datasets.spacing import _log_odds


def table(*rows):
    return pd.DataFrame(rows, columns=["clean", "answer"])


@pytest.mark.parametrize(
    ("name", "expected", "reading"),
    [
        ("number-series.csv", [[" 10", " 9"], [" 50", " 55"]], "with one"),
        ("acronyms.csv", [["O", "M"], ["A", "C"]], "with none"),
    ],
)
@pytest.mark.parametrize("first_piece", [False, True])
def test_the_likelier_reading_is_taken_and_said(gpt2, name, expected, reading, first_piece):
    task, [said] = load(FILES / name, gpt2, first_piece=first_piece)
    assert task.to_frame()[["answer", "distractor"]].values.tolist() == expected
    assert f"read {reading}, which {gpt2.name} finds likelier for 2 of 2" in said
    assert "`exact`" in said


def test_each_kind_of_answer_in_a_file_has_its_own_reading(gpt2):
    frame = table(
        ("2 4 6 8", "10"), ("The Chief Financial Officer (CF", "O"), ("if x", "=="), ("Oh well", ",")
    )
    task, said = load(frame, gpt2, reference="zero")
    assert (answers(task), len(said)) == ([" 10", "O", " ==", ","], 2)


def test_answers_of_several_tokens_are_read_by_the_same_rule(gpt2):
    frame = table(("2 4 6 8", "10 12"), ("The North Atlantic Treaty Organization (N", "ATO)"))
    assert answers(load(frame, gpt2, reference="zero", every_piece=True)[0]) == [" 10", " 12", "AT", "O", ")"]
    assert answers(load(frame, gpt2, reference="zero", first_piece=True)[0]) == [" 10", "AT"]
    with pytest.raises(cb.InputError, match="Its leading space was added; `exact`"):
        cb.load_task(frame, gpt2, reference="zero")


def test_digits_that_plainly_go_on_get_no_warning(gpt2):
    task, said = load(
        table(("The war lasted from the year 1732 to the year 17", "45")), gpt2, reference="zero"
    )
    assert (answers(task), said) == (["45"], [])


def test_the_odds_are_those_of_the_plain_model():
    def log_prob(prompt, pieces):
        logits = tiny.last_logits(tiny.transformer("gpt2"), [prompt + pieces[:k] for k in range(len(pieces))])
        return float(logits.log_softmax(-1)[torch.arange(len(pieces)), list(pieces)].sum())

    readings = [((3,), (4,), (0, 5, 6)), ((3, 7, 8), (9, 7), (0, 5)), ((2,), (4, 2), (0, 5, 6))]
    expected = [log_prob(prompt, spaced) - log_prob(prompt, bare) for bare, spaced, prompt in readings]
    assert _log_odds(tiny.model("gpt2"), readings) == pytest.approx(expected, abs=1e-4)


def test_exact_takes_cells_as_typed_and_a_preview_shows_their_spaces(gpt2_words):
    frame = table(("Tom  went to ", "Paris"), ("Tom went to", "Paris "), ("2 4 6 8", "10"))
    task, [said] = load(frame, gpt2_words, reference="zero", exact=True, every_piece=True)
    assert answers(task) == ["Paris", "Paris", " ", "10"]
    assert "It is measured with the rest" in said
    shown = task.preview().replace(" | ", " ").split()
    assert [word for word in shown if "␣" in word] == ["'␣'"] * 3
    assert task.tokens()[1:] == ["Tom", " ", " went", " to", " "]
    with pytest.raises(cb.InputError, match="are for files"):
        cb.load_task("ioi", gpt2_words, exact=True)


def test_a_set_may_hold_a_word_with_and_without_its_space(gpt2_words):
    task, said = load(table(("Tom said", ["yes", " yes"])), gpt2_words, reference="zero")
    assert (answers(task), said) == ([["yes", " yes"]], [])


@pytest.mark.parametrize(
    ("cells", "note"),
    [
        ({"answer": " Paris "}, "distractor ended in a space"),
        ({"corrupted": "Bob went to "}, "corrupted prompt of a pair ended in a space"),
    ],
)
def test_a_space_that_is_dropped_is_said_once(gpt2_words, cells, note):
    frame = table(("Tom went to", " Paris"), ("Ann went to", " Paris")).assign(corrupted="Bob went to")
    task, [said] = load(frame.assign(**cells), gpt2_words)
    assert task.pairs == load(frame, gpt2_words)[0].pairs
    assert note in said


def test_sentencepiece_neither_adds_a_space_nor_hides_one():
    pieces = ["<s>", "<unk>", "▁", "\n", "a", "b", "▁a", "▁b", "▁ab"]
    merges = [("▁", "a"), ("▁", "b"), ("▁a", "b")]
    words = Tokenizer(models.BPE({piece: n for n, piece in enumerate(pieces)}, merges, unk_token="<unk>"))
    words.pre_tokenizer, words.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, bos_token="<s>", eos_token="<s>")
    model = cb.load_model(tiny.transformer("gpt2"), tokenizer=tokenizer)
    task, _ = load(table(("b  a", "b"), ("b  a", " b")), model, reference="zero", exact=True)
    assert [pair.answers for pair in task.pairs] == [(5,), (7,)]
    assert answers(task) == ["b", " b"]
    assert "' b' | '␣' | ' a'" in task.preview()
