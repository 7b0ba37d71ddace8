"""Answers of several tokens: a row for each piece, from loading to a whole discovery."""

import json
import random
from functools import cache
from types import SimpleNamespace

import pandas as pd
import pytest
import tiny
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import circuitbook as cb
from circuitbook import cli
from circuitbook.datasets import pieces
from circuitbook.discovery import checks, plan
from circuitbook.discovery.sets import deal
from circuitbook.schema import aligned, claude
from circuitbook.tasks.task import rows_by_answer

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*predicts the answer for none", "ignore:Only .* choose", "ignore:.*divides by noise"
)
PIECES = ("answer_so_far", "predicting")


@pytest.fixture(scope="module")
def model():
    return tiny.model("gpt2")


@pytest.fixture(scope="module")
def real_words():
    """A random model under GPT-2's tokenizer, and the transformers module that it was made from."""
    tokenizer = AutoTokenizer.from_pretrained("openai-community/gpt2")
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        config = tiny.config("gpt2", vocab_size=len(tokenizer), initializer_range=0.5)
        module = AutoModelForCausalLM.from_config(config).double().eval()
    return cb.load_model(module, tokenizer=tokenizer), module


def table(*rows, **columns):
    return pd.DataFrame(rows, columns=["clean", "corrupted", "answer"]).assign(**columns)


def prompts(n=6, *, spans=False):
    """Random answers of one, two and three words in turn."""
    rng = random.Random(1)
    answers = ["".join(f" w{rng.randrange(tiny.WORDS)}" for _ in range(1 + row % 3)) for row in range(n)]
    return tiny.prompts(n, spans=spans).drop(columns="distractor").assign(answer=answers)


@cache
def predicted(n=30, sizes=(1, 2, 3)):
    """Prompts whose answers are the tiny GPT-2's own greedy continuations."""
    rows, module, tokenizer = [], tiny.transformer("gpt2"), tiny.tokenizer()
    for row in tiny.prompts(4 * n).drop_duplicates("clean").itertuples():
        ids, size = tokenizer(f"<s> {row.clean}")["input_ids"], sizes[len(rows) % len(sizes)]
        for _ in range(size):
            ids.append(int(tiny.last_logits(module, [ids]).argmax()))
        answer = "".join(f" {tiny.VOCABULARY[token]}" for token in ids[-size:])
        if "<" not in answer:
            rows.append((row.clean, row.corrupted, answer))
        if len(rows) == n:
            return table(*rows)
    raise AssertionError("too few prompts")


@torch.no_grad()
def log_probability(module, tokenizer, prompt, answer):
    """transformers' own loss on the whole text, with the prompt masked out. It is computed in float32."""
    start = len(tokenizer.encode(prompt, add_special_tokens=False))
    ids = tokenizer.encode(prompt + answer, add_special_tokens=False, return_tensors="pt")
    labels = ids.clone()
    labels[:, :start] = -100
    return -module(ids, labels=labels).loss.item() * (ids.shape[1] - start)


def totals(model, task):
    """Each answer's summed metric on the clean prompt, and on the corrupted one, which no edges give."""
    rows = cb.evaluate(model, task, cb.Circuit.from_edges(model, task, [])).per_prompt
    return rows[["full", "empty"]].groupby(list(task.rows)).sum()


def span_texts(task):
    return task.to_frame().filter(like="span:").to_numpy().tolist()


@pytest.mark.parametrize("family", tiny.DISTINCT)
@pytest.mark.parametrize("spans", [True, False])
def test_an_answers_rows_add_up_to_transformers_log_probability(family, spans):
    model, frame = tiny.model(family), prompts(spans=spans)
    task = cb.load_task(frame, model, every_piece=True)
    assert (task.metric, task.rows) == ("log_prob", (0, 1, 1, 2, 2, 2, 3, 4, 4, 5, 5, 5))
    start, found = "" if model.start_token is None else "<s> ", totals(model, task)
    for ours, column in [("full", "clean"), ("empty", "corrupted")]:
        theirs = [
            log_probability(tiny.transformer(family), model.tokenizer, start + prompt, answer)
            for prompt, answer in zip(frame[column], frame["answer"], strict=True)
        ]
        assert found[ours].tolist() == pytest.approx(theirs, abs=1e-5)


@pytest.mark.parametrize("answer", [" Siobhan", " 31415926", " 東京", " 🦓", " Paris"])
def test_names_numbers_and_parts_of_characters_add_up_too(real_words, answer):
    model, module = real_words
    task = cb.load_task(table(("Tom wrote", "Bob wrote", answer)), model, every_piece=True)
    ids = model.tokenizer.encode(answer, add_special_tokens=False)
    assert [pair.answers for pair in task.pairs] == [(token,) for token in ids]
    assert len(task) > 1 or answer == " Paris"
    theirs = [
        log_probability(module, model.tokenizer, f"<|endoftext|>{name} wrote", answer)
        for name in ("Tom", "Bob")
    ]
    assert totals(model, task).iloc[0].tolist() == pytest.approx(theirs, abs=1e-4)
    assert f"Row 0, piece {len(task)}" in task.preview(len(task))


