"""Patch it yourself: what the stored page shows, against patches made with plain PyTorch hooks."""

import math
import re

import pytest
import torch
from explorable_pages import MARKUP, number, open_stored
from transformers import AutoModelForCausalLM, AutoTokenizer

from browser import chromium, phone, tab  # noqa: F401
from circuitbook.views.explorables.patch_map import MOST_COLUMNS, Run, patch_it_yourself

# ruff: noqa: F811

NOTEBOOK = "foundations/attention_and_patching"
CLEAN = "When Ann and Bob met, Bob gave a pen to"
TWIN = "When Peter and Julia met, David gave a pen to"


class PlainGPT2:
    """Each result is M, and the top words with their probabilities."""

    def __init__(self):
        self.model = AutoModelForCausalLM.from_pretrained("openai-community/gpt2").eval()
        self.tokenizer = AutoTokenizer.from_pretrained("openai-community/gpt2")
        self.clean, self.twin = self.run(CLEAN), self.run(TWIN)

    @torch.no_grad()
    def run(self, *prompts):
        ids = self.tokenizer([self.tokenizer.bos_token + prompt for prompt in prompts], return_tensors="pt")
        logits = self.model(**ids, logits_to_keep=1).logits[0, -1]
        ann, bob = logits[self.tokenizer.encode(" Ann Bob")].tolist()
        top = zip(*logits.softmax(-1).topk(4), strict=True)
        return ann - bob, {self.tokenizer.decode(index).strip(): p.item() for p, index in top}

    def patch(self, module, place):
        def copy_from_twin(_, inputs):
            inputs[0][0][place] = inputs[0][1][place]

        with module.register_forward_pre_hook(copy_from_twin):
            return self.run(CLEAN, TWIN)

    def stream(self, layer, word):
        return self.patch(self.model.transformer.h[layer], word + 1)  # after the start token

    def head(self, layer, head):
        place = slice(None), slice(64 * head, 64 * (head + 1))
        return self.patch(self.model.transformer.h[layer].attn.c_proj, place)


@pytest.fixture(scope="module")
def plain():
    return PlainGPT2()


def box(page, layer, column):
    return page.locator(f".map:not(.away) [role=row]:has([role=rowheader]:text-is('{layer}')) div").nth(
        column
    )


def middle(element):
    area = element.bounding_box()
    return {"x": area["x"] + area["width"] / 2, "y": area["y"] + area["height"] / 2}


def marked(page):
    return page.locator(".prompt .patched").all_inner_texts()


def charts(page):
    """Every bar chart as {label: number}, under its heading. One call, since each one is slow."""
    found = {}
    for chart in page.locator(".bars").all_inner_texts():
        heading, rows = chart.strip().split("\n", 1)
        found[heading] = {label: number(text) for label, text in re.findall(r"(\S+)\s+(\S+)", rows)}
    return found


def assert_shows(page, plain, patched, place):
    """Returns the effect as a share of the gap, and the sentence."""
    (m, words), (m_clean, clean_words), (m_twin, _) = patched, plain.clean, plain.twin
    shown = charts(page)
    for heading, expected in [("Next word: clean", clean_words), ("Next word: patched", words)]:
        assert shown[heading] == pytest.approx(expected, abs=0.0051)
        assert list(shown[heading]) == list(expected)
    metrics = {"clean": m_clean, "patched": m, "twin": m_twin}
    assert shown["M = logit(Ann) − logit(Bob)"] == pytest.approx(metrics, abs=0.051)
    said, top = page.locator(".outcome").inner_text(), next(iter(words))
    assert place in said
    assert said.endswith(f"{'is still' if top == 'Ann' else 'becomes'} “{top}”.")
    assert number(re.search(r"effect of (\S+)\. ", said)[1]) == pytest.approx(m_clean - m, abs=0.051)
    return (m_clean - m) / (m_clean - m_twin), said


