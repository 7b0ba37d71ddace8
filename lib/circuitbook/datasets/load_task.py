"""Make a task from a built-in generator, a prompt file, a DataFrame or a Dataset."""

import inspect
import os
import random
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from circuitbook.batching.batches import progress
from circuitbook.datasets import greater_than, ioi, mcqa, sva, winobias
from circuitbook.datasets.files.mib import MibFile
from circuitbook.datasets.files.peap_authors import NO_TWIN
from circuitbook.datasets.files.prompt_file import Source, read_prompts
from circuitbook.datasets.pieces import row_a_piece
from circuitbook.datasets.screening import screen, screen_answers, warn_if_guessing
from circuitbook.datasets.spacing import choose_spaces
from circuitbook.errors import InputError, unknown, warn, whole_number
from circuitbook.models.model import Model
from circuitbook.schema.aligned import align
from circuitbook.tasks.prompts import Cut, Encoder, Prompt, UnequalPair
from circuitbook.tasks.spans import Schema, span_a_token
from circuitbook.tasks.task import REFERENCES, Pair, Task, rows_by_answer, token_texts, with_own_spans

BUILT_IN = {"ioi": ioi, "greater_than": greater_than, "winobias": winobias, "sva": sva, "mcqa": mcqa}
# Each value of `keep`, with the rules that it tries in turn.
KEEP = {"all": ["all"], "right": ["right"], "top": ["top"], "prefer_top": ["top", "right", "all"]}
DEFAULT_PROMPTS = 128
DRAWS_PER_PROMPT = 20
SAMPLE = 32  # prompts screened at a time, and enough to tell a model that guesses


@dataclass
class Options:
    """The arguments of `load_task`, which describes them."""

    n: int | None
    seed: int
    reference: str | None
    chat: bool
    first_piece: bool
    every_piece: bool
    drop_unequal: bool
    encoding: str | None
    exact: bool
    counterfactual: str | None

    def __post_init__(self) -> None:
        if self.reference is not None and self.reference not in REFERENCES:
            raise unknown("reference", self.reference, REFERENCES)
        self.n = None if self.n is None else whole_number("n", self.n, least=1)
        for flag in ("chat", "first_piece", "every_piece", "drop_unequal", "exact"):
            if not isinstance(value := getattr(self, flag), bool):
                raise InputError(f"{flag} must be True or False, not {value!r}.")
        if self.first_piece and self.every_piece:
            raise InputError("`first_piece` leaves out the pieces that `every_piece` measures. Choose one.")
        if not isinstance(self.encoding, str | None):
            raise InputError(f"encoding must be a name such as 'cp1250', not {self.encoding!r}.")


def load_task(
    source: Source,
    model: Model,
    *,
    n: int | None = None,
    seed: int = 0,
    reference: str | None = None,
    chat: bool = False,
    first_piece: bool = False,
    every_piece: bool = False,
    drop_unequal: bool = False,
    encoding: str | None = None,
    exact: bool = False,
    counterfactual: str | None = None,
    **options: Any,
) -> Task:
    """Load prompts and tokenise them for `model`.

    Args:
        source: `ioi`, `greater_than`, `winobias`, `sva`, `mcqa`, the path of a prompt file, or a DataFrame
            or `datasets.Dataset` with its columns or with MIB's. Of a pair of files in PEAP's layout, give
            the clean one.
        n: How many prompts: by default 128 of a built-in task and all of a file, else its first `n`.
        seed: Draws a built-in task's prompts.
        reference: What stands in for an edge outside a circuit: the `corrupted` prompt's activation,
            the `mean` by span, or `zero`. The default is `corrupted`, and `mean` for `winobias`.
        chat: Put each prompt in the model's chat template, as the user's turn. The answer is then the
            first token of the reply.
        first_piece: Let the first piece stand for an answer or distractor of several tokens.
        every_piece: Give each token of an answer a row, with the earlier ones appended to both prompts. The
            rows share a group, and their `log_prob` adds up to the answer's. Distractors are not used.
        drop_unequal: Leave out the rows of a file whose two prompts differ in length, and list them in
            `task.dropped`.
        encoding: The encoding of a text file, such as `cp1250`. By default it is detected.
        exact: Take the cells as typed. By default stray spaces are mended, and an answer without a leading
            space gets one if the model finds that likelier.
        counterfactual: Which column `NAME_counterfactual` holds the corrupted prompts, such as `abc` in MIB's
            IOI. The default is the one that MIB uses for the task.
        **options: A built-in task's `keep` (`all`; `right`, the default, where the model prefers the
            answer to the distractor; `top`, where the answer is its top token; `prefer_top`, which falls
            back on `right` and then `all` if too few pass), and the task's own, which docs/prompts.md lists.
    """
    given = Options(
        n, seed, reference, chat, first_piece, every_piece, drop_unequal, encoding, exact, counterfactual
    )
    task = read_task(source, model, given, options)
    mixed_lengths = len({len(task.pairs[rows[0]].clean) for rows in rows_by_answer(task)}) > 1
    return align(model, task) if mixed_lengths and task.schema.automatic else task


