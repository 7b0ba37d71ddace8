import numpy as np
import pytest
import tiny
import torch
from pandas.testing import assert_frame_equal
from transformers import AutoModelForCausalLM

import circuitbook as cb

pytestmark = pytest.mark.filterwarnings("ignore:.*no better than chance")


@pytest.mark.parametrize("order", ["ABBA", "BABA"])
@pytest.mark.parametrize("corruption", ["abc", "mib"])
def test_ioi_prompts_have_the_stated_form(gpt2_words, order, corruption):
    frame = cb.load_task("ioi", gpt2_words, n=150, order=order, corruption=corruption, keep="all").to_frame()
    assert frame["clean"].is_unique
    assert frame["span:opening"].nunique() == 15
    answer, subject = ("span:first", "span:second")[:: 1 if order == "ABBA" else -1]
    assert (frame["answer"] == frame[answer]).all()
    assert (frame["distractor"] == frame[subject]).all()
    assert (frame["distractor"] == frame["span:subject"]).all()
    for row in frame.itertuples():
        clean, corrupted = (gpt2_words.tokenizer.tokenize(text) for text in (row.clean, row.corrupted))
        new = [token.replace("Ġ", " ") for old, token in zip(clean, corrupted, strict=True) if old != token]
        if corruption == "mib":
            assert new == [row.answer]
        else:
            assert len({*new, row.answer, row.distractor}) == 5


def test_greater_than_asks_for_the_later_years(gpt2_words):
    task = cb.load_task("greater_than", gpt2_words, n=40, keep="all")
    assert all(len(pair.clean) == 1 + len(task.spans) for pair in task.pairs)
    for row in task.to_frame().to_dict("records"):
        year = int(row["span:YY"])
        assert [int(token) for token in row["distractor"]] == list(range(year + 1))
        assert np.atleast_1d(row["answer"]).astype(int).tolist() == list(range(year + 1, 100))
        assert row["corrupted"] == row["clean"].replace(f"{year:02} to", "01 to")


def test_keep_top_keeps_exactly_the_prompts_whose_top_token_is_the_answer(gpt2):
    drawn, kept = cb.load_task("ioi", gpt2, n=32, keep="all"), cb.load_task("ioi", gpt2, n=8, keep="top")
    tops = tiny.last_logits(gpt2.module, [pair.clean for pair in drawn.pairs]).argmax(-1)
    right = [pair for pair, top in zip(drawn.pairs, tops, strict=True) if top in pair.answers]
    assert kept.pairs == tuple(right[:8])
    assert kept.kept == len(right) / 32 < 1
    assert cb.load_task("ioi", gpt2, n=8, keep="prefer_top").pairs == kept.pairs


@pytest.mark.parametrize(("right_every", "fallback"), [(2, "right"), (99, "all")])
def test_prefer_top_falls_back_on_the_strictest_rule_that_enough_prompts_pass(
    gpt2_words, monkeypatch, right_every, fallback
):
    def screen(model, task):
        rows = torch.arange(len(task))
        return {"all": rows >= 0, "right": rows % right_every == 0, "top": rows == 0}

    monkeypatch.setattr("circuitbook.datasets.load_task.screen", screen)
    with pytest.warns(cb.InputWarning, match=f"on only 3 of 80 prompts, so keep='{fallback}'"):
        task = cb.load_task("ioi", gpt2_words, n=4, keep="prefer_top")
    assert task.pairs == cb.load_task("ioi", gpt2_words, n=4, keep=fallback).pairs


def test_the_seed_decides_the_prompts_and_the_split(gpt2_words):
    task, again, other = (cb.load_task("ioi", gpt2_words, n=10, seed=seed, keep="all") for seed in (0, 0, 1))
    assert task.pairs == again.pairs != other.pairs
    find, test = task.split(0.7, seed=3)
    assert (len(find), len(test)) == (7, 3)
    assert set(find.pairs) | set(test.pairs) == set(task.pairs)
    assert find.pairs == task.split(0.7, seed=3)[0].pairs != task.split(0.7, seed=4)[0].pairs