def test_pointer_and_keys_pick_the_patch_that_plain_hooks_make(tab, plain, tmp_path):
    page = open_stored(tab, NOTEBOOK, tmp_path)
    share, said = assert_shows(page, plain, plain.stream(0, 1), "“Ann” entering layer 0")
    assert share > 1 and "beyond even the twin's" in said
    assert marked(page) == ["Ann", "Peter"]
    assert " ".join(page.locator(".prompt .marked").all_inner_texts()) == "Ann Bob Bob Peter Julia David"

    page.mouse.move(**middle(box(page, 2, 8)))
    page.mouse.down()
    page.mouse.move(**middle(box(page, 7, 6)))
    page.mouse.up()
    page.mouse.move(**middle(box(page, 3, 3)))  # with the button up, this picks nothing
    share, said = assert_shows(page, plain, plain.stream(7, 6), "“Bob” entering layer 7")
    assert number(re.search(r"closes (\S+) of", said)[1]) == pytest.approx(share, abs=0.006)
    assert marked(page) == ["Bob", "David"]

    for key in ["End", "ArrowRight", *["ArrowUp"] * 5, "ArrowDown"]:  # it stops at the edges
        page.keyboard.press(key)
    assert_shows(page, plain, plain.stream(10, 10), "“to” entering layer 10")

    for key in ["Shift+Tab", "ArrowRight", "Tab", "ArrowDown", "ArrowRight", "ArrowRight"]:
        page.keyboard.press(key)
    assert_shows(page, plain, plain.head(9, 9), "a9.h9")  # from a10.h7, which has the largest effect
    assert not tab.errors


def test_a_finger_taps_and_drags_and_the_map_stays_under_it(phone, plain, tmp_path):
    page = open_stored(phone, NOTEBOOK, tmp_path)
    start = middle(box(page, 0, 1))
    finger = page.context.new_cdp_session(page)
    for kind, layers in [("touchStart", [0]), ("touchMove", [5]), ("touchMove", [10])]:
        points = [middle(box(page, layer, 1)) for layer in layers]
        finger.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    # A finger that lifts while moving starts a fling, and Chromium spends the next tap on stopping it.
    page.wait_for_timeout(200)
    finger.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    assert_shows(page, plain, plain.stream(10, 1), "“Ann” entering layer 10")
    assert middle(box(page, 0, 1)) == start

    page.get_by_label("a head", exact=True).tap()
    box(page, 11, 10).tap()
    share, said = assert_shows(page, plain, plain.head(11, 10), "a11.h10")
    assert number(re.search(r"rises, which widens .* by (\S+)\.", said)[1]) == pytest.approx(
        -share, abs=0.006
    )
    assert len(marked(page)) == 2 * 11
    assert not phone.errors


def made_up(tab, folder, tokens, stream, heads):
    clean = Run(1.0, [("yes", 0.9)])
    view = patch_it_yourself(
        tokens, tokens, metric=MARKUP, clean=clean, twin=clean, stream=stream, heads=heads
    )
    return tab.open(view.save(folder / "view.html"))


def test_a_long_prompt_keeps_its_strongest_tokens_and_they_stay_text(phone, tmp_path):
    tokens = [MARKUP, *(f" w{index}" for index in range(1, 60))]
    runs = [Run(-5.0, [(MARKUP, 0.5)]), *(Run(1 - index / 100, [("yes", 0.9)]) for index in range(1, 60))]
    page = made_up(phone, tmp_path, tokens, [runs], [[Run(math.nan, [("no", math.nan)])]])
    kept = [MARKUP, *(token.strip() for token in tokens[1 - MOST_COLUMNS :])]
    assert page.get_by_role("columnheader").all_text_contents()[1:] == kept
    assert page.get_by_text(f"Of 60 tokens, these {MOST_COLUMNS}").is_visible()
    assert page.locator(".outcome").inner_text() == (  # with no gap, it gives no share
        f"Patching the stream at “{MARKUP}” entering layer 0 has an effect of 6.0. M falls. "
        f"The top word becomes “{MARKUP}”."
    )
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 390

    page.get_by_label("a head", exact=True).tap()
    assert "gave no number" in page.locator(".outcome").inner_text()
    assert not phone.errors


def test_no_patches_give_a_sentence(tab, tmp_path):
    assert made_up(tab, tmp_path, [], [], []).get_by_text("There are no patches").is_visible()
    assert not tab.errors