@pytest.mark.parametrize("answer", [" Zu\u0308rich", " New\xa0York", " Paris\n"])
def test_a_piece_that_is_hard_to_see_is_measured_with_a_warning(real_words, answer):
    with pytest.warns(cb.InputWarning, match="An answer holds a character that is hard to see.*Row 0"):
        task = cb.load_task(table(("Tom wrote", "Bob wrote", answer)), real_words[0], every_piece=True)
    assert real_words[0].tokenizer.decode([pair.answers[0] for pair in task.pairs]) == answer


def test_given_spans_are_followed_by_those_of_the_pieces(real_words):
    spans = {"span:words": "The Wreck Vibe Zipper", "span:open": " ("}
    frame = table(("The Wreck Vibe Zipper (", "The Zipper Wreck Vibe (", "WVZ"), **spans)
    task = cb.load_task(frame, real_words[0], every_piece=True)
    assert task.spans == ("words", "open", *PIECES)
    assert [row[1:] for row in span_texts(task)] == [["", "", " ("], [" (", "", "W"], [" (", "W", "V"]]
    assert task.to_frame()[["piece", "answer"]].to_numpy().tolist() == [[1, "W"], [2, "V"], [3, "Z"]]
    assert task[2].to_frame()["corrupted"].item() == "The Zipper Wreck Vibe (WV"


def test_prompts_of_one_length_keep_a_span_a_token_whatever_their_answers(model):
    frame = table(("w1 w2", "t1 w2", " w3"), ("w4 w5", "t4 w5", " w6 w7 w8 w9"))
    task = cb.load_task(frame, model, every_piece=True)
    assert task.spans == ("t1", "t2", *PIECES)
    assert span_texts(task[[0, 4]]) == [["w1", "", "", "w2"], ["w4", "w5", "w6 w7", "w8"]]


def test_the_pieces_follow_a_chat_template():
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = "t0 {{ messages[0].content }} t1 t2 "
    model = cb.load_model(tiny.transformer("llama"), tokenizer=tokenizer)
    task = cb.load_task(table(("w1 w2", "w3 w2", "w4 w5")), model, chat=True, every_piece=True)
    assert task.spans == ("chat_start", "t1", "t2", "chat_end", "chat_last", *PIECES)
    assert span_texts(task) == [
        ["t0", "w1", "w2", "t1", "", "", "t2"],
        ["t0", "w1", "w2", "t1", "t2", "", "w4"],
    ]
    theirs = log_probability(tiny.transformer("llama"), tokenizer, "<s> t0 w1 w2 t1 t2", " w4 w5")
    assert totals(model, task)["full"].item() == pytest.approx(theirs, abs=1e-5)
    assert span_texts(cb.align(model, task))[1][-3:] == ["t2", "", "w4"]


def test_a_stored_circuit_cuts_other_prompts_by_its_alignment(model, tmp_path):
    task = cb.load_task(prompts(12), model, every_piece=True)
    assert task.spans[-3:] == ("last", *PIECES)
    for rows in rows_by_answer(task):
        assert len({tuple(texts[:-3]) for texts in span_texts(task[rows])}) == 1
    circuit = cb.load_circuit(cb.attribute(model, task, "peap").top(300).save(tmp_path / "circuit.json"))
    others = cb.load_task(prompts(12)[:2], model, every_piece=True)
    assert others.spans != task.spans
    assert cb.evaluate(model, others, circuit).per_prompt["metric"].tolist() == pytest.approx(
        cb.evaluate(model, task[:3], circuit).per_prompt["metric"].tolist()
    )


def test_a_token_that_only_a_later_piece_reads_gets_a_span(model, monkeypatch):
    real = aligned.saliency

    def saliency(model, task, metric):
        tokens = real(model, task, metric=metric)
        return tokens.assign(salient=(tokens["prompt"] % 3 == 2) & (tokens["position"] == 1))

    monkeypatch.setattr(aligned, "saliency", saliency)
    frame = table(*[(f"w{a} w{b} w0 w1", None, " w2 w3 w4") for a in range(8) for b in range(8)])
    task = cb.align(model, cb.load_task(frame, model, reference="mean", every_piece=True))
    assert task.spans == ("gap1", "salient1", "gap2", "last", *PIECES)


