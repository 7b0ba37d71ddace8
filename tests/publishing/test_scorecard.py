"""From the measurements of a claim to its one row."""

from types import SimpleNamespace

import pytest
from bs4 import BeautifulSoup

from circuitbook import InputError
from circuitbook.book.pages import findings
from circuitbook.publishing import Claim, claims

INSIDE, OUTSIDE, ASTRIDE = (2, 3), (-3, -2), (0, 2)
RECORDED, CHANGED = {"setting": "recorded run: 99 prompts"}, {"changed": "On <our> graphs."}


def row(interval, **fields):
    known = {"statement": "It helps.", "measure": "the gain", "at_least": 1, "setting": "8 prompts"}
    return claims.to_row(Claim(ours=sum(interval) / 2, interval=interval, **known | fields))


def notebook(*rows, page="part/one"):
    output = {"metadata": {"circuitbook": {"claims": list(rows)}}}
    return SimpleNamespace(page=page, content={"cells": [{"metadata": {}, "outputs": [output]}]})


@pytest.mark.parametrize(
    ("rows", "verdict"),
    [
        ([row(INSIDE, case="a"), row(INSIDE, case="b")], "reproduced"),
        ([row(INSIDE, case="a"), row(OUTSIDE, case="b")], "mixed"),
        ([row(OUTSIDE, case="a"), row(ASTRIDE, case="b")], "differs"),
        ([row(INSIDE), row(OUTSIDE, **RECORDED)], "differs"),
        ([row(INSIDE, **CHANGED)], "reproduced"),
        ([row(INSIDE), row(OUTSIDE, **CHANGED, **RECORDED)], "reproduced"),
        ([row(ASTRIDE), row(OUTSIDE, **CHANGED)], "not testable at this scale"),
    ],
)
def test_a_claim_is_counted_once(rows, verdict):
    assert findings.tally([notebook(*rows)]) == {verdict: 1}
    assert findings.tally([notebook(each) for each in rows]) == {verdict: 1}


@pytest.mark.parametrize("kind", ["ours", "check"])
def test_only_a_papers_claim_is_reproduced_or_tallied(kind):
    rows = [row(INSIDE, kind=kind), row(OUTSIDE, kind=kind, statement="It hurts.")]
    assert [each.verdict for each in findings.findings([notebook(*rows)])] == ["holds", "does not hold"]
    assert not findings.tally([notebook(*rows)])
    assert [each["kind"] for each in rows] == [kind, kind]


def test_an_unknown_kind_is_refused():
    with pytest.raises(InputError, match="ours"):
        row(INSIDE, kind="our")


def test_a_claim_stored_before_there_were_kinds_is_the_papers():
    later = ("kind", "question", "case", "changed", "why", "unit")
    old = {name: value for name, value in row(INSIDE).items() if name not in later}
    [finding] = findings.findings([notebook(old)])
    assert (finding.kind, finding.verdict) == ("paper", "reproduced")
    assert "It helps." in findings.row(finding, str)


def shown(*notebooks):
    [card] = findings.findings(list(notebooks))
    return BeautifulSoup(findings.row(card, str), "html.parser")


def test_a_verdict_says_when_it_rests_on_our_changes():
    ours = notebook(row(OUTSIDE, **CHANGED))
    assert shown(ours).select_one(".cb-verdict").text == "differs, with our changes"
    more = notebook(row(OUTSIDE, changed="On <our> graphs. And 2.5 of them."))
    assert "Why they may differ: On <our> graphs. And 2.5 of them.How" in shown(ours, more).text
    both = shown(ours, notebook(row(INSIDE), page="part/two"))
    assert both.select_one(".cb-verdict").text == "reproduced"
    fold = both.details.details
    assert fold.summary.text.endswith("do not decide the verdict: differs") and "-2.5 [-3 to -2]" in fold.text
    assert both.a["href"] == "part/two#claim-it-helps"


def test_a_verdict_says_when_some_cases_could_not_tell():
    cases = notebook(row(INSIDE, case="a"), row(ASTRIDE, case="b"))
    assert shown(cases).select_one(".cb-verdict").text == "reproduced in 1 of 2 cases"


def test_a_card_reads_as_a_question_two_answers_and_a_reason():
    words = {"question": "Does it help?", "paper": "twice as small", "why": "Ours is small."}
    text = shown(notebook(row(INSIDE, unit="times smaller", **words))).text
    order = ["Does it help?", "It helps.", "twice as small", "2.5 times smaller [2 to 3]", "at least 1"]
    order += ["Ours is small."]
    assert sorted(order, key=text.index) == order


def test_a_number_is_never_rounded_onto_the_bound_that_it_misses():
    assert "Here: 1.01 [1.004 to 1.02]" in shown(notebook(row((1.004, 1.02)))).text
    assert "Here: 85% of seeds [80 to 90]" in shown(notebook(row((0.8, 0.9), unit="% of seeds"))).text
