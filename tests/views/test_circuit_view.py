import math
from itertools import combinations
from xml.etree import ElementTree

import pytest
from drawn_circuits import DrawnCircuit, DrawnTask, crowded

from browser import chromium, phone, tab  # noqa: F401
from circuitbook import InputError, views
from circuitbook.circuits.origin import Origin

# ruff: noqa: F811

SVG = "{http://www.w3.org/2000/svg}"

# Head 5.5 is used in three ways. It copies a value from `first` to `last`, under a query that it
# reads at `last`. It copies a value from `last` to `end`. And it writes at `first` what it read there.
SCORES = {
    "a9.h9->logits@end": 3.0,
    "m11->logits@end": -2.0,
    "a9.h9<k>@last=>end": 1.5,
    "a5.h5->a9.h9<k>@last": 1.4,
    "a5.h5<v>@first=>last": 1.3,
    "m0->a5.h5<v>@first": 1.2,
    "input->m0@first": 1.1,
    "m1->a5.h5<q>@last": 1.0,
    "m2->a5.h5<v>@last": 0.9,
    "a5.h5<v>@last=>end": 0.8,
    "a5.h5->m11@end": -0.7,
    "m3->a5.h5<q>@first": 0.6,
    "a5.h5<q>@bos=>first": 0.5,
    "a5.h5<q>@first=>last": 0.01,
}
CIRCUIT = DrawnCircuit(SCORES, ("first", "unused", "last", "end"))
AWKWARD = ("</script><b>x", "\"a\" & 'b' &amp;", "<!--<script>", "é\x07 $x$")


@pytest.fixture
def show(tab, tmp_path):
    def show(*shown, page="<body>"):
        """Open one view as a file of its own, or several as outputs in a page."""
        path = tmp_path / "view.html"
        if len(shown) == 1 and page == "<body>":
            shown[0].save(path)
        else:
            outputs = "".join(view._repr_html_() for view in shown)
            path.write_text(f"<!doctype html><meta charset=utf-8>{page}{outputs}<p id=after>.", "utf-8")
        return tab.open(path)

    yield show
    assert tab.errors == []
    assert tab.requests == []


def names(page, selector):
    return set(page.eval_on_selector_all(selector, "all => all.map(each => each.dataset.name)"))


def named(page, name):
    return page.locator(f'[data-name="{name}"]')


def computed(element, name):
    return element.evaluate("(element, name) => getComputedStyle(element)[name]", name)


def isolated(page):
    return names(page, ".edge:not(.faded)")


def export(page, frame=None):
    with page.expect_download() as download:
        (frame or page).get_by_role("button", name="Export SVG").click()
    return ElementTree.parse(download.value.path()).getroot()


MAIN_PATH = [
    *["input->m0@first", "m0->a5.h5<v>@first", "a5.h5<v>@first=>last"],
    *["a5.h5->a9.h9<k>@last", "a9.h9<k>@last=>end", "a9.h9->logits@end"],
]


def test_the_slider_shows_the_strongest_edges_and_those_that_connect_them(show):
    page = show(views.circuit(CIRCUIT, edges=1))
    assert names(page, ".edge") == set(MAIN_PATH)
    assert page.locator(".plot .halo").count() == len(MAIN_PATH)
    assert page.locator(".row").all_text_contents() == ["logits", "attn 9", "attn 5", "MLP 0", "input"]
    page.get_by_role("slider").press("ArrowRight")
    assert names(page, ".edge") == {*MAIN_PATH, "m11->logits@end"}  # no input reaches m11
    assert page.inner_text(".counter") == "strongest 2 of 14 edges, and 5 to connect them"
    page.get_by_role("slider").press("End")
    assert names(page, ".edge") == set(SCORES)


def test_the_strongest_path_avoids_a_weak_link_and_needless_steps():
    scores = {"m3->logits": 9, "input->m0": 8, "m0->m3": 0.1, "input->m1": 2, "m1->m3": 2}
    scores |= {"m1->m2": 3, "m2->m3": 3}
    assert views.circuit(DrawnCircuit(scores)).data["path"] == ["input->m1", "m1->m3", "m3->logits"]
    assert views.circuit(DrawnCircuit({"input->m0": 1, "m1->logits": 2})).data["path"] == []