def read_task(source: Source, model: Model, given: Options, own: dict[str, Any]) -> Task:
    """`load_task`, short of aligning prompts that have no spans. `own` has a built-in task's options."""
    if not isinstance(model, Model):
        raise InputError(f"The second argument is a {type(model).__name__}. Pass what cb.load_model returns.")
    if model.tokenizer is None:
        raise InputError(f"{model.name} has no tokenizer. Pass one to cb.load_model as tokenizer=.")
    encoder = Encoder(model, given.chat, given.first_piece, given.every_piece, given.exact)
    if isinstance(source, str) and (name := source.lower().replace("-", "_")) in BUILT_IN:
        if given.encoding or given.exact:
            raise InputError(f"`encoding` and `exact` are for files, and {name} is built in. Leave them out.")
        if given.counterfactual is not None:
            raise InputError(
                f"`counterfactual` picks a column, and {name} is built in. Leave it out, or give MIB's file."
            )
        rng = random.Random(whole_number("seed", given.seed, least=0))
        reference = given.reference or BUILT_IN[name].REFERENCE
        return _built_in(name, encoder, given.n or DEFAULT_PROMPTS, rng, reference, own)
    if isinstance(source, str) and source.replace("-", "_").isidentifier() and not os.path.exists(source):  # noqa: PTH110
        raise InputError(f"{unknown('task', source, BUILT_IN)} Or give the path of a prompt file.")
    if own:
        raise unknown(
            "option for a prompt file", next(iter(own)), [each for each in vars(given) if each != "seed"]
        )
    return _from_table(source, encoder, given)


def _built_in(name: str, encoder: Encoder, n: int, rng: random.Random, reference: str, options: dict) -> Task:
    model, module = encoder.model, BUILT_IN[name]
    _check_options(name, module, options)
    if encoder.every_piece:
        raise InputError(f"The answers of {name} are one token each. Leave `every_piece` out.")
    if not isinstance(keep := options.pop("keep", "right"), str) or keep not in KEEP:
        raise unknown("keep rule", keep, KEEP)
    wanted = KEEP[keep][0]
    limit = max(DRAWS_PER_PROMPT * n, SAMPLE)
    stream = _distinct(islice(module.draw(model, rng, **options), limit))
    drawn: list[Prompt] = []
    passed: dict[str, list[bool]] = {rule: [] for rule in KEEP[keep]}
    right = []
    with progress("Drawing prompts", n, "prompt") as bar:
        while sum(passed[wanted]) < n and (chunk := list(islice(stream, SAMPLE))):
            if keep == "all" and drawn:
                passed["all"] += [True] * len(chunk)
            else:
                verdicts = screen(model, _assemble(name, encoder, chunk, reference))
                for rule, so_far in passed.items():
                    so_far += verdicts[rule].tolist()
                right.append(verdicts["right"])
            drawn += chunk
            bar.update(min(sum(passed[wanted]), n) - bar.n)
    used = next((rule for rule in passed if sum(passed[rule]) >= n), wanted)
    kept = [prompt for prompt, passes in zip(drawn, passed[used], strict=True) if passes]
    if len(kept) < n:
        raise InputError(
            f"Only {len(kept)} different prompts passed keep={keep!r} on {model.name} in {limit} draws, and "
            f"{n} are needed. Ask for fewer, or use keep='all' or a model that can do the task."
        )
    if used != wanted:
        warn(
            f"The answer is the top token of {model.name} on only {sum(passed[wanted])} of {len(drawn)} "
            f"prompts, so keep={used!r} was used. Hard faithfulness says little on such prompts: go by KL."
        )
    task = _assemble(name, encoder, kept[:n], reference)
    _warn_of_notes(encoder)
    warn_if_guessing(model, task, torch.cat(right))
    return replace(task, metric=module.METRIC, kept=len(kept) / len(drawn), rows=tuple(range(n)))


