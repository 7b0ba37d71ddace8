"""The figure of an explanation: its main groups as boxes over the example prompt, and the output on top."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from circuitbook.views.diagram import LINE, SIZE, WIDTH, WORD_HEIGHT, Box, Diagram, Point, box_size, curve
from circuitbook.views.svg import shorten, text_width, wrap

if TYPE_CHECKING:
    from circuitbook.explanation.explanation import Explanation, Flow, Group

MARGIN, GAP, RISE = 4, 8, 34  # around the drawing, between boxes in a row, and between rows
WIDE, WORD = 180, 64  # the most room for a box, and for a span's words
BENDS = (0, *(sign * size for size in (15, 30, 50, 75, 105) for sign in (1, -1)))
OUTPUT = None


class Arrow(NamedTuple):
    """From a group, or else from the words of a span, to a group or the output. A query's arrow steers."""

    group: str | None
    span: str
    target: str | None
    steers: bool = False


def mechanism_picture(explanation: "Explanation", title: str | None) -> Diagram:
    example = explanation.measured.example
    main = [group for group in explanation.measured.groups if group.main]
    groups = sorted(main, key=lambda group: group.layer)
    arrows = _arrows(groups, explanation.measured.flows)
    labels = _labels(example.spans, {span for group in groups for span in (group.span, group.looks_at)})
    sizes = {group.name: box_size(group.name, group.caption, _width(group)) for group in groups}
    # A span's cell is as wide as its words and its name, and boxes may stand side by side over it.
    needs = [max(text_width(word, SIZE), text_width(name, SIZE)) + GAP for _, word, name in labels]
    width = max(WIDTH, sum(needs) + 2 * MARGIN)
    widths = np.array(needs) + (width - 2 * MARGIN - sum(needs)) / len(needs)
    centres = dict(zip((span for span, _, _ in labels), MARGIN + widths.cumsum() - widths / 2, strict=True))
    rows = _rows(groups, arrows, sizes, width)

    heading = wrap(title or "", SIZE, width / 1.05, bold=True)
    answer = " or ".join(f"“{_line(token)}”" for token in example.answers[:2])
    output = shorten(f"Next token: {answer}{' …' * (len(example.answers) > 2)}", SIZE, width / 2, bold=True)
    top = MARGIN + (LINE * len(heading) + GAP) * bool(heading)
    y = top + box_size(output, "", None)[1] + RISE
    boxes: dict[str | None, Box] = {}
    for row in reversed(rows):
        height = max(sizes[group.name][1] for group in row)
        row.sort(key=lambda group: (centres[group.span], group.direct))
        across = _spread(
            [centres[group.span] for group in row], [sizes[group.name][0] for group in row], width
        )
        boxes |= {g.name: Box(x, y + height / 2, *sizes[g.name]) for g, x in zip(row, across, strict=True)}
        y += height + RISE
    y += WORD_HEIGHT / 2 - GAP
    prompt = " ".join("".join(example.spans.values()).split())
    notes = wrap(f"Prompt: {prompt if len(prompt) < 200 else '…' + prompt[-200:]}", SIZE, width - 4 * MARGIN)
    legend = y + WORD_HEIGHT / 2 + LINE * (len(notes) + 2.4)
    drawn = Diagram(legend + LINE / 2 + MARGIN, width)

    if heading:
        drawn.text(width / 2, (top - GAP + MARGIN) / 2, "\n".join(heading), bold=True)
    last = [boxes[group.name].x for group in groups if group.writes_logits] or [width]
    (x,) = _spread([sum(last) / len(last)], [box_size(output, "", None)[0]], width)
    boxes[OUTPUT] = drawn.box(x, top + box_size(output, "", None)[1] / 2, output, colour="ink")
    for group in main:  # the view's script relies on this order
        box = boxes[group.name]
        drawn.box(
            box.x, box.y, group.name, group.caption, colour=colour_of(group), width=box.width, name=group.name
        )
    cells = {}
    for (span, word, name), room in zip(labels, widths, strict=True):
        cells[span] = drawn.word(centres[span], y, word, width=room - 2)
        drawn.text(centres[span], y + WORD_HEIGHT / 2 + LINE * 0.7, name, colour="grey")
    colours = {group.name: colour_of(group) for group in groups}
    for arrow in arrows:
        start, end = cells[arrow.span] if arrow.group is None else boxes[arrow.group], boxes[arrow.target]
        others = [box for box in [*boxes.values(), *cells.values()] if box not in (start, end)]
        above = end._replace(x=start.x, width=GAP)
        if abs(start.x - end.x) < end.width / 2 - GAP and not _hidden(curve(start, above, 0), others, width):
            end = above if arrow.group is None else end  # straight up from a word
        colour = colours[arrow.target or arrow.group or ""]
        stops, bend = _route(start, end, others, width)
        for before, after in pairwise(stops):
            drawn.arrow(before, after, colour=colour, head=False, dashed=arrow.steers)
        drawn.arrow(stops[-1], end, colour=colour, bend=bend, dashed=arrow.steers)
    drawn.text(2 * MARGIN, legend - LINE * (len(notes) / 2 + 0.7), "\n".join(notes), align="start")
    for x, steers, meaning in [(2 * MARGIN, False, "is read by"), (130, True, "steers the attention of")]:
        if not steers or any(arrow.steers for arrow in arrows):
            drawn.arrow((x, legend), (x + 30, legend), dashed=steers)
            drawn.text(x + 36, legend, meaning, colour="grey", align="start")
    return drawn


