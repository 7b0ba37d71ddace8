"""What `explain` measures, against hooks, transformers' own attention and the library's other calls."""

import re

import explained
import numpy as np
import pandas as pd
import pytest
import torch

import circuitbook as cb
from circuitbook.explanation.routes import routes
from engine import hooked, tiny

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(divides by noise|no better than chance|predicts the answer for none)"
)
ATTENTION = ["attention", "on_answer", "on_distractor"]


@pytest.fixture(scope="module")
def model():
    return tiny.model("gpt2")


@pytest.fixture(scope="module")
def task(model):
    return tiny.task(model)


@pytest.fixture(scope="module")
def whole(model, task):
    return tiny.every_edge(model, task, True)


def names(frame):
    return (frame["node"] + "@" + frame["span"]).tolist()


@torch.no_grad()
def own_attention(run, node, span):
    """A head's mean attention on each span, the answer and the distractor, from transformers' weights."""
    (layer, head), rows = map(int, re.findall(r"\d+", node)), []
    for pair, spans in zip(run.task.pairs, run.spans, strict=True):
        if span in spans:
            weights = run.module(torch.tensor([pair.clean]), output_attentions=True).attentions[layer]
            keys = weights[0, head].numpy()[spans == span].mean(0)
            rows.append(
                {name: keys[spans == name].sum() for name in run.task.spans}
                | {"on_answer": keys[np.isin(pair.clean, pair.answers)].sum()}
                | {"on_distractor": keys[np.isin(pair.clean, pair.distractors)].sum()}
            )
    return pd.DataFrame(rows).mean()


@pytest.mark.parametrize(
    ("family", "reference", "positional"),
    [
        ("gpt2", "corrupted", False),
        ("gpt2", "zero", True),
        ("gemma2", "corrupted", True),
        ("gemma2", "mean", False),
        ("gpt_neox", "mean", True),
        ("qwen3", "corrupted", True),
    ],
)
def test_each_column_equals_an_independent_measurement(family, reference, positional, tmp_path):
    model, prompts = tiny.model(family), tiny.prompts(4)
    words = prompts["clean"].str.split()
    prompts = prompts.assign(answer=" " + words.str[0], distractor=" " + words.str[-2])
    task = cb.load_task(prompts, model, reference=reference)
    circuit = tiny.random_circuit(model, task, positional, 0.8)
    explanation = cb.explain(model, task, circuit, nodes=9, batch_size=3)
    explained.check_sound(explanation, tmp_path)
    frame = explanation.to_frame()
    nodes = names(frame) if positional else frame["node"].tolist()
    assert len(nodes) == 9

    run = hooked.Ablator(tiny.transformer(family), task)
    intact = run.logit_diffs([])
    effects = [(intact - run.logit_diffs([node])).mean() for node in nodes]
    assert frame["effect"].tolist() == pytest.approx(effects, abs=1e-5)

    edges = [re.sub("^[^@]*", r"\g<0>->logits", node) for node in nodes]
    assert frame["direct"].tolist() == pytest.approx(cb.patch(model, task, edges)["score"].tolist(), abs=1e-6)
    assert frame["direct"].abs().max() > 1e-3

    alone = circuit.without(set(circuit.nodes) - set(nodes))
    curve = cb.faithfulness_curve(model, task, [circuit, alone, *map(circuit.without, nodes)])
    assert [explanation.circuit_normalized, explanation.normalized] == pytest.approx(
        [*curve["normalized"][:2]]
    )
    # Gemma-2's heads share a norm, which an ablation passes through and a missing edge does not.
    comparable = frame["node"].str.startswith("m").to_numpy() | (family != "gemma2")
    needed = (curve["metric"][0] - curve["metric"][2:]).to_numpy()
    assert frame["needed"][comparable].to_numpy() == pytest.approx(needed[comparable], abs=1e-6)

    heads = frame[frame["node"].str.startswith("a")]
    assert heads["on_answer"].max() > 0 and heads["on_distractor"].max() > 0
    for head in heads.itertuples():
        theirs = own_attention(run, head.node, head.span)
        assert head.attends_to == theirs[list(task.spans)].idxmax()
        expected = theirs[[head.attends_to, *ATTENTION[1:]]].tolist()
        assert heads.loc[head.Index, ATTENTION].tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("positional", [False, True])
