import json
import math

import pandas as pd
import pytest

from circuitbook import InputError
from circuitbook.publishing import Claim, show_claims
from circuitbook.publishing.cards import gather
from circuitbook.publishing.claims import to_row


def claim(**changes):
    texts = {
        "statement": "A <b> holds.",
        "paper": "0.9",
        "paper_setting": "theirs",
        "measure": "x",
        "setting": "ours",
    }
    return Claim(**texts | {"at_least": 0.5, "ours": 0.7, "interval": (0.6, 0.8)} | changes)


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ({}, "reproduced"),
        ({"interval": (0.5, math.inf)}, "reproduced"),
        ({"interval": (0.1, 0.49)}, "differs"),
        ({"at_most": 0.55}, "differs"),
        ({"interval": (0.4, 0.8)}, "not testable at this scale"),
        ({"at_most": 0.75}, "not testable at this scale"),
        ({"interval": (math.nan, math.nan)}, "not testable at this scale"),
        ({"ours": None, "interval": None}, "not testable at this scale"),
    ],
)
def test_the_verdict_follows_from_the_interval_and_the_range(changes, verdict):
    assert claim(**changes).verdict == verdict


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"at_least": None}, "could not fail"),
        ({"interval": None}, "needs both"),
        ({"interval": (1, 0)}, "reversed"),
    ],
)
def test_a_claim_that_cannot_be_judged_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        claim(**changes)


def test_claims_are_shown_as_text_exported_and_kept_in_the_output(monkeypatch, tmp_path):
    shown = []
    monkeypatch.setattr("IPython.display.display", lambda data, raw, metadata: shown.append((data, metadata)))
    monkeypatch.setenv("CIRCUITBOOK_EXPORT", str(tmp_path))
    show_claims(claim(interval=(0.6, math.inf)), claim(at_least=0.9))
    [(data, metadata)] = shown
    assert "A &lt;b&gt; holds." in data["text/html"]
    assert "x: at least 0.9" in data["text/html"]
    kept = json.loads(json.dumps(metadata, allow_nan=False))["circuitbook"]["claims"]
    assert [(row["low"], row["high"], row["verdict"]) for row in kept] == [
        (0.6, None, "reproduced"),
        (0.6, 0.8, "differs"),
    ]
    assert pd.read_csv(tmp_path / "tables" / "claims.csv")["verdict"].tolist() == ["reproduced", "differs"]


@pytest.mark.parametrize(
    "recorded", [{"recorded": True}, {"setting": "recorded run: ours"}], ids=["now", "released"]
)
def test_a_recorded_measurement_replaces_a_live_one_and_is_labelled(recorded):
    rows = [to_row(claim(interval=(0.1, 0.2), ours=0.15)), to_row(claim(**recorded))]
    assert [row["setting"] for row in rows] == ["ours", "recorded run: ours"]
    assert [card.verdict for card in gather(rows)] == ["reproduced"]