def _arrows(groups: Sequence["Group"], flows: Sequence["Flow"]) -> list[Arrow]:
    """Into each group: what it reads, and any heads that steer it. `groups` start from the lowest."""
    arrows = []
    for index, group in enumerate(groups):
        below = {each.name: each for each in groups[:index]}
        into = [flow for flow in flows if flow.target == group.name and flow.source in below]
        place = group.looks_at or group.span
        read = [flow for flow in into if flow.channel != "q" and below[flow.source].span == place]
        moved = [
            flow for flow in read if below[flow.source].moves and 4 * abs(flow.score) > abs(read[0].score)
        ]
        source = next((below[flow.source] for flow in [*moved, *read]), None)
        arrows.append(Arrow(source.name if source else None, place, group.name))
        steer = [flow.source for flow in into if flow.channel == "q" and below[flow.source].moves]
        steer = [name for name in steer if not below[name].writes_logits and below[name] is not source]
        arrows += [Arrow(name, group.span, group.name, steers=True) for name in steer[:1]]
        arrows += [Arrow(group.name, group.span, OUTPUT)] * group.writes_logits
    # No box is a dead end: it leads to the lowest of its strong readers.
    for index, group in enumerate(groups):
        above = {each.name: each.layer for each in groups[index + 1 :]}
        out = [flow for flow in flows if flow.source == group.name and flow.target in above]
        if out and all(arrow.group != group.name for arrow in arrows):
            strong = (flow for flow in out if 4 * abs(flow.score) >= abs(out[0].score))
            flow = min(strong, key=lambda flow: above[flow.target or ""])
            arrows.append(Arrow(group.name, group.span, flow.target, flow.channel == "q"))
    return arrows


def colour_of(group: "Group") -> str:
    if group.writes_logits:
        return "blue" if group.direct > 0 else "orange"
    return "green" if group.moves else "grey"


def _width(group: "Group") -> float:
    if group.writes_logits:
        return WIDE
    if group.moves:
        return min(WIDE, max(0.85 * WIDE, box_size(group.name, "", None)[0]))
    return min(WIDE, box_size(group.name, group.caption, None)[0])