@pytest.mark.parametrize("name", ["ioi", "greater_than"])
def test_a_task_can_be_read_back_from_its_own_table(gpt2, name):
    task = cb.load_task(name, gpt2, n=4)
    again = cb.load_task(task.to_frame(), gpt2)
    assert again.pairs == task.pairs
    assert_frame_equal(again.to_frame(), task.to_frame())


def test_a_model_that_cannot_do_the_task_gets_a_warning_or_a_refusal(gpt2):
    torch.manual_seed(0)
    module = AutoModelForCausalLM.from_config(tiny.config("gpt2", vocab_size=gpt2.d_vocab))
    model = cb.load_model(module, tokenizer=gpt2.tokenizer)
    with pytest.warns(cb.InputWarning, match="no better than chance"):
        cb.load_task("ioi", model, n=16)
    with pytest.raises(cb.InputError, match=r"Only 0 .* in 80 draws"):
        cb.load_task("ioi", model, n=4, keep="top")


@pytest.mark.parametrize(
    ("name", "message"), [("ioi", "names are one token"), ("greater_than", "two digits")]
)
def test_a_tokenizer_that_does_not_suit_the_task_is_refused(name, message):
    characters = tiny.tokenizer()
    characters.backend_tokenizer.pre_tokenizer = tiny.pre_tokenizers.FixedLength(1)
    with pytest.raises(cb.InputError, match=message):
        cb.load_task(name, cb.load_model(tiny.transformer("gpt2"), tokenizer=characters))


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("iio", {}, "Unknown task 'iio'"),
        ("ioi", {"ordr": "ABBA"}, "Did you mean 'order'"),
        ("ioi", {"order": "AB"}, "ABBA, BABA"),
        ("ioi", {"templates": [15]}, "from 0 to 14"),
        ("ioi", {"keep": "best"}, "all, right, top"),
        ("ioi", {"reference": "means"}, "Did you mean 'mean'"),
        ("ioi", {"n": 0}, "at least 1"),
        ("missing.csv", {}, "Cannot read missing.csv"),
    ],
)
def test_bad_arguments_are_explained(gpt2, source, options, message):
    with pytest.raises(cb.InputError, match=message):
        cb.load_task(source, gpt2, **options)


def test_a_task_is_indexed_by_rows_slices_and_masks():
    task = tiny.task(tiny.model("gpt2"))
    mask = [True, False, True, False, False, False]
    for rows in ([0, 2], slice(0, 3, 2), mask, np.array(mask), torch.tensor(mask), range(0, 3, 2)):
        assert task[rows].pairs == (task.pairs[0], task.pairs[2])
    assert [part.pairs[0] for part in task] == list(task.pairs)
    for rows in ("clean", 6, mask[:3], slice(0, 0)):
        with pytest.raises(cb.InputError, match="select"):
            task[rows]


def test_sva_sets_the_second_noun_against_the_subject(gpt2_words):
    frame = cb.load_task("sva", gpt2_words, n=60, keep="all").to_frame()
    plural = frame["span:subject"].str.endswith("s")
    assert 0 < plural.sum() < len(frame)
    assert (frame["span:attractor"].str.endswith("s") != plural).all()
    assert (frame["answer"].isin([" are", " were", " have"]) == plural).all()
    assert (frame["distractor"].isin([" is", " was", " has"]) == plural).all()
    for clean, corrupted, subject in frame[["clean", "corrupted", "span:subject"]].to_numpy():
        assert corrupted == clean.replace(subject, subject[:-1] if subject.endswith("s") else f"{subject}s")


@pytest.mark.parametrize("choices", [2, 4])
def test_mcqa_moves_the_right_option_to_the_distractors_letter(gpt2_words, choices):
    frame = cb.load_task("mcqa", gpt2_words, n=12, keep="all", choices=choices).to_frame()
    for row in frame.to_dict("records"):
        clean, corrupted = (row[side].split("\n")[1:-1] for side in ("clean", "corrupted"))
        assert len(clean) == choices
        assert f"{row['answer'].strip()}.{row['span:colour']}" in clean
        assert f"{row['distractor'].strip()}.{row['span:colour']}" in corrupted
        assert len(set(clean) - set(corrupted)) == 2
