"""The explorable "Take IOI apart" shows what real ablations give."""

import contextlib
import itertools
import random
import re

import nbformat
import pandas as pd
import pytest
import torch
from explorable_pages import MARKUP, NOTEBOOKS, bars, number, open_stored

import circuitbook as cb
from browser import chromium, phone, tab  # noqa: F401
from circuitbook.views.explorables.knockouts import knockouts

NOTEBOOK = "foundations/how_gpt2_does_ioi"
SPANS = {
    "Previous token": "after",
    "Duplicate token": "subject",
    "Induction": "subject",
    "S-inhibition": "to",
    "Name movers": "to",
    "Negative name movers": "to",
    "Backup name movers": "to",
}
WRITERS = list(SPANS)[-3:]
ROUNDING = 0.051  # the page shows one decimal


@pytest.fixture(scope="module")
def prompts():
    """The notebook's prompts, from the lines that draw its names."""
    sources = [cell.source for cell in nbformat.read(NOTEBOOKS / f"{NOTEBOOK}.ipynb", 4).cells]
    [parameters] = [source for source in sources if source.startswith("model: str")]
    [names] = [source for source in sources if source.startswith("WOMEN")]
    known = {"random": random}
    exec(f"{parameters}\n{names.partition('def encode')[0]}", known)

    def row(cast):
        clean = "When {names} met, {bob} gave a pen to".format(**cast)
        cut = re.fullmatch(rf"(.*? {cast['bob']})( \w+)(.*)( {cast['bob']})(.*)( to)", clean).groups()
        spans = ("start", "after", "middle", "subject", "gift", "to")
        return {
            "clean": clean,
            "corrupted": "When {x} and {y} met, {z} gave a pen to".format(**cast),
            "answer": f" {cast['ann']}",
            "distractor": f" {cast['bob']}",
        } | {f"span:{span}": text for span, text in zip(spans, cut, strict=True)}

    return pd.DataFrame(map(row, known["casts"]))


def switch(page, title):
    return page.get_by_role("switch", name=title, exact=True)


def heads_of(page):
    lines = page.locator("details p").all_text_contents()
    return {line.split(": ")[0]: line.split(": ")[1].split(", ") for line in lines}


def lead(page):
    return number(re.search(r"wrong name's is (\S+\d)", page.get_by_role("status").inner_text())[1])


def push(page, title, when="now"):
    return number(page.locator(f'.push[aria-label="{title}"] .{when}').text_content().split()[-1])


@pytest.mark.filterwarnings("ignore:.*better than chance")  # the prompts are loaded with a random model
def test_taps_and_keys_cost_the_lead_what_ablate_says(phone, gpt2, gpt2_words, prompts, tmp_path):  # noqa: F811
    page = open_stored(phone, NOTEBOOK, tmp_path)
    heads, intact = heads_of(page), lead(page)
    settings = [WRITERS, ["Previous token", "Induction", "Negative name movers"], ["S-inhibition"]]
    nodes = [[f"{head}@{SPANS[title]}" for title in off for head in heads[title]] for off in settings]
    falls = cb.ablate(gpt2, cb.load_task(prompts, gpt2_words, exact=True), nodes)["score"]
    for (first, *others), fall in zip(settings, falls, strict=True):
        switch(page, first).press("Space")
        for title in others:
            switch(page, title).tap()
        assert page.get_by_role("switch", checked=False).count() == 1 + len(others)
        assert intact - lead(page) == pytest.approx(fall, abs=2 * ROUNDING)
        page.get_by_role("button", name="Switch all on").tap()
    assert lead(page) == intact
    assert not phone.errors


def without(gpt2, prompts, heads):
    """What goes into each head's output matrix and into the last norm, with these heads ablated by hooks."""
    body, gathered, final = gpt2.module.transformer, {}, []

    def swap(projection, inputs):
        z = inputs[0][:, -1].unflatten(-1, (gpt2.n_heads, -1))
        layer = projections.index(projection)
        for h in [h for where, h in heads if where == layer]:
            z[: len(prompts), h] = z[len(prompts) :, h]
        gathered[layer] = z[: len(prompts)]

    projections = [block.attn.c_proj for block in body.h]
    with contextlib.ExitStack() as hooks:
        for projection in projections:
            hooks.enter_context(projection.register_forward_pre_hook(swap))
        hooks.enter_context(body.ln_f.register_forward_pre_hook(lambda _, inputs: final.extend(inputs)))
        texts = [gpt2.tokenizer.bos_token + text for text in [*prompts["clean"], *prompts["corrupted"]]]
        body(ids(gpt2, texts), use_cache=False)
    return gathered, final[0][: len(prompts), -1]


def ids(gpt2, texts):
    return torch.tensor(gpt2.tokenizer(list(texts), add_special_tokens=False).input_ids)


@torch.no_grad()
def test_the_backups_step_in_as_they_do_in_pytorch(tab, gpt2, prompts, tmp_path):  # noqa: F811
    page = open_stored(tab, NOTEBOOK, tmp_path)
    heads = {
        title: [tuple(map(int, re.findall(r"\d+", head))) for head in names]
        for title, names in heads_of(page).items()
    }
    switch(page, "Name movers").click()

    gathered, final = without(gpt2, prompts, heads["Name movers"])
    body, unembedding = gpt2.module.transformer, gpt2.module.lm_head.weight
    answer, distractor = ids(gpt2, prompts["answer"]), ids(gpt2, prompts["distractor"])
    chances = (body.ln_f(final) @ unembedding.T).softmax(-1)
    means = [float(chances.gather(1, name).mean()) for name in (answer, distractor)]
    assert bars(page, "next") == pytest.approx({"Ann": means[0], "Bob": means[1]}, abs=0.0051)

    direction = (unembedding[answer] - unembedding[distractor])[:, 0] * body.ln_f.weight
    for title in WRITERS:
        written = sum(
            gathered[layer][:, h] @ body.h[layer].attn.c_proj.weight.chunk(gpt2.n_heads)[h]
            for layer, h in heads[title]
        )
        direct = ((written - written.mean(-1, keepdim=True)) * direction).sum(-1) / final.std(-1)
        assert push(page, title) == pytest.approx(float(direct.mean()), abs=ROUNDING)
    assert push(page, "Backup name movers") > push(page, "Backup name movers", "was") + 1
    assert "backups step in" in page.get_by_role("status").inner_text()


def test_markup_a_long_prompt_and_missing_numbers_do_no_harm(phone, tmp_path):  # noqa: F811
    roles = [title.lower().replace("s-", "S-").removesuffix("s") for title in SPANS]
    cases = pd.DataFrame(itertools.product([False, True], repeat=7), columns=[f"{r} off" for r in roles])
    cases[["answer", "distractor", "M", "right", *(f"{role} direct" for role in roles[-3:])]] = float("nan")
    tokens = [" Ann", MARKUP, *[" and"] * 500, MARKUP, " to"]
    heads = {role: [] for role in roles}
    page = phone.open(knockouts(tokens, [0, 1, 502], heads, cases, 1).save(tmp_path / "view.html"))
    switch(page, "Induction").tap()
    assert page.locator(".tokens .marked").all_text_contents() == ["Ann", MARKUP, MARKUP]
    assert page.locator("img").count() == 0
    assert not re.search("NaN|null|undefined", page.locator("main").inner_html())
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert not phone.errors
    with pytest.raises(cb.InputError, match="found 127"):
        knockouts(tokens, [0, 1, 502], heads, cases[1:], 1)
