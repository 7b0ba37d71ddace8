"""The attention view as a still SVG picture.

The page holds a copy that has the layout and no weights. "Export SVG" paints the reader's choice into it,
and finds the parts to paint by their classes.
"""

import base64
import io
import math
from typing import Any

import numpy as np

from circuitbook.views.svg import FONT, LIGHT, Element, element, shorten, text_width, wrap

WIDTH, MARGIN = 620, 8  # as for the other pictures
LABEL, TITLE = 11, 15  # sizes of text
SLACK = 1.2  # a viewer with none of our fonts may set text this much wider
PITCH, MAX_CELL, MAX_LABELS = 13, 28, 80  # the matrix grows until it has that many labels on an axis
THUMBNAIL, CHIP, SCALE = 60, 20, 90  # a thumbnail's side, a token's height and a colour scale's width
SHARPNESS = 2  # pixels to a unit of length, because some viewers blur an image that they enlarge

Data = dict[str, Any]
Block = tuple[list[Element], float]  # elements, and their height


def attention_picture(data: Data, title: str, weights: np.ndarray | None) -> str:
    """What the view shows at first: the first head's matrix, or where the last token looks in all heads."""
    tokens, heads = data["tokens"], data["heads"]
    if data["kind"] == "matrix":
        every = math.ceil(len(tokens) / MAX_LABELS)
        matrix, width = _matrix(data, weights, every)
        blocks = [_thumbnails(data, weights, width), _subject(heads[0]), matrix]
        caption = "Each row is a token that looks, and each column a token that is looked at."
        caption += f" One token in {every} is labelled." * (every > 1)
    else:
        width = WIDTH
        blocks = [_subject(heads[0] if len(heads) == 1 else "All heads"), _prompt(data, weights)]
        caption = "Each token is shaded by the attention that it gets from the outlined token."
        caption += " Its colour is that of the head shown that gives it most." * (len(heads) > 1)
    heading = _lines(title, TITLE, width, bold=True)

    parts, y = [], float(MARGIN)
    for elements, height in [heading, *blocks, _legend(data, width), _lines(caption, LABEL, width)]:
        if elements:
            parts.append(element("g", *elements, transform=f"translate({MARGIN} {y:g})"))
            y += height + MARGIN
    size = {"width": math.ceil(width) + 2 * MARGIN, "height": math.ceil(y)}
    return element(
        "svg",
        element("rect", fill=LIGHT["paper"], **size),
        element("g", *parts, fill=LIGHT["ink"]),
        xmlns="http://www.w3.org/2000/svg",
        viewBox="0 0 {width} {height}".format(**size),
        font_family=FONT,
        font_size=LABEL,
        **size,
    )


def _lines(text: str, size: int, width: float, bold: bool = False) -> Block:
    lines = wrap(text, size, width / SLACK, bold)
    style = {"font_size": size, "font_weight": "bold" if bold else None}
    pitch = size + 4
    return [
        element("text", line, y=size + pitch * at, **style) for at, line in enumerate(lines)
    ], pitch * len(lines)


def _subject(head: str) -> Block:
    return [element("text", head, y=12, class_="subject", font_size=13, font_weight="bold")], 14


