"""An explanation's words. Each phrase reports a measurement, and none names a role that was not measured."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count

import numpy as np

from circuitbook.evaluation.report import Report
from circuitbook.explanation.activity import AFTER_COPY, ANSWER, COPY, DISTRACTOR, OWN, RELATIONS
from circuitbook.explanation.explanation import Example, Flow, Group
from circuitbook.explanation.grouping import (
    CLEAR,
    Measured,
    attention_on,
    copies,
    looks_at,
    target_of,
    weighted_mean,
)

METRICS = {
    "logit_diff": "the logit difference",
    "log_prob": "the answer's log-probability",
    "prob_diff": "the probability difference",
}
# How a group reads what another wrote: as said of the reader, and of the writer.
READS = {
    "q": "Where they look is steered by",
    "k": "What draws their attention there is written by",
    "v": "What they fetch from there is written by",
    "": "They work on what is written by",
}
PORTS = {"q": "the queries of ", "k": "the keys of ", "v": "the values of ", "": ""}
PLACES = {
    COPY: "an earlier copy of their own token",
    AFTER_COPY: "the token after an earlier copy of their own",
}
SINGULAR = {"they": "it", "They": "It", "their": "its", "them": "it"}
SINGULAR |= {"look": "looks", "fetch": "fetches", "work": "works"}
LISTED, LONGEST_QUOTE, LINKS = 4, 28, 3
COMMON = 0.5  # the share of prompts on which a token must be among a node's top ones to be named


def name(members: Sequence[Measured], spans: Sequence[str], taken: Container[str]) -> str:
    first, target = members[0], target_of(members)
    span = spans[first.place.span - 1]
    stem = f"{span} ← {[*spans, *RELATIONS][target]}" if target is not None else f"MLPs at {span}"
    if first.writes_logits and copies(first, target):
        stem += f", {'raises' if copies(first, target) > 0 else 'lowers'} it"
    elif first.writes_logits:
        stem += f", {'for' if first.activity.direct > 0 else 'against'} the answer"
    choices = chain([stem], (f"{stem} ({number})" for number in count(2)))
    return next(choice for choice in choices if choice not in taken)


def promotes(node: Measured, spans: Sequence[str]) -> str:
    """What one node's output does to the logits, if it is read there at once."""
    target = target_of([node])
    target = node.place.span - 1 if target is None else target
    said = []
    if sign := copies(node, target):
        targets = [f"the token at {span}" for span in spans]
        targets += [relation.replace("their", "its") for relation in RELATIONS]
        targets[len(spans)] = "the token that it looks at"
        said.append(f"{'raises' if sign > 0 else 'lowers'} {targets[target]}")
    if (side := _side([node])) and not (sign and _is_set([node], target)):
        rival = np.isfinite(node.activity.raises[DISTRACTOR])
        said.append(_contrast(side, "the answer", "the distractor" * bool(rival), "s"))
    common = [quote(token) for token, share in node.activity.top_tokens.items() if share >= COMMON]
    if not said and common and node.writes_logits:  # from other nodes, these are mostly noise
        return f"raises {_listed(common)}"
    return "; ".join(said) or "no token of the task"


def quote(text: str, longest: int = LONGEST_QUOTE) -> str:
    """Long text keeps its end, which is where a span's last token stands."""
    shown = " ".join(text.split()) or repr(text)[1:-1].replace(" ", "␣")
    return f"“{shown if len(shown) <= longest else '…' + shown[1 - longest :]}”"