def _labels(spans: Mapping[str, str], used: set[str | None]) -> list[tuple[str, str, str]]:
    """Each cell's span, words and name. A run of spans that no arrow touches is one cell, without a name."""
    labels = []
    for is_used, run in groupby(spans, lambda span: span in used):
        names = list(run)
        if is_used:
            labels += [(span, _fit(spans[span]), shorten(_line(span), SIZE, 1.3 * WORD)) for span in names]
        elif text := " ".join("".join(spans[span] for span in names).split()):
            labels.append((names[0], text if text_width(text, SIZE) < WORD / 2 else "…", ""))
    return labels


def _fit(text: str) -> str:
    """Words that are too long keep their end."""
    return shorten(_line(text)[::-1], SIZE, WORD)[::-1]


def _line(text: str) -> str:
    """On one line. Text that is all white space is spelled out."""
    return " ".join(text.split()) or repr(text)[1:-1].replace(" ", "␣")


def _rows(
    groups: Sequence["Group"], arrows: Sequence[Arrow], sizes: Mapping[str, tuple[float, float]], width: float
) -> list[list["Group"]]:
    """From the bottom. A group stands in the lowest row that has room and is above all that it reads."""
    rows: dict[int, list[Group]] = defaultdict(list)
    row_of: dict[str | None, int] = {None: -1}
    for group in groups:
        row = 1 + max(row_of[arrow.group] for arrow in arrows if arrow.target == group.name)
        row = max(row, int(group.moves and any(not each.moves for each in rows[0])))
        while sum(sizes[each.name][0] + GAP for each in [*rows[row], group]) > width + GAP - 2 * MARGIN:
            row += 1
        rows[row].append(group)
        row_of[group.name] = row
    return [rows[row] for row in sorted(rows) if rows[row]]


def _spread(wanted: Sequence[float], widths: Sequence[float], width: float) -> list[float]:
    """Centres as near to those wanted as lets the boxes keep apart and stay in the drawing."""
    centres, edge = [], float(MARGIN - GAP)
    for x, each in zip(wanted, widths, strict=True):
        centres.append(max(x, edge + GAP + each / 2))
        edge = centres[-1] + each / 2
    edge = width - MARGIN + GAP
    for index in reversed(range(len(centres))):
        centres[index] = min(centres[index], edge - GAP - widths[index] / 2)
        edge = centres[index] - widths[index] / 2
    return centres


def _route(start: Box, end: Box, boxes: Sequence[Box], width: float) -> tuple[list[Box | Point], float]:
    """Straight stretches and a last bend, as little hidden as can be. It may slip past the side of a box."""
    ways: list[list[Box | Point]] = [[start]]
    for box in (box for box in boxes if end.y < box.y < start.y):
        sides = (box.x + side * (box.width + GAP) / 2 for side in (-1, 1))
        ways += [[start, (x, box.at(0, 1)[1] + GAP), (x, box.at(0, 0)[1] - GAP)] for x in sides]

    def cost(route: tuple[list[Box | Point], float]) -> float:
        stops, bend = route
        curves = [*(curve(a, b, 0) for a, b in pairwise(stops)), curve(stops[-1], end, bend)]
        length = sum(math.dist(a, pull) + math.dist(pull, b) for a, pull, b in curves)
        return (
            sum(_hidden(each, boxes, width) for each in curves) + len(stops) + length / 100 + abs(bend) / 20
        )

    return min(((stops, bend) for stops in ways for bend in (BENDS if len(stops) == 1 else [0])), key=cost)


def _hidden(points: Sequence[tuple[float, float]], boxes: Sequence[Box], width: float) -> float:
    """How much of a curve lies under a box or off the drawing."""
    t = np.linspace(0, 1, 60)[:, None]
    start, pull, end = np.array(points)
    x, y = ((1 - t) ** 2 * start + 2 * t * (1 - t) * pull + t**2 * end).T
    under = sum((abs(x - box.x) < box.width / 2 + 3) & (abs(y - box.y) < box.height / 2 + 3) for box in boxes)
    return float(np.sum(under) + 5 * np.sum((x < 1) | (x > width - 1)))