def test_the_slider_has_fine_steps_at_its_small_end(show):
    page = show(views.circuit(crowded(2000, ("first", "last")), edges=1))
    track, sizes = page.get_by_role("slider").bounding_box(), set()
    page.mouse.move(track["x"] + 8, track["y"] + track["height"] / 2)
    page.mouse.down()
    for x in range(8, int(0.45 * track["width"]), 3):
        page.mouse.move(track["x"] + x, track["y"] + track["height"] / 2)
        sizes.add(int(page.inner_text(".counter").split()[1]))
    assert len(sizes & set(range(10, 51))) >= 25


@pytest.mark.parametrize("around", ["<body>", "<body id=host>"])
def test_the_slider_and_the_drawing_agree_after_going_back(show, tmp_path, around):
    page = show(views.circuit(crowded(400, ("first", "last")), edges=5), page=around)
    stop = page.frames[-1].get_by_role("slider").input_value()
    page.frames[-1].get_by_role("slider").press("End")
    (tmp_path / "other.html").write_text("Another page")
    page.goto((tmp_path / "other.html").as_uri())
    page.go_back()
    frame = page.frames[-1]
    assert (frame.get_by_role("slider").input_value() == stop) == (len(names(frame, ".edge")) == 5)


def test_example_words_stand_under_their_spans(show):
    spans = {"first": [" Ann", " Eve"], "unused": ["", "<b>"], "last": [" met", " saw"], "end": [" to"] * 2}
    view = views.circuit(CIRCUIT, task=DrawnTask(spans))
    page = show(view)
    words = page.locator(".words").all()[:4]
    assert [each.text_content() for each in words] == ["“Eve”", "“<b>”", "“saw”", "“to”"]
    name, example = page.locator(".column", has_text="last").first.bounding_box(), words[2].bounding_box()
    assert name["y"] < example["y"]
    assert name["x"] + name["width"] / 2 == pytest.approx(example["x"] + example["width"] / 2, abs=1)
    assert "“Eve”" in view.picture()
    for other in (DrawnTask({"first": [" Ann"]}), "ioi"):
        with pytest.raises(InputError, match="needs the circuit's spans: first, unused"):
            views.circuit(CIRCUIT, task=other)


def test_a_node_counts_the_edges_that_are_drawn(show):
    page = show(views.circuit(CIRCUIT, edges=1))
    for key, expected in [("Home", "1 drawn edge in"), ("End", "2 drawn edges in")]:
        page.get_by_role("slider").press(key)
        named(page, "logits@end").hover()
        assert expected in page.inner_text(".tooltip")
        assert len(names(page, ".edge.lit")) == int(expected[0])


@pytest.mark.parametrize("spans", [CIRCUIT.spans, None])
def test_on_a_phone_the_plot_fits_and_a_tap_puts_details_under_it(phone, tmp_path, spans):
    drawn = CIRCUIT if spans else DrawnCircuit({f"a9.h{head}->logits": head + 1 for head in range(12)})
    page = phone.open(views.circuit(drawn).save(tmp_path / "view.html"))
    assert page.eval_on_selector(".stage", "it => it.scrollWidth - it.clientWidth") == 0
    named(page, "a9.h9@end" if spans else "a9.h9").tap()
    plot, details = page.locator(".plot").bounding_box(), page.locator(".tooltip").bounding_box()
    assert "a9.h9->logits" in page.inner_text(".tooltip")
    assert plot["y"] + plot["height"] <= details["y"] <= 844 - details["height"]
    assert phone.errors == []


def test_layers_go_up_and_spans_across(show):
    page = show(views.circuit(CIRCUIT))
    up = [named(page, f"{name}@end").bounding_box()["y"] for name in ("logits", "m11", "a9.h9", "a5.h5")]
    across = [named(page, f"a5.h5@{span}").bounding_box()["x"] for span in ("first", "last", "end")]
    assert up == sorted(set(up))
    assert across == sorted(set(across))