@dataclass(frozen=True)
class Words:
    """The sentences about the groups, in the words of one example.

    `holding` is what `spans_holding` gives for that example, and `own` has the names that the user gave.
    """

    example: Example
    members: Mapping[str, Sequence[Measured]]
    groups: Sequence[Group]
    flows: Sequence[Flow]
    report: Report
    holding: Sequence[Sequence[int | None]]
    own: Container[str]
    twin: str | None  # the example's corrupted prompt, if that is the reference

    def summary(self) -> str:
        """Follows the strongest route back from the logits."""
        prompt = quote("".join(self.example.spans.values()), 200)
        rival = f", and not {self._tokens(DISTRACTOR)}" * bool(self.example.distractors)
        said = [f"Take the prompt {prompt}, which should go on with {self._tokens(ANSWER)}{rival}."]
        said[0] += f" It is compared with {quote(self.twin, 200)}." if self.twin else ""
        last = sorted(
            (each for each in self.groups if each.main and each.writes_logits), key=lambda g: -g.direct
        )
        if not last or last[0].direct <= 0:
            return f"{said[0]} None of the strongest groups writes the answer straight to the prediction."
        route = [last[0]]
        channels: list[str] = []
        while len(channels) < LINKS and (flow := self._feeder(route)):
            route.append(self._group(flow.source))
            channels.append(flow.channel)
        said.append(f"The answer is written mainly by {self._who(route[0])}.")
        for reader, writer, channel in zip(route, route[1:], channels, strict=False):
            said.append(f"{self._agree(reader, READS[channel])} {self._who(writer)}.")
        if last[-1].direct < -0.1 * last[0].direct:
            said.append(f"Part of the answer is taken back by {self._who(last[-1])}.")
        return " ".join(said)

    def coverage(self, explained: int, total: int, alone: float) -> str:
        prompts, report = len(self.report.per_prompt), self.report
        scale = (
            f"On {'this prompt' if prompts == 1 else f'these {prompts} prompts'}, {self._metric} is "
            f"{report.full:z.2f} in the whole model and {report.empty:z.2f} with every part ablated. "
            f"That is a gap of {abs(report.full - report.empty):.2f}, and the circuit restores "
            f"{report.normalized:z.0%} of it."
        )
        if explained == total:
            return f"{scale} Every one of its nodes is explained here."
        which = "the strongest is" if explained == 1 else f"the {explained} strongest are"
        return (
            f"{scale} Of its {total:,} nodes, {which} explained here, "
            f"and without the rest it restores {alone:z.0%}."
        )

    def caption(self, group: Group) -> str:
        """For a box of the figure."""
        action = self._action(group, briefly=True)
        if not action:
            return _layers(self.members[group.name])
        return f"{self._count(group)} {self._where(group, briefly=True)} {action}"

    def paragraph(self, group: Group) -> str:
        nodes = self.members[group.name]
        spans = {node.place.span for node in nodes}
        names = [node.name if len(spans) > 1 else node.name.partition("@")[0] for node in nodes]
        where = self._where(group)
        where += f", in the span {group.span}" * (
            f"span {group.span}" not in where and quote(group.span) not in where
        )
        said = [
            f"{_capital(self._count(group))} ({_listed(names)}) act{self._s(group)} {where}.",
            self._looking(group),
            self._writing(group),
            self._feeding(group),
            self._ablating(group),
        ]
        return " ".join(filter(None, said))

    def _looking(self, group: Group) -> str:
        nodes = self.members[group.name]
        if (target := target_of(nodes)) is None:
            return ""
        share, seen = f"{attention_on(nodes[0], target):.0%} of its attention", self._target(group)
        if self._s(group):
            return f"It puts {share} on {seen}."
        if not _look_alike(nodes):
            return f"The strongest of them puts {share} on {self._target(_leader(group))}."
        return f"They look at {seen}, where {nodes[0].name.partition('@')[0]} puts {share}."

    def _writing(self, group: Group) -> str:
        nodes = self.members[group.name]
        target, parts = target_of(nodes), []
        if sign := _copy_sign(nodes):
            parts.append(f"{'raises' if sign > 0 else 'lowers'} that token")
        if (side := _side(nodes)) and not (sign and _is_set(nodes, target)):
            answer = f"the answer{'s' * (len(self.example.answers) > 1)} ({self._tokens(ANSWER)})"
            rivals = len(self.example.distractors)
            rival = f"the distractor{'s' * (rivals > 1)} ({self._tokens(DISTRACTOR)})" if rivals else ""
            parts.append(_contrast(side, answer, rival, "s"))
        their = self._agree(group, "their")
        said = f"Taken by itself, {their} output {', and '.join(parts)}." if parts else ""
        if not group.writes_logits:
            return said
        said += f" {self._they(group)} write{self._s(group)} straight to the prediction, and so "
        said += f"{'add' if group.direct > 0 else 'take'}{self._s(group)} {abs(group.direct):.2f} "
        said += f"{'to' if group.direct > 0 else 'from'} {self._metric}."
        if odd := [n.name.partition("@")[0] for n in nodes if n.activity.direct * group.direct < 0]:
            said += f" Among them, {_listed(odd)} push{'es' * (len(odd) == 1)} the other way."
        return said.strip()

    def _feeding(self, group: Group) -> str:
        out = [flow for flow in self.flows if flow.source == group.name and flow.target is not None]
        if group.writes_logits or not out:
            return ""
        flow = next((each for each in out if each.score * group.effect > 0), out[0])
        assert flow.target is not None
        reader = PORTS[flow.channel] + self._who(self._group(flow.target), the=True)
        return f"{self._they(group)} work{self._s(group)} through later nodes, and mainly through {reader}."

    def _ablating(self, group: Group) -> str:
        gap = abs(self.report.full - self.report.empty)
        said = (
            f"Ablating {self._agree(group, 'them')} {_moves(self._metric, group.effect)}, "
            f"which is {abs(group.effect) / gap:.0%} of the gap. "
            f"When only the circuit runs, the same ablation {_moves('it', group.needed)}."
        )
        first = (nodes := self.members[group.name])[0]
        if len(nodes) > 2 and first.effect > max(0.8 * group.effect, 0.2 * gap):
            alone = f"Ablating {first.name.partition('@')[0]} alone {_moves('it', first.effect)}"
            said += f" {alone} in the whole model."
        largest = max(group.needed, group.direct)
        if largest > 0.2 * gap and group.effect < largest / 2:
            return f"{said} In the whole model, other nodes make up for much of the loss."
        return said

    def _who(self, group: Group, the: bool = False) -> str:
        if group.name in self.own:
            return f"{quote(group.name, 60)} ({self._count(group)})"
        action = self._action(group, briefly=False)
        return f"{self._count(group, the)} {self._where(group)}" + f" that {action}" * bool(action)

    def _action(self, group: Group, briefly: bool) -> str:
        nodes, s, parts = self.members[group.name], self._s(group), []
        if _look_alike(nodes):
            parts.append(f"look{s} at {self._target(group, briefly)}")
        if not group.writes_logits:
            return "".join(parts)
        if parts and (sign := _copy_sign(nodes)) and _is_set(nodes, target_of(nodes)):
            parts.append(f"{'raise' if sign > 0 else 'lower'}{s} it")
        else:
            answers = self._tokens(ANSWER) if len(self.example.answers) == 1 else "the right answers"
            verb = "raise" if group.direct > 0 else "lower"
            parts.append(
                f"{verb}{s} {answers}" if _side(nodes) * group.direct > 0 else _helps(group.direct, s)
            )
        return " and ".join(parts)

    def _target(self, group: Group, briefly: bool = False) -> str:
        nodes, n_spans = self.members[group.name], len(self.example.spans)
        target = target_of(nodes)
        assert target is not None
        attention = nodes[0].activity.attention
        # A span is also called by the relation that draws the same attention, the most specific one first.
        holding = self.holding[nodes[0].place.span - 1]
        alike = np.isclose(attention, attention[target], rtol=0.15)
        same = (i for i in range(n_spans, len(attention)) if alike[i] and holding[i] == target)
        index = target if target >= n_spans else next(same, None)
        kind = None if index is None else index - len(attention)
        if briefly and group.moves and (target >= n_spans or kind in (ANSWER, DISTRACTOR)):
            kind = None  # the box's name has it, or the word itself says it
        in_full = {} if briefly else PLACES
        relation = "" if kind is None else self._agree(group, in_full.get(kind, RELATIONS[kind]))
        names_own_token = kind == OWN or (kind == COPY and not briefly)
        if group.looks_at is None or (names_own_token and not group.moves):
            return relation or f"the span {list(self.example.spans)[target]}"
        text = self.example.spans[group.looks_at]
        word = quote(text, 14) if briefly and text else self._at(group.looks_at)
        if target >= n_spans and relation:
            return f"{relation} (here {word})"
        return f"{word} ({relation})" if relation else word

    def _feeder(self, route: Sequence[Group]) -> Flow | None:
        """The strongest helpful flow into the route's last group. Heads come first: they say where from."""
        into = [
            flow
            for flow in self.flows
            if flow.target == route[-1].name and flow.score > 0
            if (source := self._group(flow.source)).main and source.layer < route[-1].layer
        ]
        moving = (flow for flow in into if self._group(flow.source).moves and flow.score > into[0].score / 4)
        at_the_start = not (route[-1].moves or route[-1].writes_logits)
        return next(moving, None if at_the_start or not into else into[0])

    def _group(self, name: str) -> Group:
        return next(group for group in self.groups if group.name == name)

    def _count(self, group: Group, the: bool = False) -> str:
        kinds = {"MLP" if node.place.head is None else "head" for node in self.members[group.name]}
        kind = kinds.pop() if len(kinds) == 1 else "node"
        if self._s(group):
            return f"{'the' if the else 'one'} {kind}"
        return f"{'the ' * the}{len(group.nodes)} {kind}s"

    def _they(self, group: Group) -> str:
        """A user's group can mix nodes that write to the logits with nodes that do not."""
        mixed = len({node.writes_logits for node in self.members[group.name]}) > 1
        return "Some of them" if mixed else self._agree(group, "They")

    def _where(self, group: Group, briefly: bool = False) -> str:
        spread = len({node.place.span for node in self.members[group.name]}) > 1
        text = self.example.spans[group.span]
        return f"{'mostly ' * spread}at {quote(text, 14) if briefly and text else self._at(group.span)}"

    def _at(self, span: str) -> str:
        """A span by its words in the example, with its place among the spans that have the same words."""
        text = self.example.spans[span]
        same = [name for name, other in self.example.spans.items() if quote(other) == quote(text)]
        if not text or len(same) > 2:
            return f"the span {span}"
        return ("the earlier ", "the later ")[same.index(span)] * (len(same) > 1) + quote(text)

    def _tokens(self, which: int) -> str:
        tokens = [
            quote(each) for each in (self.example.answers if which == ANSWER else self.example.distractors)
        ]
        return " or ".join(tokens) if len(tokens) <= 3 else f"{tokens[0]}, {tokens[1]} … {tokens[-1]}"

    def _s(self, group: Group) -> str:
        return "s" * (len(group.nodes) == 1)

    def _agree(self, group: Group, phrase: str) -> str:
        """A fixed phrase about several nodes, as it is said of this group. No user's text passes through."""
        return " ".join(SINGULAR.get(word, word) for word in phrase.split()) if self._s(group) else phrase

    @property
    def _metric(self) -> str:
        return METRICS.get(self.report.metric_name, "the metric")


