import base64
import io
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from explorable_pages import MARKUP
from PIL import Image, ImageColor

from browser import chromium, phone, tab  # noqa: F401
from circuitbook import InputError, views

# ruff: noqa: F811

TOKENS = ["<|endoftext|>", MARKUP, " Ann", "\n"]
HEADS = ["<i>first", "second"]
PATTERNS = np.array(
    [
        [[1, 0, 0, 0], [0.9, 0.1, 0, 0], [0.2, 0.7, 0.1, 0], [0.1, 0.05, 0.6, 0.25]],
        [[1, 0, 0, 0], [0.4, 0.6, 0, 0], [0.5, 0.2, 0.3, 0], [0.8, 0.15, 0.05, 0]],
    ]
)
BLUE, ORANGE, ZERO = (np.array(ImageColor.getrgb(each)) for each in (views.HELPS, views.HURTS, "#f4f6f8"))
BOXES = "all => all.map(it => it.getBoundingClientRect().toJSON())"


def opened(tab, folder, tokens=TOKENS, patterns=PATTERNS, **options):
    heads = HEADS if len(patterns) == 2 else None
    return tab.open(views.attention(tokens, patterns, heads=heads, **options).save(folder / "view.html"))


def reading(page):
    return page.get_by_role("status").text_content().replace("\xa0", " ")


def centre(page, query, key, count=4):
    box = page.locator(".matrix canvas").bounding_box()
    return box["x"] + (key + 0.5) * box["width"] / count, box["y"] + (query + 0.5) * box["height"] / count


def pixels(address):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2]))), dtype=int)


def painted(page):
    return pixels(page.locator(".matrix canvas").evaluate("canvas => canvas.toDataURL()"))


def shaded(weights, tone=BLUE):
    return pytest.approx(ZERO + np.asarray(weights)[..., None] * (tone - ZERO), abs=1)


def token_shades(page):
    colours = page.eval_on_selector_all(".prompt span", "all => all.map(it => it.style.backgroundColor)")
    return np.array([ImageColor.getrgb(colour) for colour in colours])


def export(page, folder):
    with page.expect_download() as download:
        page.get_by_role("button", name="Export SVG").click()
    download.value.save_as(folder / "exported.svg")
    return ElementTree.parse(folder / "exported.svg").getroot()


def parts(root, name):
    return root.findall(f".//*[@class='{name}']")


def assert_apart(boxes):
    for a, b in combinations(boxes, 2):
        assert max(a["x"] - b["right"], b["x"] - a["right"], a["y"] - b["bottom"], b["y"] - a["bottom"]) > -2


def test_the_pointer_reads_a_cell_and_a_click_keeps_it(tab, tmp_path):
    page = opened(tab, tmp_path)
    first = "<i>first: “⏎” (token 3) looks most at “Ann” (token 2) with weight 0.600"
    assert reading(page) == first
    assert page.locator(".prompt span").all_text_contents() == ["<|endoftext|>", MARKUP, "Ann", "⏎"]
    page.mouse.move(*centre(page, 2, 1))
    assert reading(page) == f"<i>first: “Ann” (token 2) looks at “{MARKUP}” (token 1) with weight 0.700"
    assert token_shades(page) == shaded(PATTERNS[0, 2])
    page.mouse.move(*centre(page, 2, 3))
    assert "does not look ahead at “⏎”" in reading(page)
    page.mouse.move(0, 0)
    assert reading(page) == first

    page.mouse.click(*centre(page, 2, 0))
    page.get_by_label("second").check()
    assert reading(page) == "second: “Ann” (token 2) looks at “<|endoftext|>” (token 0) with weight 0.500"
    seen = np.tri(4, dtype=bool)
    assert painted(page)[seen][:, :3] == shaded(PATTERNS[1][seen])
    assert not painted(page)[~seen].any()
    assert (tab.errors, tab.requests) == ([], [])


