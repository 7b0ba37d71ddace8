"""The seed lab, against PyTorch on the same rounded weights and against the library's language."""

import base64
import json

import numpy as np
import pandas as pd
import pytest
import torch
from explorable_pages import MARKUP, number, open_stored

from browser import chromium, phone, tab  # noqa: F401
from circuitbook import InputError, aliasing
from circuitbook.views.explorables.seed_lab import seed_lab

# ruff: noqa: F811

SMALL = aliasing.Setting.of("small")
RULES = ("recency", "rarity", "shortcut")
FORWARD = """([step, seed, text]) => {
  const { logits, attention } = run(DATA.models[step][seed], language.read(text).doc);
  return JSON.stringify([logits, attention]);
}"""


class Lab:
    """An open lab, and what PyTorch makes of its data."""

    def __init__(self, page):
        self.page, self.data = page, json.loads(page.evaluate("JSON.stringify(DATA)"))
        self.names, self.cities = (self.data["language"][kind] for kind in ("names", "cities"))

    def stored_model(self, step, seed):
        model = aliasing.Transformer(SMALL.architecture, len(SMALL.language.vocabulary))
        flat = np.frombuffer(base64.b64decode(self.data["models"][step][seed]["weights"]), "<f2")
        names, sizes = zip(*self.data["sizes"], strict=True)
        parts, like = torch.tensor(flat).split(sizes), model.state_dict()
        model.load_state_dict(
            {name: part.view_as(like[name]) for name, part in zip(names, parts, strict=True)}
        )
        return model

    def text(self, document):
        pairs = zip(document.slots[0], document.values[0], strict=True)
        statements = "".join(f"{self.names[slot]} {self.cities[value]}. " for slot, value in pairs)
        return f"{statements}{self.names[document.query[0]]}?"

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def typed(self):
        return self.page.locator("textarea").input_value()

    def column(self, index):
        return self.page.locator(f".seeds td:nth-of-type({index})").all_inner_texts()

    def check_forward(self, model, step, seed, document):
        logits, attention = json.loads(self.page.evaluate(FORWARD, [step, seed, self.text(document)]))
        inputs = document.tokens().inputs
        assert np.abs(model(inputs)[0, -1].detach().numpy() - logits).max() < 1e-4
        assert np.abs(model.patterns(inputs)[0, :, :, -1].numpy() - attention).max() < 1e-4

    def check_shown(self, step, seed, document, original=None):
        """The whole display. `original` is the document before the edit, if this one is inverted."""
        models = [self.stored_model(step, each) for each in range(len(self.data["seeds"]))]
        inputs, words = document.tokens().inputs, [*self.cities, *self.names, "?"]
        shares = [model(inputs)[0, -1].softmax(0).detach() for model in models]
        assert self.typed() == self.text(document)
        assert self.column(1) == [words[each.argmax()] for each in shares]
        deltas = [aliasing.read(model, original or document).delta[0] for model in models]
        assert [number(cell) for cell in self.column(3)] == pytest.approx(deltas, abs=6e-4)

        rows = [row.split() for row in self.page.locator(".answers tr").all_inner_texts()]
        assert [row[0] for row in rows[:3]] == [words[token] for token in shares[seed].topk(3).indices]
        for word, *_, share in rows:
            assert number(share) == pytest.approx(shares[seed][words.index(word)].item(), abs=6e-4)
        marked = {rule: {row[0] for row in rows if rule in "".join(row)} for rule in RULES}
        near = {words[value] for value in document.values[0, -3:]} & {row[0] for row in rows}
        assert list(marked.values()) == [{words[document.latest[0]]}, {words[document.rarest[0]]}, near]

        strips = self.page.locator(".attention > div").all()
        for strip, pattern in zip(strips, models[seed].patterns(inputs)[0, :, 0, -1], strict=True):
            heights = strip.locator("rect[style]:not([y='108'])").evaluate_all(
                "bars => bars.map((bar) => bar.height.baseVal.value / 100)"
            )
            assert heights == pytest.approx(pattern.tolist(), abs=6e-4)
            assert f"on “{words[inputs[0, pattern.argmax()]]}”" in strip.inner_text()


