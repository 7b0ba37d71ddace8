"""What the graph scripts show at first, as a still SVG picture. docs/views.md gives the data's format."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from circuitbook.views.drawing import counted
from circuitbook.views.palette import MARKER
from circuitbook.views.svg import FONT, LIGHT, Element, element, shorten, text_width, wrap

WIDTH = 620  # at the width of a paper's page, the text is then about 8 points
PLOT_HEIGHT = 680  # so that it fits on that page. A crowded plot outgrows both.
MARGIN = 8
LABEL, NODE_LABEL, TITLE = 11, 10, 15  # sizes of text
SLACK = 1.2  # a viewer with none of our fonts may set text this much wider
HEIGHT, GAP, LINE = 16, 6, 30  # a node's height, the gap beside it, and the pitch of a wrapped cell's lines
ARCH_ROOM = 24  # the extra height of a row that has arches or loops

_SHAPES = {  # fill, outline and text
    "pill": ("paper", "ink", "ink"),
    "ghost": ("paper", "muted", "muted"),
    "box": ("rule", "muted", "ink"),
    "solid": ("ink", "ink", "paper"),
}
_DETOURS = np.array([0, 14, -14, 26, -26, 40, -40, 58, -58, 80, -80])  # sideways bends of a rising edge
_T = np.linspace(0, 1, 200)[:, None]
_BEZIER = np.array([1, 3, 3, 1]) * _T ** np.arange(4) * (1 - _T) ** np.arange(3, -1, -1)

Data = dict[str, Any]
Point = tuple[float, float]


@dataclass(eq=False)
class _Box:
    node: Data
    width: float
    x: float = 0.0  # of its centre
    y: float = 0.0


def graph_picture(data: Data, title: str | None) -> str:
    held = [dict(zip(data["edges"], row, strict=True)) for row in zip(*data["edges"].values(), strict=True)]
    level = data["levels"]["first"] if "levels" in data else 0
    chosen = [edge for rank, edge in enumerate(held, 1) if edge.get("needed", rank) <= data["shown"]]
    edges = [edge for edge in chosen if edge.get("level", 0) >= level]
    strongest = max((abs(edge["score"] or 0) for edge in held), default=0)
    plot, width, height = _plot(data, edges, strongest) if edges else ([], WIDTH, 0)

    parts, y = [], 0.0
    for line in wrap(title or "", TITLE, width / SLACK, bold=True):
        parts.append(_text(line, 0, y + 12, font_size=TITLE, font_weight="bold"))
        y += 20
    parts.append(element("g", *plot, transform=f"translate(0 {y:g})"))
    y += height + 8
    x = 0.0
    for group in _legend(data, edges, strongest):
        widths = [30 + SLACK * text_width(label, LABEL) for _, label in group]
        if x and x + sum(widths) > width:
            x, y = 0, y + 18
        for (mark, label), room in zip(group, widths, strict=True):
            parts.append(element("g", mark, _text(label, 16, 4), transform=f"translate({x + 11:.1f} {y:g})"))
            x += room
        x += 14
    y += 10 if edges else -8
    for line in wrap(_caption(data, len(edges), strongest), LABEL, width / SLACK):
        y += 14
        parts.append(_text(line, 0, y, "muted"))

    size = {"width": math.ceil(width) + 2 * MARGIN, "height": math.ceil(y) + 2 * MARGIN}
    return element(
        "svg",
        element("rect", fill=LIGHT["paper"], **size),
        element("g", *parts, transform=f"translate({MARGIN} {MARGIN})"),
        xmlns="http://www.w3.org/2000/svg",
        viewBox="0 0 {width} {height}".format(**size),
        font_family=FONT,
        font_size=LABEL,
        **size,
    )


def _caption(data: Data, drawn: int, strongest: float) -> str:
    total = data["total"]
    if not total:
        return data["empty"]
    if "levels" in data:
        levels = data["levels"]
        return f"{levels['steps'][levels['first']]}. Showing {drawn:,} of them. {data['hint']}"
    if drawn == total:
        return f"{counted(total, 'edge')}. {data['hint']}"
    part = f"The {'strongest' if strongest else 'first'} {data['shown']:,} of {counted(total, 'edge')}"
    more = f", and {drawn - data['shown']:,} to connect them" * (drawn > data["shown"])
    return f"{part}{more}. {data['hint']}"


def _plot(data: Data, edges: list[Data], strongest: float) -> tuple[list[Element], float, float]:
    """The labelled grid with its edges and nodes, and its width and height. Unused rows are left out."""
    ends = [edge[end] for edge in edges for end in ("source", "target")]
    nodes = data["nodes"]
    boxes = {
        end: _Box(nodes[end], max(24, text_width(nodes[end]["label"], NODE_LABEL) + 9))
        for end in sorted(set(ends))
    }
    columns: list[dict[int, list[_Box]]] = [defaultdict(list) for _ in data["columns"]]
    for box in boxes.values():
        columns[box.node["column"]][box.node["row"]].append(box)
    rows = sorted({box.node["row"] for box in boxes.values()}, reverse=True)
    left = max(text_width(data["rows"][row], LABEL) for row in rows) + 8
    labels = [shorten(label, LABEL, 200, bold=True) for label in data["columns"]]
    examples = [
        words and f"“{shorten(' '.join(words.split()), LABEL, 120)}”"
        for words in data.get("examples", [""] * len(labels))
    ]
    label_widths = [
        max(text_width(label, LABEL, bold=True), text_width(words, LABEL)) + 6
        for label, words in zip(labels, examples, strict=True)
    ]
    traffic = np.bincount([boxes[end].node["column"] for end in ends], minlength=len(columns)).tolist()
    widths, per_line = _size_columns(columns, label_widths, traffic, WIDTH - left)
    xs = (left + np.cumsum([0, *widths])).tolist()

    parts, bottom = [], 0.0
    spanned = [(nodes[edge["source"]]["row"], nodes[edge["target"]]["row"]) for edge in edges]
    arched = {low for low, high in spanned if low == high}
    row_gap = min(40, max(14, (PLOT_HEIGHT - ARCH_ROOM * len(arched)) / len(rows) - HEIGHT))
    for row in rows:
        cells = [_lines(column.get(row, []), most) for column, most in zip(columns, per_line, strict=True)]
        height = (max(map(len, cells)) - 1) * LINE + HEIGHT + row_gap + ARCH_ROOM * (row in arched)
        for lines, x, width in zip(cells, xs, widths, strict=False):
            for number, line in enumerate(lines):
                gap = (width - sum(box.width for box in line)) / len(line)
                start = x + gap / 2
                for box in line:
                    box.x = start + box.width / 2
                    box.y = bottom + height / 2 + (number - (len(lines) - 1) / 2) * LINE
                    start += box.width + gap
        parts.append(_text(data["rows"][row], left - 6, bottom + height / 2 + 4, "muted", text_anchor="end"))
        bottom += height

    footer = 14.0
    for at, (label, words, x, width) in enumerate(zip(labels, examples, xs, widths, strict=False)):
        parts.append(element("rect", x=x + 1, width=width - 2, height=bottom, fill=LIGHT["band"]))
        middle, style = x + width / 2, {"font_weight": "bold"} if columns[at] else {"colour": "muted"}
        if label_widths[at] <= width:
            parts.append(_text(label, middle, bottom + 14, text_anchor="middle", **style))
            if words:
                parts.append(_text(words, middle, bottom + 28, "muted", text_anchor="middle"))
                footer = max(footer, 28)
        else:
            turn, label = (
                f"translate({middle + 4:.1f} {bottom + 5:.1f}) rotate(-90)",
                f"{label} {words}".strip(),
            )
            parts.append(_text(label, 0, 0, text_anchor="end", transform=turn, **style))
            footer = max(footer, text_width(label, LABEL, bold=True) + 6)

    curves = _curves(data, edges, boxes, xs, bottom)
    strokes = [_edge(data, *pair, strongest) for pair in zip(edges, curves, strict=True)]
    path = data.get("path", [])
    parts += [
        _halo(_path_data(curve)) for edge, curve in zip(edges, curves, strict=True) if edge["name"] in path
    ]
    parts += reversed(strokes)  # the strongest on top
    parts += [_node(data, box) for box in boxes.values()]
    return parts, xs[-1], bottom + footer + 12


def _size_columns(
    columns: list[dict[int, list[_Box]]], labels: list[float], traffic: list[int], room: float
) -> tuple[list[float], list[int]]:
    """Each column's width, and the most nodes that one of its cells has side by side."""
    per_line = [max(map(len, column.values()), default=1) for column in columns]

    def needed(at: int) -> float:
        lines = [line for cell in columns[at].values() for line in _lines(cell, per_line[at])]
        return max((sum(box.width + GAP for box in line) + 2 for line in lines), default=14)

    widths = [needed(at) for at in range(len(columns))]
    # Wrap first the column that has the most room for its edges.
    while sum(widths) > room and (wide := [at for at, most in enumerate(per_line) if most > 2]):
        at = min(wide, key=lambda at: traffic[at] / (per_line[at] - 1) ** 2)
        per_line[at] -= 1
        widths[at] = needed(at)
    # What is left goes to labels that would have to stand on end, and then to the edges.
    for at in sorted(range(len(columns)), key=lambda at: labels[at] - widths[at]):
        if 0 < labels[at] - widths[at] <= room - sum(widths):
            widths[at] = labels[at]
    share = max(0, room - sum(widths)) / sum(traffic)
    return [width + share * ends for width, ends in zip(widths, traffic, strict=True)], per_line