def test_the_order_and_the_feeds_follow_the_peap_scores_of_the_circuits_edges(model, task, positional):
    circuit = tiny.random_circuit(model, task, positional, 0.5)
    frame = cb.explain(model, task, circuit, nodes=7).to_frame()
    edges = cb.attribute(model, task, "peap").to_frame().query("sender != 'input'")
    edges = edges[edges["edge"].str.contains("->")]
    edges = edges[(edges["edge"] if positional else edges["edge"].str.split("@").str[0]).isin(circuit.edges)]
    edges = edges.assign(
        node=edges["sender"] + "@" + edges["source_span"] if positional else edges["sender"],
        port=edges["edge"].str.extract("->(.*)@")[0],
        size=edges["score"].abs(),
    )
    strongest = edges.groupby("node")["size"].sum().nlargest(7).index.tolist()
    assert (names(frame) if positional else frame["node"].tolist()) == strongest
    for node, row in zip(strongest, frame.itertuples(), strict=True):
        leaving = edges[edges["node"] == node]
        assert row.span == leaving.groupby("source_span")["size"].sum().idxmax()
        assert row.feeds == ", ".join(leaving.groupby("port")["score"].sum().abs().nlargest(3).index)


def test_a_key_feeds_its_head_at_a_later_span_and_never_at_an_earlier_one(model, task):
    scores, edges = cb.attribute(model, task, "peap"), ["m0->a1.h0<k>@c", "a1.h0->m1@a"]
    for more, fed in [([], False), (["a1.h0->logits@end"], True)]:
        circuit = cb.Circuit.from_edges(model, task, edges + more)
        target = routes(circuit, scores).set_index("source").at["m0@c", "target"]
        assert (target in circuit.nodes) == fed
        assert target != "a1.h0@a"


def test_a_group_is_ablated_as_a_whole(model, task, whole):
    explanation = explained.plain()
    together = cb.ablate(model, task, explanation.groups.values())["score"]
    assert max(map(len, explanation.groups.values())) > 1
    for group, effect in zip(explanation.measured.groups, together, strict=True):
        verb = "lowers" if effect > 0 else "raises"
        assert f"{verb} the logit difference by {abs(effect):.2f}" in group.paragraph


def test_the_batch_size_changes_nothing(model, task, whole):
    again = cb.explain(model, task, whole, nodes=14, batch_size=4)
    assert str(again) == str(explained.plain())
    pd.testing.assert_frame_equal(again.to_frame(), explained.plain().to_frame(), atol=1e-7)


def test_the_example_reads_as_the_prompt_where_a_span_alone_decodes_without_its_space():
    prompt = re.search("“(.*?)”", explained.plain().summary)[1]
    assert prompt in tiny.prompts()["clean"].tolist()


def test_a_character_of_several_tokens_stays_whole_in_the_example(gpt2_words):
    prompts = pd.DataFrame([{"clean": "To 東 or", "answer": " no"}])
    task = cb.load_task(prompts, gpt2_words, reference="zero")
    assert any("\ufffd" in token for token in task.tokens())
    explanation = cb.explain(gpt2_words, task, cb.Circuit.from_nodes(gpt2_words, task, ["m0"]))
    assert "“To 東 or”" in explanation.summary


def chatting():
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = "t0 {{ messages[0].content }} t1 t2 "
    return cb.load_model(tiny.transformer("llama"), tokenizer=tokenizer)


def in_bfloat16():
    module = tiny.transformer.__wrapped__("gpt2").bfloat16()
    return cb.load_model(module, tokenizer=tiny.tokenizer())