def test_the_keyboard_reaches_everything(tab, tmp_path):
    page = opened(tab, tmp_path)

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)
        return reading(page)

    assert press("Tab", "ArrowRight").startswith("second: “⏎” (token 3) looks most at “<|endoftext|>”")
    moved = press("Tab", "ArrowDown", "ArrowUp", "ArrowRight")
    assert moved == f"second: “Ann” (token 2) looks at “{MARKUP}” (token 1) with weight 0.200"
    assert page.locator(".matrix").evaluate("it => getComputedStyle(it).outlineWidth") == "3px"
    assert press("Tab", "ArrowLeft").endswith(
        f"(token 1) looks most at “{MARKUP}” (token 1) with weight 0.600"
    )
    assert press("Tab", "ArrowRight", "Shift+Tab", "ArrowLeft").endswith("(token 0) with weight 0.400")
    press("Tab", "Tab")
    assert page.locator(":focus").inner_text() == "Export SVG"


def test_a_phone_has_labels_and_reads_any_cell_of_a_long_prompt(phone, tmp_path):
    weights = torch.randn(2, 50, 50, generator=torch.Generator().manual_seed(0)).softmax(-1)
    page = opened(phone, tmp_path, [f"w{at}" for at in range(50)], weights)
    place = centre(page, 20, 31, 50)
    page.touchscreen.tap(*place)
    assert reading(page).endswith(
        f"“w20” (token 20) looks at “w31” (token 31) with weight {weights[0, 20, 31]:.3f}"
    )
    assert page.locator(".current").all_text_contents() == ["w20", "w31"]
    labels = page.eval_on_selector_all(".matrix text", BOXES)
    assert len(labels) > 20 and all(0 <= box["x"] < box["right"] <= 390 for box in labels)
    assert_apart(labels)

    page.locator(".prompt span").nth(7).tap()
    assert f"(token 7) looks most at “w{weights[0, 7].argmax()}”" in reading(page)
    page.get_by_label("looked at").tap()
    page.locator(".prompt span").nth(3).tap()
    assert reading(page).endswith(f"(token 7) looks at “w3” (token 3) with weight {weights[0, 7, 3]:.3f}")
    assert centre(page, 20, 31, 50) == place
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_heads_are_overlaid_or_chosen_and_the_export_follows(tab, tmp_path):
    page = opened(tab, tmp_path, kind="tokens")
    assert reading(page).startswith("second: “⏎” (token 3) looks most at “<|endoftext|>”")
    overlaid = token_shades(page)
    assert overlaid[:2] == shaded([0.8, 0.15], ORANGE) and overlaid[2:] == shaded([0.6, 0.25])
    saved = ElementTree.fromstring(views.attention(TOKENS, PATTERNS, kind="tokens").picture())
    assert np.array(
        [ImageColor.getrgb(box.get("fill")) for box, _ in parts(saved, "token")]
    ) == pytest.approx(overlaid, abs=1)

    page.get_by_label("second").check()
    page.locator(".prompt span").nth(2).click()
    page.locator(".prompt span").nth(1).hover()
    assert reading(page) == f"second: “Ann” (token 2) looks at “{MARKUP}” (token 1) with weight 0.200"
    root = export(page, tmp_path)
    boxes = [box for box, _ in parts(root, "token")]
    assert np.array([ImageColor.getrgb(box.get("fill")) for box in boxes]) == shaded(PATTERNS[1, 2], ORANGE)
    assert [box.get("stroke-width") == "2" for box in boxes] == [False, False, True, False]
    assert parts(root, "subject")[0].text == "second"
    assert (tab.errors, tab.requests) == ([], [])


def test_the_view_follows_the_theme(tab, tmp_path):
    page = opened(tab, tmp_path)
    page.emulate_media(color_scheme="dark")
    page.wait_for_selector("[data-theme=dark]")
    assert tuple(painted(page)[0, 0]) == ImageColor.getcolor("#56b4e9", "RGBA")
    assert token_shades(page)[1].max() < 70