@pytest.mark.parametrize("reference", ["corrupted", "mean", "zero"])
def test_all_edges_give_the_whole_model_though_some_spans_are_always_empty(model, reference):
    task = cb.load_task(prompts(2, spans=True), model, reference=reference, every_piece=True)
    assert not any(task.to_frame()["span:answer_so_far"])
    rows = cb.evaluate(model, task, tiny.every_edge(model, task, True)).per_prompt
    assert rows["metric"].tolist() == pytest.approx(rows["full"].tolist())


def test_distractors_are_set_aside_with_a_warning(model):
    with pytest.warns(cb.InputWarning, match="distractors are not used"):
        task = cb.load_task(prompts().assign(distractor=" t1 t2"), model, every_piece=True)
    assert (task.metric, task.pairs) == ("log_prob", cb.load_task(prompts(), model, every_piece=True).pairs)
    with pytest.raises(cb.InputError, match="With `every_piece`, use log_prob"):
        cb.attribute(model, task, "eap", metric="logit_diff")


def test_a_set_of_answers_stays_one_row(model):
    frame = table(("w1", "t1", [" w2", " w3"]), ("w2", "t2", " w2 w3"))
    task = cb.load_task(frame, model, every_piece=True)
    assert task.to_frame()["answer"].tolist() == [["w2", "w3"], "w2", "w3"]


def test_counts_and_warnings_are_of_the_files_rows(model):
    frame = table(("w1", "t1 t2", " w3"), *[("w1", "t1", " w3 w4 w5")] * 2, ("w2", "t2", " w3"))
    with pytest.warns(cb.InputWarning) as caught:
        task = cb.load_task(frame, model, n=2, every_piece=True, drop_unequal=True)
    assert (task.rows, list(task.dropped), task.kept) == ((1, 1, 1, 2, 2, 2), [0], 2 / 3)
    dropped, repeats = (str(each.message) for each in caught)
    assert dropped.startswith("1 of 3 rows were dropped")
    assert repeats.startswith("Row 2 repeats row 1, and 1 of 2 rows")


def test_the_refusal_of_a_long_answer_names_the_option(real_words):
    for answer in (" Siobhan", "\nParis"):
        with pytest.raises(cb.InputError, match="all its pieces with `every_piece`"):
            cb.load_task(table(("Tom met", "Bob met", answer)), real_words[0])


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (prompts(), {"first_piece": True}, "Choose one"),
        (prompts(), {"every_piece": "yes"}, "True or False"),
        ("ioi", {}, "Leave `every_piece` out"),
        (table(("w1", "t1", [" w2", " w3 w4"])), {}, "Row 0: .*the row's only answer"),
        (table(("w1", "t1", " ")), {}, "Row 0: ' ' is 0 tokens"),
        (table(("w1", "t1", " w2" * 1024)), {}, "Row 0: .*last piece of its answer has 1025 tokens"),
        (table(("w1", "t1", " w2"), **{"span:predicting": "w1"}), {}, "'predicting'. Rename"),
        (table(("w1", "w1", " w2 w3")), {}, "Every corrupted prompt equals"),
    ],
)
def test_bad_input_is_refused_with_the_remedy(model, source, options, message):
    with pytest.raises(cb.InputError, match=message):
        cb.load_task(source, model, **{"every_piece": True} | options)


def test_the_limit_on_rows_counts_pieces(model, monkeypatch):
    monkeypatch.setattr(pieces, "MOST_ROWS", 11)
    with pytest.raises(cb.InputError, match=r"12 pieces.*`n`"):
        cb.load_task(prompts(), model, every_piece=True)
    assert len(cb.load_task(prompts(), model, n=5, every_piece=True)) == 9


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("groups", [None, [f"g{row // 2}" if row < 12 else None for row in range(18)]])
def test_no_split_parts_an_answer_or_a_group(model, groups, seed):
    frame = table(
        *[(f"w{row % 9} w{row // 9}", f"t{row % 9} w0", " w1" * (1 + row % 3)) for row in range(18)]
    )
    task = cb.load_task(frame.assign(group=groups), model, every_piece=True)
    for parts in (task.split(0.5, seed), [task[rows] for rows in deal(task, seed).values()]):
        assert sorted(row for part in parts for row in part.rows) == list(task.rows)
        assert sum(len(set(part.rows)) for part in parts) == 18
        if groups:
            assert all((row ^ 1) in part.rows for part in parts for row in part.rows if row < 12)


def test_a_prompt_that_is_a_row_of_another_answer_is_dealt_with_it(model):
    rows = [(f"w{row}", f"t{row}", " w1 w2") for row in range(8)]
    rows += [(f"w{row} w1", f"t{row} w1", " w3") for row in range(8)]
    task = cb.load_task(table(*rows), model, every_piece=True)
    for dealt in deal(task, 0).values():
        assert {(row + 8) % 16 for row in task[dealt].rows} == set(task[dealt].rows)