ROWS = tiny.prompts(3)
NO_RIVAL = ROWS.drop(columns="distractor")
TASKS = {
    "no distractors": (None, NO_RIVAL, {}),
    "sets": (
        None,
        ROWS.assign(answer=[[f" w{i}" for i in range(5)]] * 3, distractor=[[" t1", " t2"]] * 3),
        {},
    ),
    "one prompt": (None, ROWS[:1], {}),
    "no spans": (None, tiny.prompts(3, spans=False), {}),
    "no twins": (None, ROWS.drop(columns="corrupted"), {"reference": "mean"}),
    "pieces": (None, NO_RIVAL.assign(answer=[" w1", " w2 w3", " w4 w5 w6"]), {"every_piece": True}),
    "a span that is always empty": (None, NO_RIVAL.assign(answer=" w1 w2"), {"every_piece": True}),
    "chat": (chatting, ROWS.assign(answer="w1", distractor="w2"), {"chat": True}),
    "bfloat16": (in_bfloat16, ROWS, {}),
}


@pytest.mark.parametrize("name", TASKS)
def test_every_node_of_an_unusual_task_is_explained_soundly(model, name, tmp_path):
    make, prompts, options = TASKS[name]
    model = make() if make else model
    task = cb.load_task(prompts, model, **options)
    circuit = cb.Circuit.from_nodes(model, task, [f"m0@{task.spans[0]}", "a0.h1", "a1.h2", "m1"])
    explanation = cb.explain(model, task, circuit)
    explained.check_sound(explanation, tmp_path)
    used = task.to_frame().filter(like="span:").any()
    assert set(explanation.to_frame()["span"]) == {span for span in task.spans if used[f"span:{span}"]}
    assert explanation.normalized == pytest.approx(cb.evaluate(model, task, circuit).normalized)
    assert ("distractor" in str(explanation)) <= bool(task.pairs[0].distractors)


def test_a_group_that_acts_where_the_example_has_no_word_goes_by_its_span(model, tmp_path):
    rows = [("w1 w3", "t1 t3", "w1", "", "w3"), ("w2 w4", "t2 t4", "", "w2", "w4")]
    prompts = pd.DataFrame(rows, columns=["clean", "corrupted", "span:a", "span:b", "span:end"])
    task = cb.load_task(prompts.assign(answer=" w5", distractor=" w6"), model)
    circuit = cb.Circuit.from_nodes(model, task, ["a0.h0@a", "a0.h0@b", "a1.h1@end"])
    explanation = cb.explain(model, task, circuit)
    explained.check_sound(explanation, tmp_path)
    assert "(a0.h0) acts at the span b." in str(explanation)


def test_a_metric_of_ones_own_is_what_gets_measured(model, task, whole):
    def doubled(logits, batch):
        return 2 * (logits[batch.answers] - logits[batch.distractors])

    explanation, columns = (
        cb.explain(model, task, whole, nodes=3, metric=doubled),
        ["effect", "needed", "direct"],
    )
    pd.testing.assert_frame_equal(
        explanation.to_frame()[columns], 2 * explained.plain().to_frame()[columns][:3]
    )
    assert "logit difference" not in str(explanation)


@pytest.mark.parametrize("node", ["a1.h0", "m1@end", "a0.h0@a"])
def test_a_circuit_of_one_node(model, task, node, tmp_path):
    explanation = cb.explain(model, task, cb.Circuit.from_nodes(model, task, [node]))
    explained.check_sound(explanation, tmp_path)
    assert list(explanation.groups.values()) == [[node]]
    assert not re.search(
        r"\b([Tt]hey|them|their|heads|MLPs\b(?! at))", explanation.measured.groups[0].paragraph
    )


def test_an_imported_circuit_is_explained_as_the_original(model, task, tmp_path):
    circuit = cb.attribute(model, task, "eap").top(30)
    file = circuit.save(tmp_path / "theirs.json", format="eap-ig")
    file.write_text(file.read_text().replace('"circuitbook":', '"unread":'))
    imported = cb.load_circuit(file)
    assert imported.origin.model == "unknown"
    assert cb.explain(model, task, imported, nodes=3) == cb.explain(model, task, circuit, nodes=3)