def test_strokes_show_size_sign_and_channel(show):
    page = show(views.circuit(CIRCUIT))
    strong, weak = named(page, "a9.h9->logits@end"), named(page, "a5.h5->m11@end")
    assert float(strong.get_attribute("stroke-width")) > float(weak.get_attribute("stroke-width"))
    assert computed(strong, "stroke") == "rgb({}, {}, {})".format(*bytes.fromhex(views.HELPS[1:]))
    assert computed(weak, "stroke") == "rgb({}, {}, {})".format(*bytes.fromhex(views.HURTS[1:]))
    query, key, value = (
        named(page, name).get_attribute("stroke-dasharray").split()[0]
        for name in ("m1->a5.h5<q>@last", "a5.h5->a9.h9<k>@last", "m2->a5.h5<v>@last")
    )
    assert float(query) < 1 < float(key)
    assert value == "none"
    assert {"query", "key", "value"} <= set(page.locator(".legend text").all_text_contents())


def test_hovering_gives_names_and_scores(show):
    page = show(views.circuit(CIRCUIT))
    middle = """path => path.getPointAtLength(path.getTotalLength() / 2)
        .matrixTransform(path.getScreenCTM())"""
    for edge, texts in {
        "a5.h5->m11@end": ["−0.7", "Rank 11 of 14"],
        "a5.h5<v>@first=>last": ["+1.3", "From the value of a5.h5@first to a5.h5@last"],
        "a5.h5<q>@bos=>first": ["+0.5", "looking at bos"],
    }.items():
        page.mouse.move(*named(page, edge).evaluate(f"path => (({{x, y}}) => [x, y])(({middle})(path))"))
        assert names(page, ".edge.lit") == {edge}
        assert all(text in page.inner_text(".tooltip") for text in [edge, *texts])
    named(page, "m11@end").hover()
    assert names(page, ".edge.lit") == {"a5.h5->m11@end", "m11->logits@end"}
    assert all(text in page.inner_text(".tooltip") for text in ("m11->logits@end", "−2"))
    page.mouse.move(1, 1)
    assert page.locator(".tooltip").is_hidden()


def test_clicking_follows_the_flow_of_information(show):
    page = show(views.circuit(CIRCUIT))
    onward = {"a5.h5->a9.h9<k>@last", "a9.h9<k>@last=>end", "a9.h9->logits@end"}
    expected = {
        "m0@first": {"input->m0@first", "m0->a5.h5<v>@first", "a5.h5<v>@first=>last", *onward},
        # A query that looks at `first` is read at `last`: m1 feeds it, and m3 does not.
        "m1@last": {"m1->a5.h5<q>@last", "a5.h5<q>@first=>last", *onward},
        "m3@first": {"m3->a5.h5<q>@first", "a5.h5<q>@bos=>first"},
        # The value read at `last` does not reach the same head's output at `last`.
        "m11@end": {"m2->a5.h5<v>@last", "a5.h5<v>@last=>end", "a5.h5->m11@end", "m11->logits@end"},
    }
    for node, edges in expected.items():
        named(page, node).click()
        assert isolated(page) == edges, node
    named(page, "m11@end").click()
    assert isolated(page) == set(SCORES)

    named(page, "m1@last").click()
    page.get_by_role("slider").fill("7")  # the weakest edge stays, since the eighth needs it
    assert isolated(page) == expected["m1@last"]
    page.keyboard.press("Escape")
    assert isolated(page) == {*list(SCORES)[:8], "a5.h5<q>@first=>last"}


def test_without_spans_paths_run_through_a_head(show):
    path = {"input->m0": 1, "m0->a1.h3<k>": 2, "a1.h3->logits": 3}
    page = show(views.circuit(DrawnCircuit(path | {"a0.h0->a1.h3<q>": 4, "input->a1.h9<v>": 5})))
    named(page, "m0").click()
    assert isolated(page) == set(path)
    assert named(page, "a1.h3").bounding_box()["x"] < named(page, "a1.h9").bounding_box()["x"]