def _lines(cell: list[_Box], per_line: int) -> list[list[_Box]]:
    count = math.ceil(len(cell) / per_line)
    return [cell[line * len(cell) // count : (line + 1) * len(cell) // count] for line in range(count)]


def _curves(
    data: Data, edges: list[Data], boxes: dict[int, _Box], xs: list[float], height: float
) -> list[list[Point]]:
    """A cubic Bézier curve for each edge: a loop, an arch along a row, or one that rises."""
    covered = np.zeros((math.ceil(xs[-1]) + 1, math.ceil(height)), dtype=int)  # 1 on and beside a node
    for box in boxes.values():
        x, y, half = round(box.x), round(box.y), round(box.width / 2) + 2
        covered[x - half : x + half, y - HEIGHT // 2 - 1 : y + HEIGHT // 2 + 2] = 1

    def loop(box: _Box, siblings: list[Data], edge: Data) -> list[Point]:
        depth = siblings.index(edge) * min(1, 2 / len(siblings))
        half, y = min(box.width / 2 - 3, 7 + 2 * depth), box.y - HEIGHT / 2
        top = y - 17 - 6 * depth
        return [(box.x - half, y), (box.x - half - 6, top), (box.x + half + 6, top), (box.x + half, y)]

    def arch(source: _Box, target: _Box, side: int) -> list[Point]:
        outward = -1 if side > 0 else 1  # so that a value and a key between the same nodes stay apart
        x0, y0 = source.x + source.width / 2 - 5, source.y + outward * HEIGHT / 2
        x1, y1 = target.x - target.width / 2 + 4, target.y + outward * HEIGHT / 2
        rim = outward * max(
            outward * box.y for box in boxes.values() if box.node["row"] == source.node["row"]
        )
        y = rim + (rim - (source.y + target.y) / 2) / 3 + outward * min(22, 12 + (x1 - x0) * 0.03)
        pull = min(30, (x1 - x0) / 4)
        return [(x0, y0), (x0 + pull, y), (x1 - pull, y), (x1, y1)]

    def rising(source: _Box, target: _Box, side: int, turn: int) -> list[Point]:
        (x0, y0), (x1, y1) = (source.x, source.y - HEIGHT / 2), (target.x + 7 * side, target.y + HEIGHT / 2)
        column, pull = source.node["column"], min(40, (y0 - y1) * 0.35)
        low, high = xs[column : column + 2] if column == target.node["column"] else (xs[0], xs[-1])
        bent = np.clip(turn * _DETOURS[:, None] + (x0, x1), xs[0], xs[-1])
        x = (np.insert(bent, [0, 2], [x0, x1], axis=1) @ _BEZIER.T).astype(int)  # [detour, point]
        y = (_BEZIER @ [y0, y0 - pull, y1 + pull, y1]).astype(int)
        # An edge behind a node would seem to end there, and one in another column to belong to it.
        behind = (np.diff(covered[x, y]) > 0).sum(axis=1)
        strays = (x.min(axis=1) < low) | (x.max(axis=1) > high)
        first, second = bent[np.argmin(behind + 1.5 * strays + abs(_DETOURS) / 120)]
        return [(x0, y0), (first, y0 - pull), (second, y1 + pull), (x1, y1)]

    curves = []
    for rank, edge in enumerate(edges):
        source, target = boxes[edge["source"]], boxes[edge["target"]]
        side = data["channels"][edge["channel"]]["side"]
        if source is target:
            siblings = [each for each in edges if each["source"] == each["target"] == edge["source"]]
            curves.append(loop(source, siblings, edge))
        elif source.node["row"] == target.node["row"]:
            curves.append(arch(source, target, side))
        else:  # edges take turns to prefer the left and the right, or they would all bunch on one
            curves.append(rising(source, target, side, (-1) ** rank))
    return curves


def _edge(data: Data, edge: Data, curve: list[Point], strongest: float) -> Element:
    # The square root keeps weak edges visible beside one that is a hundred times stronger.
    strength = 0.15 if edge["score"] is None else math.sqrt(abs(edge["score"]) / (strongest or 1))
    faintest = 0.7 if "levels" in data or not strongest else 0.3
    return _stroke(
        _path_data(curve),
        data["tones"][edge["tone"]]["light"],
        _thickness(strength),
        data["channels"][edge["channel"]]["dash"],
        stroke_opacity=min(0.92, faintest + 1.1 * strength),
        class_="edge",
        data_name=edge["name"],
    )


def _path_data(curve: list[Point]) -> str:
    start, *rest = (f"{x:.1f},{y:.1f}" for x, y in curve)
    return f"M{start}C{' '.join(rest)}"


def _halo(path: str) -> Element:
    return _stroke(path, MARKER, 11, stroke_linecap="round", stroke_opacity=0.75)


def _node(data: Data, box: _Box) -> Element:
    shape = data["kinds"][box.node["kind"]]["shape"]
    return element(
        "g",
        _shape(shape, box.width, HEIGHT),
        _text(box.node["label"], 0, 3.5, _SHAPES[shape][2], font_size=NODE_LABEL, text_anchor="middle"),
        transform=f"translate({box.x:.1f} {box.y:.1f})",
        class_="node",
        data_name=box.node["name"],
    )


def _legend(data: Data, edges: list[Data], strongest: float) -> list[list[tuple[Element, str]]]:
    """Groups of a mark and its label, for the styles that are drawn."""
    nodes = [data["nodes"][edge[end]] for edge in edges for end in ("source", "target")]

    def used(field: str, items: list[Data]) -> list[Data]:
        keys = {item[field] for item in items}
        return [style for key, style in data[f"{field}s"].items() if key in keys and style["label"]]

    line, ink, sign = "M-11,0H11", LIGHT["ink"], "" if data.get("unsigned") else "±"
    scale = [(1, f"score {sign}"), (0.1, sign), (0.01, sign)] if edges and strongest else []
    groups = [
        [(_halo("M-7,0H7"), "strongest path")] if data.get("path") else [],
        [(_stroke(line, tone["light"], 3), tone["label"]) for tone in used("tone", edges)],
        [(_stroke(line, ink, 1.8, each["dash"]), each["label"]) for each in used("channel", edges)],
        [
            (_stroke(line, ink, _thickness(share**0.5)), f"{prefix}{float(f'{strongest * share:.2g}'):g}")
            for share, prefix in scale
        ],
        [(_shape(kind["shape"], 20, 12), kind["label"]) for kind in used("kind", nodes)],
    ]
    return [group for group in groups if group]


def _thickness(strength: float) -> float:
    return 0.6 + 5 * strength


def _stroke(path: str, colour: str, width: float, dash: str = "solid", **more: object) -> Element:
    if dash == "dashed":
        more["stroke_dasharray"] = f"{5 + 1.5 * width:.1f} {2.5 + 0.5 * width:.1f}"
    elif dash == "dotted":
        more |= {"stroke_dasharray": f"0.1 {2 + 1.5 * width:.1f}", "stroke_linecap": "round"}
        width += 0.6  # dots carry less ink than a line
    return element("path", d=path, fill="none", stroke=colour, stroke_width=width, **more)


def _shape(shape: str, width: float, height: float) -> Element:
    fill, outline, _ = _SHAPES[shape]
    place = {"x": -width / 2, "y": -height / 2, "width": width, "height": height}
    rx, dashes = height / 2 if shape in ("pill", "ghost") else 2, "2 2" if shape == "ghost" else None
    return element("rect", rx=rx, fill=LIGHT[fill], stroke=LIGHT[outline], stroke_dasharray=dashes, **place)


def _text(text: str, x: float, y: float, colour: str = "ink", **more: object) -> Element:
    return element("text", text, x=x, y=y, fill=LIGHT[colour], **more)