def test_own_groups_keep_their_names_and_nodes_however_few_are_asked_for(model, task, whole, tmp_path):
    frame = explained.plain().to_frame()
    automatic, strongest = frame["group"][0], names(frame)[0]
    own = {automatic: ["a1.h3@a"], "mixed": ["a1.h1@end", "m1@a", "a0.h2@b"], "anywhere": "a0.h3"}
    explanation = cb.explain(model, task, whole, nodes=1, groups=own)
    explained.check_sound(explanation, tmp_path)
    groups = explanation.groups
    assert (groups[automatic], groups[f"{automatic} (2)"]) == (["a1.h3@a"], [strongest])
    assert sorted(groups["mixed"]) == sorted(own["mixed"])
    assert [node.partition("@")[0] for node in groups["anywhere"]] == ["a0.h3"]
    assert len(groups) == 4


def test_what_is_true_of_a_groups_strongest_node_is_not_said_of_the_others(model, task):
    nodes = ["a1.h0@end", "m1@a"]  # nothing reads the last MLP at an early span, so the head leads
    edges = ["a1.h0->logits@end", "m1->logits@a"]
    explanation = cb.explain(model, task, cb.Circuit.from_edges(model, task, edges), groups={"mixed": nodes})
    (group,) = explanation.measured.groups
    assert group.paragraph.startswith("2 nodes (a1.h0@end and m1@a) act mostly at")
    assert "The strongest of them puts" in group.paragraph
    assert not re.search("They (look|write|work)", group.paragraph)
    assert not re.search("nodes at| look at", group.caption)


def test_a_node_that_the_circuit_lacks_is_left_out_with_a_warning(model, task):
    circuit = cb.Circuit.from_nodes(model, task, ["a1.h0", "m0"])
    with pytest.warns(cb.InputWarning, match="does not use a0.h0, m1,"):
        explanation = cb.explain(
            model, task, circuit, groups={"some": ["a1.h0@end", "a0.h0"], "none": ["m1"]}
        )
    assert explanation.groups["some"] == ["a1.h0"]
    assert "none" not in explanation.groups


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"nodes": count}, "nodes must be a whole number") for count in (0, 2.5, True, None, ["m0"])),
        ({"groups": {"x": ["m0"], "y": ["m0@a"]}}, "m0@a is in both 'x' and 'y'"),
        ({"groups": {"x": ["a1.h9"]}}, "Did you mean 'a1.h3'"),
        ({"groups": {"x": ["m0@edn"]}}, "Did you mean 'end'"),
        ({"groups": {"x": [(1, 2)]}}, "name of a node"),
        ({"groups": {"x": []}}, "'x' has no nodes"),
        *(({"groups": groups}, "names and their nodes") for groups in (["m0"], {" ": ["m0"]}, {1: ["m0"]})),
        ({"metric": "kl"}, "cannot say which way"),
    ],
)
def test_a_slip_gets_its_remedy(model, task, whole, options, message):
    with pytest.raises(cb.InputError, match=message):
        cb.explain(model, task, whole, **options)


def test_a_circuit_with_no_node_that_ever_runs_is_refused(model):
    task = cb.load_task(NO_RIVAL.assign(answer=" w1"), model, every_piece=True)
    for edges in (["input->logits"], ["m0->m1@answer_so_far"]):
        with pytest.raises(cb.InputError, match="nothing to explain"):
            cb.explain(model, task, cb.Circuit.from_edges(model, task, edges))


def test_gpt2s_late_mlps_raise_the_later_years(gpt2):
    task = cb.load_task("greater_than", gpt2, n=6, keep="all")
    late = [f"m{layer}@{task.spans[-1]}" for layer in (8, 9, 10)]
    circuit = cb.Circuit.from_nodes(gpt2, task, [*late, f"a9.h1@{task.spans[-1]}"])
    explanation = cb.explain(gpt2, task, circuit)
    rows = explanation.to_frame().set_index("node").loc[["m9", "m10"]]
    assert rows["promotes"].str.contains("raises the answer above the distractor").all()
    (group,) = (each for each in explanation.measured.groups if each.name in set(rows["group"]))
    assert re.search(r"raises the answers \(.*\) above the distractors", group.paragraph)
