"""Make a task from a built-in generator, a prompt file, a DataFrame or a Dataset."""

import inspect
import os
import random
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from circuitbook.errors import InputError, unknown, warn, whole_number
from circuitbook.models.model import Model
from circuitbook.schema.aligned import align
from circuitbook.schema.spans import Schema, span_a_token
from circuitbook.tasks import greater_than, ioi, mcqa, sva, winobias
from circuitbook.tasks.batches import progress
from circuitbook.tasks.mib_files import MibFile
from circuitbook.tasks.peap_files import NO_TWIN
from circuitbook.tasks.pieces import row_a_piece
from circuitbook.tasks.prompt_file import Source, read_prompts
from circuitbook.tasks.prompts import UNEQUAL_REMEDY, Cut, Encoder, Prompt, UnequalPair
from circuitbook.tasks.screening import screen, screen_answers, warn_if_guessing
from circuitbook.tasks.spacing import choose_spaces
from circuitbook.tasks.task import REFERENCES, Pair, Task

BUILT_IN = {"ioi": ioi, "greater_than": greater_than, "winobias": winobias, "sva": sva, "mcqa": mcqa}
# Each value of `keep`, with the rules that it tries in turn.
KEEP = {"all": ["all"], "right": ["right"], "top": ["top"], "prefer_top": ["top", "right", "all"]}
FILE_OPTIONS = (
    "n",
    "reference",
    "chat",
    "first_piece",
    "every_piece",
    "drop_unequal",
    "encoding",
    "exact",
    "counterfactual",
)
DEFAULT_PROMPTS = 128
DRAWS_PER_PROMPT = 20
SAMPLE = 32  # prompts screened at a time, and enough to tell a model that guesses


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
    if not isinstance(model, Model):
        raise InputError(f"The second argument is a {type(model).__name__}. Pass what cb.load_model returns.")
    if model.tokenizer is None:
        raise InputError(f"{model.name} has no tokenizer. Pass one to cb.load_model as tokenizer=.")
    if reference is not None and reference not in REFERENCES:
        raise unknown("reference", reference, REFERENCES)
    n = None if n is None else whole_number("n", n, least=1)
    flags = {
        "chat": chat,
        "first_piece": first_piece,
        "every_piece": every_piece,
        "drop_unequal": drop_unequal,
        "exact": exact,
    }
    for flag, value in flags.items():
        if not isinstance(value, bool):
            raise InputError(f"{flag} must be True or False, not {value!r}.")
    if first_piece and every_piece:
        raise InputError("`first_piece` leaves out the pieces that `every_piece` measures. Choose one.")
    if not isinstance(encoding, str | None):
        raise InputError(f"encoding must be a name such as 'cp1250', not {encoding!r}.")
    aligns = options.pop("_aligns", True)  # discover aligns the prompts itself, once it has dealt them
    encoder = Encoder(model, chat, first_piece, every_piece, exact)
    if isinstance(source, str) and (name := source.lower().replace("-", "_")) in BUILT_IN:
        if encoding or exact:
            raise InputError(f"`encoding` and `exact` are for files, and {name} is built in. Leave them out.")
        if counterfactual is not None:
            raise InputError(
                f"`counterfactual` picks a column, and {name} is built in. Leave it out, or give MIB's file."
            )
        rng = random.Random(whole_number("seed", seed, least=0))
        return _built_in(
            name, encoder, n or DEFAULT_PROMPTS, rng, reference or BUILT_IN[name].REFERENCE, options
        )
    if isinstance(source, str) and source.replace("-", "_").isidentifier() and not os.path.exists(source):  # noqa: PTH110
        raise InputError(f"{unknown('task', source, BUILT_IN)} Or give the path of a prompt file.")
    if options:
        raise unknown("option for a prompt file", next(iter(options)), FILE_OPTIONS)
    task = _from_table(source, encoder, n, reference, drop_unequal, encoding, counterfactual)
    mixed_lengths = len({len(task.pairs[rows[0]].clean) for rows in task._by_answer()}) > 1
    return align(model, task) if aligns and mixed_lengths and task._schema.automatic else task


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


def _from_table(
    source: Source,
    encoder: Encoder,
    n: int | None,
    reference: str | None,
    drop_unequal: bool,
    encoding: str | None,
    counterfactual: str | None,
) -> Task:
    model = encoder.model
    prompts, has_ids, notes, peap, mib = read_prompts(
        source, n, encoding=encoding, exact=encoder.exact, counterfactual=counterfactual
    )
    alone = prompts[0].corrupted is None
    reference = reference or (winobias.REFERENCE if peap and peap.winobias and alone else "corrupted")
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
    task = _assemble(name, encoder, prompts, reference, n=n, drop_unequal=drop_unequal)
    if peap and peap.years and task.pairs[0].distractors:
        task = replace(task, metric=greater_than.METRIC)
    if doubts := [prompt.doubt for prompt in prompts[:n] if prompt.doubt]:
        warn(doubts[0] + (f" There are {len(doubts)} such rows." if len(doubts) > 1 else ""))
    _warn_of_notes(encoder)
    by_answer = task._by_answer()
    whole = task[[rows[-1] for rows in by_answer]]  # the row of a last piece holds all the others
    if task.dropped:
        warn(
            f"{len(task.dropped)} of {len(whole) + len(task.dropped)} rows were dropped, since their two "
            f"prompts differ in length. The first is row {next(iter(task.dropped))}; task.dropped has all."
        )
    if mib:
        task = _with_dropped(task, mib, unusable, n)
    places = {prompt.row: prompt.where for prompt in prompts}
    if reference == "corrupted":
        _check_corruption(whole, places)
    _warn_of_repeats(whole, places)
    if has_ids:
        answers = task._pieces(pair.answers[0] for pair in task.pairs[:5])
        warn(
            f"The answers are token ids, and {model.name} reads the first as {answers}. Check that they fit: "
            "ids from another model stand for other words."
        )
    warn_if_guessing(model, task, screen_answers(model, task, max(1, len(whole) // SAMPLE))["right"])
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
            "circuit could be judged on a prompt that it was found on: delete them, or give copies one group."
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
                raise
            dropped[prompt.row] = str(error).removesuffix(f" {UNEQUAL_REMEDY}")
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
        _templates=templates,
        _schema=schema,
        _tokenizer=model.tokenizer,
        _vocabulary_hash=model._vocabulary_hash,
    )
    task = row_a_piece(task, later) if encoder.every_piece else task
    return task._with_own_spans(task._schema)