def test_discovery_counts_answers_and_not_pieces(model):
    with pytest.raises(cb.InputError, match="There are 11 prompts"):
        cb.discover(predicted()[:11], model, every_piece=True)


def test_easy_later_pieces_do_not_pass_for_doing_the_task(model):
    frame = predicted(sizes=(3,))
    assert "every piece of 30 of 30" in checks.check_ability(
        model, cb.load_task(frame, model, every_piece=True)
    )
    # The model predicts every piece but the first, which is the prompt's own last word.
    frame = frame[frame["clean"].str.count(" ") > 1]
    parts = {name: frame[name].str.rpartition(" ") for name in ("clean", "corrupted")}
    frame = frame.assign(
        **{name: each[0] for name, each in parts.items()}, answer=" " + parts["clean"][2] + frame["answer"]
    )
    first = cb.load_task(frame, model, every_piece=True)
    firsts = [rows[0] for rows in rows_by_answer(first)]
    top = tiny.last_logits(tiny.transformer("gpt2"), [first.pairs[row].clean for row in firsts]).argmax(-1)
    wrong = [(token,) != first.pairs[row].answers for token, row in zip(top.tolist(), firsts, strict=True)]
    with pytest.raises(cb.InputError, match=f"none of {sum(wrong)} prompts"):
        cb.discover(frame[wrong], model, every_piece=True)


@pytest.mark.parametrize("spans", ["aligner", "file", "tokens"])
def test_a_discovery_keeps_each_answer_in_one_set(model, spans):
    frame = predicted(60)
    if spans == "file":
        frame = frame.join(frame["clean"].str.extract(r"(.*)( \S+)").add_prefix("span:"))
    elif spans == "tokens":
        frame = frame[frame["clean"].str.count(" ") == 4]
    found = cb.discover(frame, model, every_piece=True, spans=spans, method="peap", size=150)
    rows = found.per_prompt.groupby("row")
    assert rows["set"].nunique().eq(1).all()
    assert rows["answer"].agg(" ".join).tolist() == frame["answer"].str.strip().tolist()
    assert (found.results["prompts"], found.results["metric"]) == (len(frame), "log_prob")
    assert found.circuit.spans[-2:] == PIECES
    assert found.plan.examples.to_frame()["piece"].max() > 1


def test_the_goal_is_chosen_on_whole_answers(model, monkeypatch):
    samples = []
    monkeypatch.setattr(checks, "SAMPLE", 12)
    monkeypatch.setattr(checks, "_check_reference", lambda *_: None)
    monkeypatch.setattr(
        checks,
        "evaluate",
        lambda model, task, *rest, **_: samples.append(task) or cb.evaluate(model, task, *rest),
    )
    task = cb.load_task(predicted(sizes=(3,)), model, every_piece=True)
    settings = SimpleNamespace(metric=None, batch_size=None, size=50)
    with pytest.warns(cb.InputWarning, match="Only 9 prompts choose the size and 9 judge"):
        checks.choose_goal(model, task, deal(task, 0), settings)
    assert samples[0].to_frame()["piece"].tolist() == [1, 2, 3] * 4


def test_a_piece_that_claude_cannot_cut_takes_its_answer_along(model, monkeypatch):
    def write_schema(model, task, **_):
        lost = task.rows.index(2) + 1
        return SimpleNamespace(
            task=task[[row != lost for row in range(len(task))]], dropped={lost: "No cut."}
        )

    monkeypatch.setattr(claude, "write_schema", write_schema)
    task = cb.load_task(predicted(), model, every_piece=True)
    settings = SimpleNamespace(claude=None, seed=0, max_calls=None)
    before = plan.Plan(settings, None, {}, model, task, deal(task, 0), None, "")
    after = plan.ask_claude(before)
    assert (after.dropped, after.answers, after.read) == ({2: "No cut."}, 29, 30)
    for name, part in before.sets.items():
        assert after.sets[name].pairs == part[[row != 2 for row in part.rows]].pairs


def test_the_command_takes_the_option_and_names_it(model, tmp_path, monkeypatch, capsys):
    def run(*options):
        with pytest.raises(SystemExit) as stop:
            cli.main(
                ["discover", "prompts.csv", "--out", "out", "--size", "100", "--method", "peap", *options]
            )
        return stop.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plan, "load_model", lambda *_, **__: model)
    predicted().to_csv("prompts.csv", index=False)
    status, _, errors = run()
    assert status != 0
    assert "--every-piece" in errors
    status, output, _ = run("--every-piece")
    assert status == 0
    assert "right at every piece of 30 of 30 answers" in output
    assert json.loads((tmp_path / "out/results.json").read_text("utf-8"))["prompts"] == 30
    assert len(pd.read_csv("out/per_prompt.csv")) == 60
    assert "--every-piece" in (tmp_path / "out/report.html").read_text("utf-8")