def test_the_keyboard_reaches_and_selects_nodes(show):
    page = show(views.circuit(CIRCUIT))
    for key in ("Tab", "Tab", "Tab", "ArrowUp", "Enter"):  # the slider, the button, 9.9, then up to m11
        page.keyboard.press(key)
    assert names(page, "[aria-pressed=true]") == {"m11@end"}
    assert "m11->logits@end" in page.inner_text(".tooltip")
    assert len(isolated(page)) == 4


def test_the_export_carries_its_own_styles_its_legend_and_its_caption(show):
    figure = "<figure><figcaption>What the page says.</figcaption>"
    page = show(views.circuit(CIRCUIT, title="A title", edges=5), page=figure)
    colour = computed(named(page.frames[1], "m11->logits@end"), "stroke")
    picture = export(page, page.frames[1])
    paths = {path.get("data-name"): path for path in picture.iter(f"{SVG}path") if path.get("data-name")}
    assert picture.tag == f"{SVG}svg"
    assert set(paths) == {*MAIN_PATH, "m11->logits@end"}
    assert (paths["m11->logits@end"].get("stroke"), paths["m11->logits@end"].get("fill")) == (colour, "none")
    texts = [text.text for text in picture.iter(f"{SVG}text")]
    assert {"A title", "query", "strongest path", "first", "9.9", "What the page says."} <= set(texts)
    assert texts[-1].startswith("Strongest 5 of 14 edges, and 2 to connect them. Information flows")


@pytest.mark.parametrize(
    ("element", "attribute", "dark", "light"),
    [
        ("html", "data-theme", "dark", "light"),
        ("body", "data-jp-theme-light", "false", "true"),
        ("body", "data-vscode-theme-kind", "vscode-dark", "vscode-light"),
    ],
)
def test_the_theme_follows_the_page(show, element, attribute, dark, light):
    page = show(views.circuit(CIRCUIT), page="<body id=host>")
    frame = page.frames[1]
    colours = []
    for value, theme in ((dark, "dark"), (light, "light")):
        page.locator(element).evaluate("(each, pair) => each.setAttribute(...pair)", [attribute, value])
        frame.wait_for_selector(f"html[data-theme={theme}]")
        paper, edge = frame.locator("html"), named(frame, "m11->logits@end")
        colours.append((computed(paper, "backgroundColor"), computed(edge, "stroke")))
    assert colours[1][0] == "rgb(255, 255, 255)"
    assert all(on_dark != on_light for on_dark, on_light in zip(*colours, strict=True))


def test_a_file_follows_the_system_theme(show):
    page = show(views.circuit(CIRCUIT))
    light = computed(page.locator("html"), "backgroundColor")
    page.emulate_media(color_scheme="dark")
    page.wait_for_selector("html[data-theme=dark]")
    assert computed(page.locator("html"), "backgroundColor") != light


def test_views_on_a_page_are_independent_and_fit_their_frames(show):
    page = show(views.circuit(CIRCUIT), views.circuit(CIRCUIT))
    first, second = page.frames[1:]
    assert not any(note.is_visible() for note in page.locator(".circuitbook-view p").all())
    first.get_by_role("slider").press("Home")
    first.wait_for_function("innerHeight === Math.ceil(document.body.getBoundingClientRect().height)")
    assert (len(names(first, ".edge")), len(names(second, ".edge"))) == (len(MAIN_PATH), len(SCORES))
    assert first.evaluate("innerHeight") < second.evaluate("innerHeight")


def test_a_view_that_starts_hidden_takes_the_width_it_is_given(show):
    page = show(views.circuit(crowded(100, ("first", "last"))), page="<body hidden>")
    page.evaluate("document.body.hidden = false")
    page.frames[1].wait_for_function("document.querySelector('.plot').clientWidth > 700")
    assert page.locator("iframe").bounding_box()["height"] > 400


