"""Whole discoveries on tiny models, from Python and from the command line."""

import csv
import html
import inspect
import json
import os
import re
import shlex
import subprocess
import sys
import warnings
from dataclasses import fields, replace

import behaviours
import pandas as pd
import pytest

import circuitbook as cb
from browser import chromium, tab  # noqa: F401
from circuitbook import cli
from circuitbook.discovery import EXAMPLE, checks, command, job, page, plan, resampling, summary
from circuitbook.discovery.settings import Settings
from circuitbook.tasks.metrics import logit_diff
from claude import stand_in
from engine import tiny

pytestmark = pytest.mark.filterwarnings(
    "ignore:Only .* prompts choose the size|The aligned spans are a guess"
)
AWKWARD = """=1+<b>"it's"</b>"""
FILE = "my prompt's $file.csv"


@pytest.fixture(scope="module")
def model():
    return tiny.model("gpt2")


@pytest.fixture(scope="module")
def found(model):
    return cb.discover(behaviours.prompts(), model, target=0.7, metric="logit_diff")


@pytest.fixture
def run(model, tmp_path, monkeypatch, capsys):
    """The command in an empty folder, on the tiny model. It gives the status, the output and the errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plan, "load_model", lambda *_, **__: model)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            cli.main(["discover", *arguments])
        return stop.value.code, *capsys.readouterr()

    return run


def test_the_counterfactual_is_chosen_from_the_command_line_and_in_python(run, model):
    frame = behaviours.prompts()
    twins = frame.pop("corrupted")
    frame["same_counterfactual"] = [{"prompt": text} for text in frame["clean"]]
    frame["twin_counterfactual"] = [{"prompt": text} for text in twins]
    frame.to_parquet("rows.parquet")
    status, output, _ = run("rows.parquet", "--check", "--counterfactual", "twin")
    assert status == 0 and "The checks passed" in output
    status, _, errors = run("rows.parquet", "--check", "--counterfactual", "other")
    assert status == 2 and "Choose from: same, twin." in errors
    with pytest.raises(cb.InputError, match="Every corrupted prompt equals"):
        cb.discover(frame, model, counterfactual="same")


@pytest.fixture
def no_scoring(monkeypatch):
    monkeypatch.setattr(job, "attribute", lambda *_, **__: pytest.fail("it went on to score"))


def test_each_step_sees_only_its_own_prompts(model, found):
    sets = found.sets
    assert sorted(row for task in sets.values() for row in task.rows) == list(range(30))
    assert found.scores.to_frame().equals(cb.attribute(model, sets["score"], "peap-ig").to_frame())
    assert sets["judge"].spans == cb.align(model, sets["score"]).spans
    assert found.results["choosing_kl"] == pytest.approx(cb.evaluate(model, sets["choose"], found.circuit).kl)
    rivals = {
        "": found.circuit,
        "random_": found.circuit.random_like(0),
        "knockout_": found.circuit.complement(),
    }
    for prefix, circuit in rivals.items():
        report = cb.evaluate(model, sets["judge"], circuit)
        for measure in ("hard", "normalized", "kl"):
            assert found.results[prefix + measure] == pytest.approx(getattr(report, measure))


def test_the_judging_prompts_have_no_say_in_the_circuit(model, found):
    prompts, judged = behaviours.prompts(), list(found.sets["judge"].rows)
    prompts.loc[judged, "corrupted"] = prompts.loc[judged, "corrupted"].str.replace(r"t\d+", "t3", regex=True)
    with warnings.catch_warnings(action="ignore", category=cb.InputWarning):
        again = cb.discover(prompts, model, target=0.7, metric="logit_diff")
    assert again.circuit == found.circuit
    assert again.edges.equals(found.edges)
    assert again.results["kl"] != found.results["kl"]


def test_the_circuit_clears_the_target_and_the_held_out_value_leads(model, found):
    results = found.results
    assert found.reached
    assert found.circuit == found.scores.within(found.circuit.size)
    assert found.circuit.size >= found.curve.query("hard >= 0.7")["size"].min() > found.curve["size"].min()
    report = cb.evaluate(model, found.sets["judge"], found.circuit)
    assert (found.small_circuit, results["small_hard"]) == (None, None)
    assert "No small circuit restored even half" in str(found)
    assert results["held_out_reached"] == (report.hard >= 0.7)
    interval = "{:.2f} ({:.2f} to {:.2f})".format(report.hard, *report.interval("hard"))
    assert re.match(rf"On 9 held-out prompts, .*hard faithfulness of {re.escape(interval)}", str(found))


@pytest.mark.parametrize(
    ("value", "low", "high", "groups", "said"),
    [
        (0.97, 0.91, 0.99, 0, "clearly meets"),
        (0.7, 0.6, 0.89, 0, "clearly misses"),
        (0.93, 0.8, 0.99, 0, "meets the target of 0.9, but 30 prompts are too few to tell"),
        (0.87, None, None, 1, "misses the target of 0.9, but 30 prompts in 1 group are too few to tell"),
    ],
)
def test_the_verdict_follows_the_interval(value, low, high, groups, said):
    results = {"hard": value, "hard_low": low, "hard_high": high, "prompts_to_judge": 30}
    assert said in summary._against_target(results | {"groups_to_judge": groups}, "hard", 0.9)


@pytest.mark.parametrize(
    ("options", "ranked"),
    [
        ({}, "log_prob"),
        ({"measure": "normalized"}, "logit_diff"),
        ({"metric": "prob_diff"}, "prob_diff"),
        ({"metric": "prob_diff", "rank_by": "kl"}, "kl"),
    ],
)
def test_the_ranking_suits_the_measure_unless_one_is_named(model, monkeypatch, options, ranked):
    def attribute(*_, metric, **__):
        raise LookupError(metric)

    monkeypatch.setattr(job, "attribute", attribute)
    with pytest.raises(LookupError, match=ranked):
        cb.discover(behaviours.prompts(), model, **options)


def test_a_large_circuit_is_called_so_and_a_small_one_is_judged_beside_it(model, tmp_path, monkeypatch):
    # A random model has no small circuit worth the name, so the choice of one is tested with the search.
    monkeypatch.setattr(job, "small_stand_in", lambda scores, *_: scores.within(50))
    prompts = behaviours.prompts().assign(group=[*"abc"] * 10)
    found = cb.discover(prompts, model, method="peap", out=tmp_path)
    small, saved = found.small_circuit, cb.load_discovery(tmp_path)
    assert found.results["large"]
    assert small == found.scores.within(50)
    assert found.results["small_kl"] == pytest.approx(cb.evaluate(model, found.sets["judge"], small).kl)
    assert (saved.small_circuit, str(saved)) == (small, str(found))
    text = html.unescape((tmp_path / "report.html").read_text("utf-8"))
    for said in (
        "large part of the model",
        f"A small circuit, with {len(small)} edges",
        "in 1 group are too few",
    ):
        assert said in str(found)
        assert text.index(said) < text.index("<h2>")
    assert not re.search(r"\b(nan|inf)\b", re.sub(r'src="[^"]*"|<iframe.*?</iframe>', "", text, flags=re.S))


def test_the_command_passes_on_how_to_read_the_file_and_the_report_lists_each_guess(run, tmp_path):
    prompts = behaviours.prompts(14, spans=True).assign(notes="Łódź")
    prompts.to_csv(FILE, index=False, encoding="cp1250")
    status, _, errors = run(FILE, "--out", "out", "--size", "20", "--encoding", "cp1250", "--exact")
    report = html.unescape((tmp_path / "out" / "report.html").read_text("utf-8"))
    assert status == 0
    assert errors.count("notes") == report.count("'notes'") == 1
    assert "--encoding cp1250 --exact" in report


def test_stability_counts_the_circuits_that_hold_an_edge(model, found):
    size, edges = found.circuit.size, found.edges.set_index("edge")
    resampled = [found.scores.resampled(seed).within(size).edges for seed in range(resampling.RESAMPLES)]
    methods = [
        cb.attribute(model, found.sets["score"], "peap", metric=metric).within(size).edges
        for metric in ("logit_diff", "log_prob")
    ]
    assert list(edges.index) == found.circuit.edges
    assert edges["stability"].nunique() > 2
    for edge, row in edges.iterrows():
        held = [edge in view for view in resampled + methods]
        assert row["stability"] == pytest.approx(sum(held) / 12)
        assert row["resamples"] == pytest.approx(sum(held[:10]) / 10)
        assert [row["peap on logit_diff"], row["peap on log_prob"]] == held[10:]
        assert (row["tier"] == "core") == all(held)


def test_results_stay_with_their_prompts(model, found):
    judged = found.per_prompt.query("set == 'judge'")
    assert judged["clean"].tolist() == behaviours.prompts().loc[judged["row"], "clean"].tolist()
    assert judged["full_top_token"].tolist() == judged["answer"].tolist()
    assert found.per_prompt["kl"].notna().sum() == len(judged)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "eap", "reference": "mean", "measure": "normalized", "target": 0.5},
        {"method": "fingerprint", "size": 400},
        {"metric": "kl", "reference": "zero", "size": 100},
        {"refine": True, "refine_steps": 2, "size": 30, "method": "peap"},
    ],
)
def test_the_options_reach_the_circuit(model, options):
    found = cb.discover(behaviours.prompts(20, spans=True), model, **options)
    origin = found.circuit.origin
    assert origin.method == options.get("method", "peap-ig")
    assert origin.reference == options.get("reference", "corrupted")
    assert found.results["metric"] == options.get("metric", "logit_diff")
    assert found.results["refined"] == ("refine" in options)
    assert found.sets["judge"].spans == tiny.SPANS
    if "size" in options:
        assert found.reached is None
        assert 0 < found.circuit.size <= options["size"]
    else:
        assert found.results["choosing_normalized"] >= min(
            0.5, found.curve.query("edges > 0")["normalized"].max()
        )


def test_claude_cuts_the_prompts_and_its_failures_leave_their_sets(model, tmp_path, monkeypatch):
    prompts, server = behaviours.prompts(), stand_in.Server()
    for name in [
        name for name in os.environ if name.startswith("ANTHROPIC_") or name.lower().endswith("_proxy")
    ]:
        monkeypatch.delenv(name)
    address = f"http://127.0.0.1:{server.server_port}"
    for name, value in {"ANTHROPIC_BASE_URL": address, "ANTHROPIC_API_KEY": "none", "NO_PROXY": "*"}.items():
        monkeypatch.setenv(name, value)
    for name in ("HOME", "USERPROFILE"):  # the cache of replies
        monkeypatch.setenv(name, str(tmp_path))
    designed_on = set()

    def script(call):
        if call.step != "apply":
            designed_on.update(call.prompts)
        elif prompts["clean"][4] in call.prompts:
            return stand_in.cut([9])
        return None

    server.script = script
    try:
        with pytest.warns(cb.InputWarning):
            found = cb.discover(prompts, model, spans="claude", method="peap", size=50)
    finally:
        server.shutdown()
        server.server_close()
    assert found.circuit.spans == tuple(stand_in.SCHEMA)
    assert designed_on & set(found.sets["score"].to_frame()["clean"])
    assert not designed_on & {
        text for name in ("choose", "judge") for text in found.sets[name].to_frame()["clean"]
    }
    assert (found.results["prompts"], found.results["prompts_dropped"]) == (30, 1)
    assert sorted(row for task in found.sets.values() for row in task.rows) == [*range(4), *range(5, 30)]


def swapped(prompts, rows):
    prompts.loc[rows, ["answer", "distractor"]] = prompts.loc[rows, ["distractor", "answer"]].to_numpy()
    return prompts


@pytest.mark.usefixtures("no_scoring")
@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda rows: rows.assign(corrupted=rows["clean"]), {}, "Every corrupted prompt equals"),
        (lambda rows: swapped(rows, slice(15, None)), {}, "15 of 30 prompts, which is no better than chance"),
        (lambda rows: rows.head(5), {}, "needs at least 12"),
        (lambda rows: rows, {"spans": "file"}, "no span: columns"),
        (lambda rows: rows, {"spans": "tokens"}, "prompts of one length"),
        (lambda rows: rows, {"target": 90}, "at most 1"),
        (lambda rows: rows, {"target": 0.8, "size": 10}, "Give one"),
        (lambda rows: rows, {"size": float("nan")}, "1 or more"),
        (lambda rows: rows, {"method": "peapig"}, "Did you mean 'peap-ig'"),
        (lambda rows: rows, {"refine_steps": 5}, "Refinement is off"),
        (lambda rows: rows, {"max_calls": 5}, "Claude is not asked"),
        (lambda rows: rows, {"metric": lambda logits, batch: -logit_diff(logits, batch)}, "does not lower"),
    ],
)
def test_it_stops_before_scoring(model, change, options, message):
    with pytest.raises(cb.InputError, match=message):
        cb.discover(change(behaviours.prompts()), model, **options)


def test_a_target_that_no_edges_meet_moves_to_normalized_faithfulness(model, monkeypatch):
    def unmoved(*arguments, **options):
        report = cb.evaluate(*arguments, **options)
        return replace(report, per_prompt=report.per_prompt.assign(agrees=True))

    monkeypatch.setattr(checks, "evaluate", unmoved)
    with pytest.raises(cb.InputError, match="Use measure='normalized'"):
        cb.discover(behaviours.prompts(), model, measure="hard")
    with pytest.warns(cb.InputWarning, match="applies to normalized"):
        found = cb.discover(behaviours.prompts(), model, method="peap", target=0.5)
    assert found.results["measure"] == "normalized"
    assert any("applies to normalized" in note for note in found.notes)


@pytest.mark.filterwarnings("ignore:.*divides by noise")
def test_answers_that_are_seldom_the_top_token_get_a_warning(model):
    prompts, tokenizer = behaviours.prompts(), tiny.tokenizer()
    ids = tokenizer([f"<s> {text}" for text in prompts["clean"]])["input_ids"]
    ranked = tiny.last_logits(tiny.transformer("gpt2"), ids)[:, 2:].argsort(descending=True) + 2
    for column, rank in [("answer", 1), ("distractor", -1)]:
        prompts[column] = [f" {tiny.VOCABULARY[token]}" for token in ranked[:, rank]]
    with pytest.warns(cb.InputWarning, match="seldom the answer"):
        cb.discover(prompts, model, method="eap", max_size=10)


def test_the_command_misses_a_target_says_so_and_repeats_itself(run, tmp_path, tab):  # noqa: F811
    prompts = behaviours.prompts(spans=True).rename(columns={"span:a": f"span:{AWKWARD}"})
    prompts["group"] = [f"{AWKWARD}{row // 2}" for row in range(30)]
    unequal = prompts.head(1).assign(corrupted="t1")
    pd.concat([prompts, unequal]).to_csv(FILE, index=False, sep=";", encoding="utf-16")

    status, printed, _ = run(FILE, "--out", "an out", "--max-size", "20", "--drop-unequal", "--seed", "3")
    out = tmp_path / "an out"
    results = json.loads((out / "results.json").read_text())
    assert status == 0
    assert (results["format_version"], results["prompts"], results["reached"]) == (1, 31, False)
    assert not any(isinstance(value, dict | list) for value in results.values())
    circuit = cb.load_circuit(out / "circuit.json")
    assert 0 < results["size"] == circuit.size <= 20
    assert circuit == cb.load_scores(out / "scores.safetensors").within(circuit.size)
    with (out / "per_prompt.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert rows[0]["group"] == f"'{AWKWARD}0"
    failed = [row["clean"] for row in rows if row["agrees"] == "False"]
    assert results["hard"] == pytest.approx(1 - len(failed) / results["prompts_to_judge"])

    shown = tab.open(out / "report.html")
    text, repeat = shown.inner_text("main"), shlex.split(shown.inner_text("#command"))
    assert "No circuit reached a hard faithfulness of 0.9" in text
    assert "No circuit reached a hard faithfulness of 0.9" in printed
    assert failed
    assert all(each in text for each in [AWKWARD, "1 of 31 rows were dropped", *failed])
    assert "['<s>', 't1']" in shown.text_content("details")
    assert all(frame.locator("svg").first.is_visible() for frame in shown.frames[1:])
    assert len(shown.frames) == 3
    shown.set_viewport_size({"width": 380, "height": 800})
    assert shown.evaluate("document.documentElement.scrollWidth") <= 380
    assert (tab.errors, tab.requests, shown.locator("b").count()) == ([], [], 0)

    assert repeat[:2] == ["circuitbook", "discover"]
    status, printed, _ = run(*repeat[2:])
    assert status == 0
    assert f"Moved the earlier results, and any file in the way, to an out{os.sep}previous" in printed
    for name in ("results.json", "circuit.json", "edges.csv"):
        assert (out / name).read_bytes() == (out / "previous" / "1" / name).read_bytes()


def test_a_circuit_without_edges_is_reported_as_none(model, tmp_path):
    found = cb.discover(behaviours.prompts(), model, method="eap", size=1, out=tmp_path)
    report = (tmp_path / "report.html").read_text("utf-8")
    assert str(found).startswith("No circuit")
    assert json.loads((tmp_path / "results.json").read_text())["edges"] == 0
    assert not re.search(r"\bnan\b", re.sub(r'src="[^"]*"|srcdoc=\'[^\']*\'', "", report))
    assert shlex.split(html.unescape(re.search('id="command">(.*)</pre>', report)[1]))[2] == page.STAND_IN


def test_an_interrupted_save_leaves_no_result(found, tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(cb.Discovery, "figures", interrupt)
    with pytest.raises(KeyboardInterrupt):
        found.save(tmp_path)
    assert not any(tmp_path.iterdir())


@pytest.mark.usefixtures("no_scoring")
def test_check_shows_tokens_and_an_estimate_and_writes_nothing(run, tmp_path):
    prompts = behaviours.prompts()
    prompts.to_csv(FILE, index=False)
    status, printed, errors = run(FILE, "--check", "--spans", "claude")
    assert status == 0
    assert all(repr(word) in printed for word in prompts["clean"][0].split())
    assert re.search(r"roughly \d+ \w+ and \d+\.\d GB", printed)
    assert "calls to Claude" in printed
    assert errors.count("Warning: Only 9 prompts choose") == errors.count("spans are a guess") == 1
    assert [path.name for path in tmp_path.iterdir()] == [FILE]


@pytest.mark.usefixtures("no_scoring")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["edges.csv"], "--out DIR"),
        (["missing.csv", "--check"], "missing.csv"),
        (["edges.csv", "--out", "."], "would take the place of edges.csv"),
        (["edges.csv", "--out", "edges.csv/results"], "is a file"),
        (["edges.csv", "--out", "new", "--spans", "file"], "use --spans aligner."),
        (["edges.csv", "--check", "--method", "peap", "--metric", "kl"], "--method peap-ig"),
    ],
)
def test_the_command_refuses_with_a_remedy_and_touches_nothing(run, tmp_path, arguments, message):
    behaviours.prompts().to_csv("edges.csv", index=False)
    status, _, errors = run(*arguments)
    assert status == 2
    assert message in errors
    assert [path.name for path in tmp_path.iterdir()] == ["edges.csv"]


def test_the_command_and_the_call_have_the_same_options_and_defaults():
    call, typed = (inspect.signature(each).parameters for each in (cb.discover, command.discover))
    names = [field.name for field in fields(Settings)]
    assert {*names, "prompts", "out"} == set(call)
    assert {name: call[name].default for name in names} == {name: typed[name].default for name in names}


def test_the_command_line_starts_without_the_heavy_libraries():
    code = "import sys, circuitbook.cli; sys.exit(bool({'torch', 'pandas', 'numpy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_the_example_is_found_by_name_and_has_groups_to_deal(monkeypatch, model):
    def read_task(source, *_, **__):
        raise cb.InputError(f"asked for {source}")

    monkeypatch.setattr(plan, "read_task", read_task)
    with pytest.raises(cb.InputError, match=re.escape(str(EXAMPLE))):
        cb.discover("example", model)
    prompts = pd.read_csv(EXAMPLE)
    assert prompts["clean"].is_unique
    assert prompts["group"].nunique() >= 10