@pytest.fixture(scope="module")
def documents():
    return SMALL.language.sample(SMALL.recipe.probe_documents, seed=0)


def random_lab(setting, seeds=1, steps=(0,)):
    """A lab of untrained models whose weights are large enough to matter, and its first model, rounded."""
    architecture = setting.but(read_std=0.25, write_std=0.25, output_std=0.3).architecture
    model = aliasing.Transformer(architecture, len(setting.language.vocabulary))
    state = {name: each.numpy().copy() for name, each in model.state_dict().items()}
    probes = pd.DataFrame({"accuracy": 0.0, "gate": False, "sign_fraction": np.nan}, list(steps))
    weights = dict.fromkeys(range(seeds), dict.fromkeys(steps, state))
    view = seed_lab(setting, weights, dict.fromkeys(weights, probes), steps, setting.language.sample(40))
    model.load_state_dict({name: each.half() for name, each in model.state_dict().items()})
    return view, model


def test_every_stored_model_gives_pytorchs_logits_and_attention(tab, tmp_path, documents):
    lab = Lab(open_stored(tab, "aliasing/seeds", tmp_path))
    assert (len(lab.data["steps"]), lab.data["seeds"]) == (5, [0, 1, 2])
    for index, (step, seed) in enumerate(np.ndindex(5, 3)):
        document = documents[index].inverted() if index % 2 else documents[index]
        lab.check_forward(lab.stored_model(step, seed), step, seed, document)
    # These are the weights that were trained, and not merely ones that both sides decode alike.
    readout, stated = aliasing.read(lab.stored_model(-1, 0), documents), lab.data["models"][-1][0]
    assert readout.accuracy == pytest.approx(stated["accuracy"], abs=0.01)
    if stated["signFraction"] is not None:
        assert readout.sign_fraction == pytest.approx(number(lab.column(4)[0]), abs=0.02)


def test_other_architectures_and_languages(tab, tmp_path):
    for setting in (
        SMALL.but(layers=1, heads=16, redundancy=2, max_distance=1),
        SMALL.but(layers=3, heads=2, redundancy=4, max_distance=3),  # one slot has fewer statements
        aliasing.Setting.of("medium"),
        aliasing.Setting.of("medium", layers=3, heads=4, redundancy=2, disagreeing=0.5),
    ):
        view, model = random_lab(setting)
        lab = Lab(tab.open(view.save(tmp_path / "lab.html")))
        trained_on = setting.language.sample(30, disagreeing=setting.language.disagreeing)
        lab.check_forward(model, 0, 0, trained_on[0])
        texts = [lab.text(trained_on[i]) for i in range(30)]
        notes = lab.page.evaluate("all => all.map((t) => language.novelty(language.read(t).doc))", texts)
        assert notes == [None] * 30
        shape = setting.architecture
        assert lab.page.locator(".attention svg").count() == shape.layers * shape.heads
    assert not tab.errors


def test_by_touch(phone, tmp_path, documents):
    lab = Lab(page := open_stored(phone, "aliasing/seeds", tmp_path))
    lab.check_shown(-1, 0, documents[0])
    assert "Recency says “Lima”, and rarity says “Lima”" in page.locator(".outcome").inner_text()
    assert not page.locator(".notes").text_content()

    page.get_by_role("button", name="Invert").tap()
    page.get_by_label("Seed 1").tap()
    lab.check_shown(-1, 1, documents[0].inverted(), documents[0])
    assert "unlike Ann's here" in page.locator(".notes").inner_text()
    towards = sum(number(cell) > 0 for cell in lab.column(3))
    assert (f"moved {towards} seed" in page.locator(".outcome").inner_text()) == (towards > 0)

    # The same edit backwards, a statement at a time.
    for _ in range(2):
        page.get_by_role("button", name="Ann Lima").first.tap()
        page.get_by_role("button", name="Make it Rome").tap()
    assert lab.typed() == lab.text(documents[0])

    page.get_by_role("button", name="Another document").tap()
    page.get_by_role("slider").fill("1")
    lab.check_shown(1, 1, documents[1])
    assert lab.column(4) == ["–"] * 3
    assert not phone.errors