def _look_alike(nodes: Sequence[Measured]) -> bool:
    """Whether all are heads that look where the strongest does. Those of a user's group need not."""
    target = target_of(nodes)
    return target is not None and all(looks_at(node, target) for node in nodes)


def _leader(group: Group) -> Group:
    """For a phrase in the singular."""
    return replace(group, nodes=group.nodes[:1])


def _raised(nodes: Sequence[Measured], target: int) -> float:
    return weighted_mean(nodes, [node.activity.raises[target] for node in nodes])


def _copy_sign(nodes: Sequence[Measured]) -> int:
    target = target_of(nodes)
    raised = 0 if target is None else _raised(nodes, target)
    return int(raised >= CLEAR) - int(raised <= -CLEAR)


def _side(nodes: Sequence[Measured]) -> int:
    """1 if they raise the answers against the distractors, and -1 for the reverse.

    Less will do where the exact direct effect bears it out.
    """
    contrast = _raised(nodes, ANSWER) - _raised(nodes, DISTRACTOR)
    borne_out = nodes[0].writes_logits and contrast * sum(node.activity.direct for node in nodes) > 0
    return int(np.sign(contrast)) if abs(contrast) >= CLEAR / (3 if borne_out else 1) else 0


def _is_set(nodes: Sequence[Measured], target: int | None) -> bool:
    """Whether the token that they look at is itself the one answer or distractor, which says it all."""
    if target is None:
        return False
    raises = nodes[0].activity.raises
    return bool(np.isclose(raises[ANSWER:], raises[target], rtol=1e-3).any())


def _contrast(side: int, answer: str, distractor: str, s: str) -> str:
    if not distractor:
        return f"{'raise' if side > 0 else 'lower'}{s} {answer}"
    return f"raise{s} {answer} above {distractor}" if side > 0 else f"lower{s} {answer} against {distractor}"


def _moves(what: str, fall: float) -> str:
    if abs(fall) < 0.005:
        return f"changes {what} by less than 0.01"
    return f"{'lowers' if fall > 0 else 'raises'} {what} by {abs(fall):.2f}"


def _helps(effect: float, s: str) -> str:
    return f"work{s} {'for' if effect > 0 else 'against'} the answer"


def _layers(nodes: Sequence[Measured]) -> str:
    low, high = (pick(node.place.layer for node in nodes) for pick in (min, max))
    return f"layer {low}" if low == high else f"layers {low}–{high}"


def _listed(items: Sequence[str]) -> str:
    items = [*items[:LISTED], f"{len(items) - LISTED} more"] if len(items) > LISTED + 1 else items
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]