def _check_options(name: str, module: ModuleType, options: dict) -> None:
    parameters = inspect.signature(module.draw).parameters.values()
    known = ["keep", *(each.name for each in parameters if each.kind is each.KEYWORD_ONLY)]
    for option in options:
        if option not in known:
            raise unknown(f"{name} option", option, known)


def _distinct(prompts: Iterator[Prompt]) -> Iterator[Prompt]:
    """A repeated prompt could fall on both sides of a split."""
    seen = set()
    for prompt in prompts:
        if prompt.clean not in seen:
            seen.add(prompt.clean)
            yield prompt


def _from_table(source: Source, encoder: Encoder, given: Options) -> Task:
    model, n = encoder.model, given.n
    prompts, has_ids, notes, peap, mib = read_prompts(
        source, n, encoding=given.encoding, exact=given.exact, counterfactual=given.counterfactual
    )
    alone = prompts[0].corrupted is None
    reference = given.reference or (winobias.REFERENCE if peap and peap.winobias and alone else "corrupted")
    if peap:
        prompts = peap.fit(model, prompts)
        if alone and reference == "corrupted":
            raise InputError(NO_TWIN)
    for note in notes:  # first, since they may explain a refusal
        warn(note)
    if mib:
        encoder.exact |= not encoder.chat  # a prompt of arithmetic may end in a space, and MIB keeps it
        prompts, unusable = mib.fit(encoder, prompts)
    encoder.check_longest(prompts[:n])
    if encoder.every_piece and prompts[0].distractors:
        warn("The distractors are not used, since `every_piece` measures the answer's log-probability.")
        prompts = [replace(prompt, distractors=()) for prompt in prompts]
    name = Path(source).name if isinstance(source, str | os.PathLike) else "table"
    choose_spaces(encoder, prompts[:n])
    task = _assemble(name, encoder, prompts, reference, n=n, drop_unequal=given.drop_unequal)
    if peap and peap.years and task.pairs[0].distractors:
        task = replace(task, metric=greater_than.METRIC)
    if doubts := [prompt.doubt for prompt in prompts[:n] if prompt.doubt]:
        warn(doubts[0] + (f" There are {len(doubts)} such rows." if len(doubts) > 1 else ""))
    _warn_of_notes(encoder)
    # The row of a last piece holds all the others.
    complete = task[[rows[-1] for rows in rows_by_answer(task)]]
    if task.dropped:
        warn(
            f"{len(task.dropped)} of {len(complete) + len(task.dropped)} rows were dropped, since their "
            f"two prompts differ in length. The first is row {next(iter(task.dropped))}; "
            "task.dropped has all."
        )
    if mib:
        task = _with_dropped(task, mib, unusable, n)
    places = {prompt.row: prompt.where for prompt in prompts}
    if reference == "corrupted":
        _check_corruption(complete, places)
    _warn_of_repeats(complete, places)
    if has_ids:
        answers = token_texts(task, [pair.answers[0] for pair in task.pairs[:5]])
        warn(
            f"The answers are token ids, and {model.name} reads the first as {answers}. Check that they fit: "
            "ids from another model stand for other words."
        )
    warn_if_guessing(model, task, screen_answers(model, task, max(1, len(complete) // SAMPLE))["right"])
    return task


def _with_dropped(task: Task, mib: MibFile, unusable: dict[Hashable, str], n: int | None) -> Task:
    """Count MIB's unusable rows among the dropped ones, as far as `n` made loading read."""
    rows, used = list(mib.rows), len(set(task.rows))
    read = rows[: rows.index(task.rows[-1]) + 1] if used == n else rows
    if reasons := [unusable[row] for row in read if row in unusable]:
        warn(
            f"{len(reasons)} of {len(read)} rows cannot be used, and were dropped; task.dropped has all. "
            f"The first is {reasons[0]}"
        )
    every = {**task.dropped, **unusable}
    return replace(task, dropped={row: every[row] for row in read if row in every}, kept=used / len(read))


def _check_corruption(task: Task, places: dict[Hashable, str]) -> None:
    if task.pairs[0].corrupted is None:
        raise InputError(
            "There is no corrupted column. Add one, or use reference='mean' or reference='zero'."
        )
    equal = [row for row, pair in zip(task.rows, task.pairs, strict=True) if pair.clean == pair.corrupted]
    if len(equal) == len(task):
        raise InputError(
            "Every corrupted prompt equals its clean one, so no edge would matter. "
            "In the corrupted prompts, change the words that decide the answer."
        )
    if equal:
        warn(
            f"{places[equal[0]]}: the clean and corrupted prompts are equal, as in {len(equal)} of "
            f"{len(task)} rows. Any circuit gets these right, so change or delete them."
        )


def _warn_of_repeats(task: Task, places: dict[Hashable, str]) -> None:
    """A repeated row could fall on both sides of a split, unless a group holds its copies together."""
    firsts: dict[Pair, tuple[Hashable, str | None]] = {}
    repeats = []
    for row, pair in zip(task.rows, task.pairs, strict=True):
        first, group = firsts.setdefault(pair._replace(group=None), (row, pair.group))
        if first != row and (group is None or group != pair.group):
            repeats.append((row, first))
    if repeats:
        row, first = repeats[0]
        warn(
            f"{places[row]} repeats row {first}, and {len(repeats)} of {len(task)} rows are such repeats. A "
            "circuit could be judged on a prompt that it was found on: delete them, or give copies one "
            "group.",
            topic="repeats",
        )


def _warn_of_notes(encoder: Encoder) -> None:
    for note, where in encoder.notes.items():
        warn(f"{note} First at {where}; task.to_frame() shows the tokens in use.")


def _assemble(
    name: str,
    encoder: Encoder,
    prompts: Sequence[Prompt],
    reference: str,
    *,
    n: int | None = None,
    drop_unequal: bool = False,
) -> Task:
    """The task of the first `n` prompts that are not dropped."""
    model, dropped = encoder.model, {}
    encoded: list[tuple[Hashable, Pair, Cut]] = []
    for prompt in prompts:
        try:
            encoded.append((prompt.row, *encoder.encode(prompt)))
        except UnequalPair as error:
            if not drop_unequal:
                raise InputError(
                    f"{error} Patching needs them to line up: change a word, or leave such rows out with "
                    "`drop_unequal`."
                ) from None
            dropped[prompt.row] = str(error)
        if len(encoded) == n:
            break
    if not encoded:
        raise InputError(
            f"No row is left, since every pair differs in length. {dropped[prompts[0].row]} "
            "Change words until the two line up."
        )
    rows, pairs, cuts = zip(*encoded, strict=True)
    counts, templates, later = zip(*cuts, strict=True)
    start = model.start_token is not None
    lengths = [len(pair.clean) - start - sum(cut.template) for _, pair, cut in encoded]
    schema = Schema(tuple(spans), counts) if (spans := prompts[0].spans) else span_a_token(lengths)
    task = Task(
        name=name,
        pairs=pairs,
        reference=reference,
        metric="logit_diff" if pairs[0].distractors else "log_prob",
        kept=len(pairs) / (len(pairs) + len(dropped)),
        start_token=model.start_token,
        rows=rows,
        dropped=dropped,
        chat=encoder.chat,
        templates=templates,
        schema=schema,
        tokenizer=model.tokenizer,
        vocabulary_hash=model.vocabulary_hash,
    )
    task = row_a_piece(task, later) if encoder.every_piece else task
    return with_own_spans(task, task.schema)