def test_the_export_is_the_saved_picture_of_the_chosen_head(tab, tmp_path):
    signed = np.stack([PATTERNS[0], -2 * PATTERNS[1].T])
    page = opened(tab, tmp_path, patterns=signed, title="a & b")
    saved = ElementTree.fromstring(views.attention(TOKENS, signed, heads=HEADS, title="a & b").picture())
    root = export(page, tmp_path)
    assert [*root.itertext()] == [*saved.itertext()]
    assert {"a & b", "Ann", "−2", "2", *HEADS} <= {*root.itertext()}
    images = [[pixels(each.get("href")) for each in it.iterfind(".//{*}image")] for it in (root, saved)]
    assert [np.abs(ours - theirs).max() <= 1 for ours, theirs in zip(*images, strict=True)] == [True] * 3

    page.get_by_label("second").check()
    root = export(page, tmp_path)
    image = pixels(parts(root, "matrix")[0][0].get("href"))
    step = len(image) // 4
    assert image[::step, ::step, :3] == shaded(PATTERNS[1].T, ORANGE)
    assert parts(root, "subject")[0].text == "second"
    assert [head[1].get("stroke-width") == "2" for head in parts(root, "head")] == [False, True]


def test_one_weight_in_a_million_shows(phone, tmp_path):
    weights = np.zeros((1, 1000, 1000))
    weights[0, 999, 333] = 1
    page = opened(phone, tmp_path, [f"w{at}" for at in range(1000)], weights)
    assert "looks most at “w333”" in reading(page)
    image = painted(page)
    assert len(image) < 390
    assert np.argwhere((image[..., :3] == BLUE).all(-1)).tolist() == [
        [len(image) - 1, 333 * len(image) // 1000]
    ]


@pytest.mark.parametrize(("kind", "count"), [("matrix", 1), ("matrix", 200), ("tokens", 60)])
def test_no_text_of_a_picture_collides(kind, count, tab, tmp_path):
    tokens = [*(f"w{at}" for at in range(count - 1)), "W" * 200]
    weights = np.broadcast_to(np.eye(count), (13, count, count))
    view = views.attention(tokens, weights, title="A long title. " * 20, kind=kind)
    whole, *texts = tab.open(view.save(tmp_path / "view.svg")).eval_on_selector_all("svg, text", BOXES)
    assert all(0 <= box["x"] < box["right"] <= whole["right"] for box in texts)
    assert all(0 <= box["y"] < box["bottom"] <= whole["bottom"] for box in texts)
    assert_apart(texts)


def test_pdf_and_png_hold_the_matrix(tmp_path):
    view = views.attention(TOKENS, PATTERNS[0])
    assert b"/Image" in view.save(tmp_path / "view.pdf").read_bytes()
    with Image.open(view.save(tmp_path / "view.png")) as image:
        areas = {colour: area for area, colour in image.convert("RGB").getcolors(100_000)}
    assert areas[tuple(BLUE)] > 100 * 100  # the one cell of weight 1


def test_tensors_are_read_and_rounded():
    pattern = torch.tensor([[1 / 3, 2 / 3], [1, 0]], requires_grad=True)
    assert views.attention(["a", "b"], pattern).data["weights"] == [[[0.333, 0.667], [1, 0]]]
    halved = views.attention(["a", "b"], pattern.bfloat16()).data["weights"]
    np.testing.assert_allclose(halved[0], pattern.detach(), atol=0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"patterns": PATTERNS[None]}, r"\[1, 2, 4, 4\].*patterns\[0\]"),
        ({"patterns": PATTERNS[:, :3]}, "square"),
        ({"patterns": PATTERNS[:0]}, r"\[0, 4, 4\]"),
        ({"patterns": [[1], [1, 2]]}, "not an array of numbers"),
        ({"patterns": PATTERNS * np.nan}, "NaN"),
        ({"patterns": np.zeros((12, 300, 300))}, "fewer heads"),
        ({"patterns": -PATTERNS, "kind": "tokens"}, "from 0 to 1"),
        ({"tokens": TOKENS[1:]}, "3 entries.*4 positions.*start token"),
        ({"tokens": "abcd"}, "list"),
        ({"tokens": torch.arange(4)}, "Decode"),
        ({"heads": ["one"]}, "2 heads"),
        ({"kind": "token"}, "Did you mean 'tokens'"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        views.attention(**{"tokens": TOKENS, "patterns": PATTERNS} | arguments)