def test_awkward_text_stays_text(show):
    title = "".join(AWKWARD[:3])
    drawn = DrawnCircuit({f"input->m0@{span}": 1.0 for span in AWKWARD}, AWKWARD)
    page = show(views.circuit(drawn, title=title), page="<body id=host>")
    frame = page.frames[1]
    assert frame.text_content("h1") == title
    assert set(frame.locator(".column").all_text_contents()) == set(AWKWARD)
    assert page.locator("body > #after").count() == 1
    frame.locator(".node.box", has_text="m0").nth(2).hover()
    assert any(f"input->m0@{span}" in frame.text_content(".tooltip") for span in AWKWARD)
    assert {title, *AWKWARD[:3]} <= {text.text for text in export(page, frame).iter(f"{SVG}text")}


@pytest.mark.parametrize("width", [780, 380])
@pytest.mark.parametrize("spans", [None, ("IO", "a rather long name for one span", "S1", "S2", "to")])
def test_nothing_overlaps_among_hundreds_of_edges(show, tab, spans, width):
    tab.page.set_viewport_size({"width": width, "height": 900})
    page = show(views.circuit(crowded(400, spans), edges=400))
    page.eval_on_selector(".stage", "it => { it.scrollLeft = 0; it.dispatchEvent(new Event('scroll')); }")
    boxes = page.eval_on_selector_all(
        ".node, .column, .row", "all => all.map(each => each.getBoundingClientRect().toJSON())"
    )
    assert len(boxes) > 150
    for a, b in combinations(boxes, 2):
        apart_across = a["right"] <= b["left"] or b["right"] <= a["left"]
        assert apart_across or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.locator(".plot").bounding_box()["width"] <= max(width, 600)


def test_row_labels_stay_in_sight_while_the_plot_scrolls(show, tab):
    tab.page.set_viewport_size({"width": 380, "height": 900})
    page = show(views.circuit(crowded(100, tuple("abcdefghijkl"))))
    page.eval_on_selector(".stage", "it => { it.scrollLeft = 100 }")
    page.wait_for_function("document.querySelector('.stage').scrollLeft > 50")
    page.wait_for_function("document.querySelector('.row').getBoundingClientRect().left >= 10")
    assert "translate:" not in ElementTree.tostring(export(page), "unicode")


@pytest.mark.parametrize(("reading", "signed"), [("traced", False), ("literal", True), ("connected", True)])
def test_scores_without_a_sign_are_not_said_to_help(show, reading, signed):
    origin = Origin.model_construct(method="fingerprint", variant=f"{reading} reading, answer target")
    page = show(views.circuit(DrawnCircuit({"input->m0": 1.0, "m0->logits": 2.0}, origin=origin)))
    legend = " ".join(page.locator(".legend text").all_text_contents())
    assert ("helps" in legend, "±" in legend, "no sign" in legend) == (signed, signed, not signed)


def test_a_huge_circuit_is_cut_and_says_so(show):
    view = views.circuit(crowded(5000, ("first", "last")))
    assert len(view._repr_html_()) < 250_000
    page = show(view)
    assert page.inner_text(".counter") == "strongest 100 of 5,000 edges"
    assert "only the top 2,000 edges" in page.inner_text(".status")


def test_a_circuit_without_scores_is_drawn_neutrally(show):
    page = show(views.circuit(DrawnCircuit({"input->m0": math.nan, "m0->logits": math.nan})))
    assert names(page, ".edge") == {"input->m0", "m0->logits"}
    assert page.locator(".legend text").all_text_contents() == ["no score", "MLP"]
    assert "NaN" not in page.inner_html("main")


def test_an_empty_circuit_gets_a_sentence(show):
    assert show(views.circuit(DrawnCircuit({}))).inner_text("main") == "This circuit has no edges."


@pytest.mark.parametrize("edges", [0, -3, 2.5, "10", True, ["input->m0"]])
def test_a_bad_edge_count_is_refused(edges):
    with pytest.raises(InputError, match="whole number"):
        views.circuit(CIRCUIT, edges=edges)


def test_something_other_than_a_circuit_is_refused():
    with pytest.raises(InputError, match=r"got a DataFrame.*scores\.top"):
        views.circuit(CIRCUIT.to_frame())