def _thumbnails(data: Data, weights: np.ndarray | None, width: float) -> Block:
    if len(data["heads"]) == 1:
        return [], 0
    across, down = THUMBNAIL + 8, THUMBNAIL + 22
    per_line = int(width // across)
    parts = []
    for head, name in enumerate(data["heads"]):
        line, place = divmod(head, per_line)
        label = shorten(name, LABEL, THUMBNAIL)
        parts.append(
            element(
                "g",
                _image(data, weights, head, THUMBNAIL),
                _outline(head == 0, width=THUMBNAIL, height=THUMBNAIL),
                element("text", label, x=THUMBNAIL / 2, y=THUMBNAIL + 13, text_anchor="middle"),
                class_="head",
                transform=f"translate({place * across} {line * down})",
            )
        )
    return parts, down * math.ceil(len(parts) / per_line)


def _matrix(data: Data, weights: np.ndarray | None, every: int) -> tuple[Block, float]:
    """The labelled matrix, and the width that the picture needs for it."""
    count = len(data["tokens"])
    labels = {at: shorten(data["tokens"][at], LABEL, 110) for at in range(count - 1, -1, -every)}
    room = SLACK * max(text_width(label, LABEL) for label in labels.values()) + 4
    left = room + 18
    side = max(min(WIDTH - left, MAX_CELL * count), PITCH * count / every)
    parts = [_image(data, weights, 0, side), _outline(False, width=side, height=side)]
    rows, columns = [], []
    for at, label in sorted(labels.items()):
        middle = (at + 0.5) * side / count + 4
        rows.append(element("text", label, x=-4, y=middle))
        columns.append(element("text", label, x=-side - 4, y=middle))
    turned = "rotate(-90)"
    middle = max(side / 2, 45)
    axis = {"text_anchor": "middle", "fill": LIGHT["muted"]}
    parts += [
        element("g", *rows, class_="rows", text_anchor="end"),
        element("g", *columns, class_="columns", text_anchor="end", transform=turned),
        element("text", "token that looks", x=-middle, y=LABEL - left, transform=turned, **axis),
        element("text", "token looked at", x=middle, y=side + room + 14, **axis),
    ]
    matrix = element("g", *parts, class_="matrix", transform=f"translate({left:.1f} 0)")
    return ([matrix], max(side + left, 2 * middle)), max(WIDTH, left + side + 4)


def _prompt(data: Data, weights: np.ndarray | None) -> Block:
    parts, x, y = [], 0.0, 0
    for at, token in enumerate(data["tokens"]):
        label = shorten(token, LABEL, WIDTH / 2)
        width = SLACK * text_width(label, LABEL) + 8
        if x + width > WIDTH:
            x, y = 0, y + CHIP + 4
        fill = ink = None
        if weights is not None:
            shade = _shades(data, weights[:, -1, at].max(), weights[:, -1, at].argmax())
            fill = f"#{shade.tobytes().hex()}"
            ink = "#000000" if (shade / 255) ** 2.2 @ [0.2126, 0.7152, 0.0722] > 0.22 else "#ffffff"
        box = _outline(at == len(data["tokens"]) - 1, fill, x=x, y=y, width=width, height=CHIP)
        text = element("text", label, x=x + width / 2, y=y + 14, fill=ink)
        parts.append(element("g", box, text, class_="token"))
        x += width + 3
    return [element("g", *parts, text_anchor="middle")], y + CHIP + 4


def _legend(data: Data, width: float) -> Block:
    low, high = (f"{end:g}".replace("-", "−") for end in data["range"])
    zero, tones = data["zero"][0], [light for light, _ in data["tones"]]
    if data["kind"] == "matrix":
        scales = [("attention weight", [tones[1]] * (data["range"][0] < 0) + [zero, tones[0]])]
    else:
        scales = [(name, [zero, tone]) for name, tone in zip(data["heads"], tones, strict=True)]
    per_line = int(width // (SCALE + 12))
    parts = []
    for index, (name, colours) in enumerate(scales):
        line, place = divmod(index, per_line)
        stops = [
            element("stop", offset=at / (len(colours) - 1), stop_color=each)
            for at, each in enumerate(colours)
        ]
        parts.append(
            element(
                "g",
                element("linearGradient", *stops, id=f"scale{index}"),
                element("text", shorten(name, LABEL, SCALE), y=10),
                _outline(False, f"url(#scale{index})", y=14, width=SCALE, height=9),
                element("text", low, y=35),
                element("text", high, x=SCALE, y=35, text_anchor="end"),
                class_="scale",
                transform=f"translate({place * (SCALE + 12)} {line * 44})",
            )
        )
    return parts, 44 * math.ceil(len(parts) / per_line) - 6


def _outline(chosen: bool, fill: str | None = None, **box: float) -> Element:
    stroke = {"stroke": LIGHT["ink"], "stroke_width": 2} if chosen else {"stroke": LIGHT["rule"]}
    return element("rect", fill=fill or "none", **stroke, **box)


def _image(data: Data, weights: np.ndarray | None, head: int, side: float) -> Element:
    source = None if weights is None else _png(data, weights[head], round(SHARPNESS * side))
    return element("image", href=source, width=side, height=side, image_rendering="optimizeSpeed")


def _png(data: Data, pattern: np.ndarray, pixels: int) -> str:
    from PIL import Image

    # A pixel that covers several cells shows the strongest, or a thin line of attention would vanish.
    size = min(len(pattern), pixels)
    starts = -(-np.arange(size) * len(pattern) // size)
    high, low = (
        each.reduceat(each.reduceat(pattern, starts), starts, 1) for each in (np.maximum, np.minimum)
    )
    pooled = np.where(high >= -low, high, low)
    causal = len(data["weights"][0][0]) < len(pattern)
    opacity = 255 * (np.tri(size, dtype=np.uint8) | (not causal))
    image = Image.fromarray(np.dstack([_shades(data, pooled, (pooled < 0).astype(int)), opacity]))
    file = io.BytesIO()
    image.resize((size * math.ceil(pixels / size),) * 2, Image.Resampling.NEAREST).save(file, "png")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def _shades(data: Data, weights: np.ndarray, tones: Any) -> np.ndarray:
    """Red, green and blue for each weight, on the way from the colour of zero to that of its tone."""
    colours = np.array([list(bytes.fromhex(light[1:])) for light, _ in (data["zero"], *data["tones"])])
    shares = np.abs(weights)[..., None] / data["range"][1]
    return np.rint(colours[0] + shares * (colours[1:][tones] - colours[0])).astype(np.uint8)