def test_by_keyboard(tab, tmp_path, documents):
    lab = Lab(page := open_stored(tab, "aliasing/seeds", tmp_path))
    # The slider; past two buttons and "Type" to the grid, and to its query; then the menu of names.
    for key in ("Tab", "ArrowLeft", "Tab", "Tab", "Tab", "Tab", "End", "Tab"):
        page.keyboard.press(key)
    first = documents[0]
    page.keyboard.type(lab.names[first.slots[0, 0]])
    other = aliasing.Documents(SMALL.language, first.slots, first.values, first.slots[:, 0])
    assert other.query != first.query
    lab.check_shown(-2, 0, other)


def test_typing(tab, tmp_path):
    lab = Lab(page := open_stored(tab, "aliasing/seeds", tmp_path))
    lab.press("Type")

    def shown_for(text, where):
        page.locator("textarea").fill(text)
        assert lab.typed() == text
        return page.locator(where).inner_text()

    clean = shown_for("Ann Rome. Bob Oslo. Ann Rome. Ann Lima. Ann?", ".results")
    assert "a document has 24 statements, and this has 4" in clean
    for text in (
        " “ann  ROME.”\n‘Bob\u00a0oslo’, ann rome… Ann\u200b Lima。 ann ？. ",
        "Ann is in Rome and Bob is in Oslo; Ann: Rome, then Ann - Lima! Where's Ann??",
        "Ann Rome Bob Oslo Ann Rome Ann Lima ? Ann",
    ):
        shown_for("Eve Doha. Eve?", ".results")
        assert shown_for(text, ".results") == clean

    for text, why in {
        "Ann Rome. Ann?": "Ann has only one statement",
        "Ann Rome. Ann Lima. Ann?": "Ann has only two",
        "Ann Rome. Ann Lima. Ann Rome. Ann?": "Ann starts and ends in Rome",
    }.items():
        assert f"Δ is undefined. {why}" in shown_for(text, ".notes")
        assert lab.column(3) == ["–"] * 3

    for text, message in {
        " . ": "The document is empty. Type one",
        "Zoe Rome. Zoe?": "no name “Zoe”. Use one of these: Ann, Bob",
        "Ann Paris. Ann?": "no city “Paris”. Use one of these: Agra",
        "Ann Rome.": "no query. End it with one, such as “Ann?”",
        "Ann Rome. Ann": "“Ann” has no city. Add one, or make it the query",
        "Ann Rome Lima. Ann?": "After statement 1, “Lima” has no name before it",
        "Ann Rome?": "The question mark needs a name",
        "Ann Rome. Ann? Bob Oslo.": "must come last",
        "Ann?": "no statement. Put one first",
        "Ann Rome. Bob?": "No statement says where Bob is. Ask about Ann",
        "Ann Rome. " * 50 + "Ann?": "50 statements, and 48 fit. Remove 2",
        MARKUP: "no name “script”",
    }.items():
        assert message in shown_for(text, ".problem")
        assert page.locator(".results[inert]").count() == 1

    lab.press("Another document")
    assert not page.locator(".problem").text_content()
    assert not page.locator("[inert]").count()
    lab.press("Undo")
    assert lab.typed() == MARKUP
    lab.press("Another document")
    shown_for("Ann Ro", ".problem")
    assert page.get_by_role("button", name="Undo").is_disabled()
    assert not page.locator("img").count()
    assert not tab.errors


def test_it_keeps_what_fits_and_says_so():
    view, _ = random_lab(SMALL, seeds=9, steps=(1000, 150, 0, 500, 350))
    assert (view.data["seeds"], view.data["steps"]) == ([0, 1, 2, 3, 4, 5], [0, 150, 500, 1000])
    assert "6 of the 9 seeds, at 4 of the 5" in view.data["leftOut"]
    assert len(view._repr_html_()) < 1e6
    assert not random_lab(SMALL)[0].data["leftOut"]
    with pytest.raises(InputError, match="fewer layers"):
        random_lab(SMALL.but(layers=80))
    with pytest.raises(InputError, match="no trained model"):
        random_lab(SMALL, seeds=0)
