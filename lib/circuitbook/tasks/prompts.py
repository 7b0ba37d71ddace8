"""Prompts as text, and their tokenisation into pairs."""

import re
import unicodedata
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from circuitbook.errors import InputError, unknown
from circuitbook.models.model import Model, check_token_ids
from circuitbook.tasks.chat import own_offsets, template_of
from circuitbook.tasks.spans import count_tokens, validate
from circuitbook.tasks.task import Pair

MOST_TOKENS = 8192

TRAILING_SPACE = "A prompt ended in a space, which belongs to the next token. It was moved to the answer."
LEADING_SPACE = "Only one prompt of a pair starts with a space, which changes its first token. It was kept."
MISSING_SPACE = "An answer or distractor was written without its leading space. It was read with one."
END_SPACE = "An answer or distractor ended in a space. It was removed; `exact` keeps it."
TWIN_SPACE = "Only the corrupted prompt of a pair ended in a space. It was removed; `exact` keeps it."
TURN_SPACE = "A prompt in a chat started or ended in white space. It was removed; `exact` keeps it."
LOST_CHARACTER = (
    "An answer or distractor holds \ufffd, which stands for a lost character or for part of one. It was read "
    "as that sign itself: retype it, or give token ids."
)
OWN_SPACE = "A prompt ends in a space. It was kept, since this model writes it apart from the answer."
REPLY_SPACE = "An answer or distractor starts with a space, as a reply in a chat does not. It was removed."
FIRST_PIECE = "An answer or distractor is several tokens. Its first piece stands for it."
UNSEEN = (
    "A prompt holds a character that is hard to see and changes its tokens, such as a no-break space or an "
    "accent apart from its letter. It was kept: retype it unless it is meant."
)
UNSEEN_PIECE = (
    "An answer holds a character that is hard to see, such as a line break at its end or an accent apart "
    "from its letter. It is measured with the rest: retype the answer unless it is meant."
)
UNSEEN_CHARACTERS = re.compile(
    r"[\x00-\x08\x1b\xa0\xad\u200b\u202f\u2060\ufeff\ufffd]|[a-zA-Z][\u0300-\u036f]"
)


class UnequalPair(InputError):
    """A clean and a corrupted prompt that do not line up. The message has the cause, and no remedy."""


@dataclass(frozen=True)
class Prompt:
    """One row of a file or of a built-in task. An answer is a text or a token id."""

    clean: str
    corrupted: str | None
    answers: Sequence[str | int]
    distractors: Sequence[str | int] = ()
    spans: Mapping[str, str] | None = None
    group: str | None = None
    where: str = "A prompt"
    row: Hashable = None
    doubt: str = ""  # a likelier cause for anything that is wrong with the row


class Seam(NamedTuple):
    """Where a prompt meets an answer with no space between: the kind of character on each side."""

    last: str
    first: str
    usually_spaced: bool


class Cut(NamedTuple):
    """How a row's tokens divide.

    Attributes:
        counts: The tokens in each of its spans, if it has any.
        template: A chat template's tokens before and after the prompt.
        later: With `every_piece`, the answer's pieces after the first, which the pair holds.
    """

    counts: tuple[int, ...] | None
    template: tuple[int, int]
    later: tuple[int, ...] = ()


def join_spans(pieces: Mapping[str, str], schemas: Mapping[str, str], schema: str) -> dict[str, str]:
    """The texts of a schema's spans. It is written as words: a piece's name, or `span=piece+piece`."""
    if schema not in schemas:
        raise unknown("schema", schema, schemas)
    spans = (word.partition("=") for word in schemas[schema].split())
    return {
        name: "".join(pieces[piece] for piece in (joined or name).split("+")) for name, _, joined in spans
    }


@dataclass
class Encoder:
    """Tokenises prompts for a model, noting the first place at which it mended each kind of slip."""

    model: Model
    chat: bool = False
    first_piece: bool = False
    every_piece: bool = False
    exact: bool = False
    spaces: dict[Seam, bool] = field(default_factory=dict)  # whether to add one, where the model was asked
    notes: dict[str, str] = field(default_factory=dict)

    def encode(self, prompt: Prompt) -> tuple[Pair, Cut]:
        before, after = self._template
        try:
            ending = self._ending(prompt)
            own = self._trim(prompt.clean) + ending
            text = before + own + after
            clean, offsets = self._tokens(text)
            corrupted = None
            if prompt.corrupted is not None:
                corrupted = self._tokens(before + self._trim(prompt.corrupted) + ending + after)[0]
                if not self.chat and prompt.corrupted.startswith(" ") != prompt.clean.startswith(" "):
                    self.notes.setdefault(LEADING_SPACE, prompt.where)
            self._note_trimming(prompt)
            if unseen := UNSEEN_CHARACTERS.search(f"{own} {prompt.corrupted}"):
                self.notes.setdefault(UNSEEN, f"{prompt.where} ({unseen[0]!a})")
            answers, later = self._answer(prompt, text, clean)
            distractors = self._token_set(prompt, text, clean, prompt.distractors)
            pair = Pair(clean, corrupted, answers, distractors, prompt.group)
            self._check(pair, later)
            return pair, self._cut(prompt, own, clean, offsets)._replace(later=later)
        except InputError as error:
            if prompt.doubt:
                raise InputError(prompt.doubt) from None
            raise type(error)(f"{prompt.where}: {error}") from None

    def readings(self, prompt: Prompt, word: str) -> tuple[tuple[int, ...], ...]:
        """A word's pieces without a space and with one, and the prompt's tokens.

        It gives nothing if the model cannot run them. `encode` then says why.
        """
        if not (text := self._without_start(prompt.clean)):
            return ()
        ids = self._tokens(text)[0]
        bare, spaced = (self._pieces(text, ids, each) for each in (word, f" {word}"))
        fits = len(ids) + max(len(bare), len(spaced)) - 1 <= min(self.model.weights.max_tokens, MOST_TOKENS)
        known = max(ids + bare + spaced, default=0) < self.model.d_vocab
        return (
            (bare, spaced, ids) if len(ids) > (self.model.start_token is not None) and fits and known else ()
        )

    def check_longest(self, prompts: Sequence[Prompt]) -> None:
        """Refuse a prompt that is too long before the others are tokenised."""
        longest = max(prompts, key=lambda prompt: len(prompt.clean))
        try:
            self._check_length(self._tokens(self._trim(longest.clean))[0])
        except InputError as error:
            raise InputError(longest.doubt or f"{longest.where}: {error}") from None

    def text(self, text: str) -> tuple[int, ...]:
        """The tokens of a text as it stands, after exactly one start token or none."""
        return self._tokens(self._without_start(text))[0]

    @cached_property
    def _template(self) -> tuple[str, str]:
        before, after = template_of(self.model) if self.chat else ("", "")
        return self._without_start(before), after

    def _cut(self, prompt: Prompt, own: str, ids: tuple[int, ...], offsets: list[tuple[int, int]]) -> Cut:
        template = 0, 0
        if self.chat:
            start, total = len(self._template[0]), len(offsets)
            before, offsets = own_offsets(offsets, start, start + len(own))
            template = before, total - before - len(offsets)
        if prompt.spans is None:
            return Cut(None, template)
        spans = {name: self._without_start(span) for name, span in prompt.spans.items()}
        if not self.chat and "".join(spans.values()).count("\ufffd") > own.count("\ufffd"):
            return Cut(self._count_decoded(ids[len(ids) - len(offsets) :], spans), template)
        return Cut(count_tokens(own, offsets, spans, final=not self.chat), template)

    def _count_decoded(self, ids: tuple[int, ...], spans: Mapping[str, str]) -> tuple[int, ...]:
        """The counts of exported spans that part inside a character, and so do not spell the prompt."""
        decode, ends = self.model.tokenizer.decode, [0]
        for text in spans.values():
            start = ends[-1]
            stops = range(start, min(len(ids), start + 4 * len(text) + 1) + 1)  # a token a byte at most
            stop = next((stop for stop in stops if decode(ids[start:stop]) == text), None)
            if stop is None:
                raise InputError(f"the span {text[:40]!r} does not match the prompt. Retype the spans.")
            ends.append(stop)
        positions = [(name, range(*bounds)) for name, bounds in zip(spans, pairwise(ends), strict=True)]
        return validate(list(spans), positions, len(ids))

    def _note_trimming(self, prompt: Prompt) -> None:
        twin = prompt.corrupted or ""
        if self.exact:
            return
        if self.chat and (prompt.clean != prompt.clean.strip() or twin != twin.strip()):
            self.notes.setdefault(TURN_SPACE, prompt.where)
        elif twin.endswith(" ") and not prompt.clean.endswith(" "):
            self.notes.setdefault(TWIN_SPACE, prompt.where)

    def _without_start(self, text: str) -> str:
        if self.model.start_token is None:
            return text
        while text.startswith(start := self.model.tokenizer.bos_token):
            text = text.removeprefix(start)
        return text

    def _trim(self, text: str) -> str:
        text = self._without_start(text)
        if not (trimmed := text.strip() if self.chat else text.rstrip(" ")):
            raise _empty()
        return text if self.exact else trimmed

    def _ending(self, prompt: Prompt) -> str:
        """A prompt's last space stays where the answer cannot take it, as before a digit in some models."""
        words = [each for each in (*prompt.answers, *prompt.distractors) if isinstance(each, str)]
        if self.exact or self.chat or not words or not prompt.clean.endswith(" "):
            return ""
        text = self._trim(prompt.clean)
        trimmed, spaced = self._tokens(text)[0], self._tokens(text + " ")[0]
        longer = (self._tokens(f"{text} {word.strip(' ')}")[0] for word in words)
        if spaced == trimmed or any(ids == spaced or ids[: len(spaced)] != spaced for ids in longer):
            return ""
        self.notes.setdefault(OWN_SPACE, prompt.where)
        return " "

    def _tokens(self, text: str) -> tuple[tuple[int, ...], list[tuple[int, int]]]:
        if not text:
            raise _empty()
        encoded = self.model.tokenizer(
            text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        start = () if self.model.start_token is None else (self.model.start_token,)
        return (*start, *encoded["input_ids"]), encoded["offset_mapping"]

    def _answer(
        self, prompt: Prompt, text: str, ids: tuple[int, ...]
    ) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The right next tokens, and the pieces that follow."""
        answer, *others = prompt.answers
        if self.every_piece and isinstance(answer, str) and not others:
            pieces = self._pieces(text, ids, self._spaced(prompt, text, answer))
            if unseen := UNSEEN_CHARACTERS.search(answer) or re.search(r"(?<=\S)\s+$", answer):
                self.notes.setdefault(UNSEEN_PIECE, f"{prompt.where} ({unseen[0]!a})")
            if pieces:
                return pieces[:1], pieces[1:]
        return self._token_set(prompt, text, ids, prompt.answers), ()

    def _token_set(
        self, prompt: Prompt, text: str, ids: tuple[int, ...], answers: Sequence[str | int]
    ) -> tuple[int, ...]:
        tokens = (
            each if isinstance(each, int) else self._next_token(prompt, text, ids, each) for each in answers
        )
        return tuple(dict.fromkeys(tokens))

    def _spaced(self, prompt: Prompt, text: str, answer: str) -> str:
        """The answer as it follows the prompt, whichever of the two had the space between them, if either."""
        if "\ufffd" in answer and not self.every_piece:
            self.notes.setdefault(LOST_CHARACTER, prompt.where)
        if self.exact:
            return answer
        if answer.endswith(" ") and answer.strip():
            self.notes.setdefault(END_SPACE, prompt.where)
            answer = answer.rstrip(" ")
        if self.chat:
            if text[-1].isspace() and answer.startswith(" ") and answer.strip():
                self.notes.setdefault(REPLY_SPACE, prompt.where)
                return answer.lstrip(" ")
        elif text.endswith(" "):
            return answer.lstrip(" ")
        elif prompt.clean.endswith(" "):
            self.notes.setdefault(TRAILING_SPACE, prompt.where)
            return " " + answer.lstrip(" ")
        elif (seam := seam_of(prompt, answer)) and self.spaces.get(seam, seam.usually_spaced):
            if seam not in self.spaces:
                self.notes.setdefault(MISSING_SPACE, prompt.where)
            return " " + answer
        return answer

    def _pieces(self, text: str, ids: tuple[int, ...], answer: str) -> tuple[int, ...]:
        """Tokenised after the prompt, since some tokenizers treat the start of a text differently."""
        longer = self._tokens(text + answer)[0]
        if longer[: len(ids)] != ids:
            # The two merge. Alone, the answer would get a space from SentencePiece, so it starts a line.
            ids, longer = self._tokens("\n")[0], self._tokens("\n" + answer)[0]
        if longer[: len(ids)] == ids:
            return longer[len(ids) :]
        return tuple(self.model.tokenizer(answer, add_special_tokens=False)["input_ids"])

    def _next_token(self, prompt: Prompt, text: str, ids: tuple[int, ...], word: str) -> int:
        answer = self._spaced(prompt, text, word)
        pieces = self._pieces(text, ids, answer)
        if len(pieces) == 1:
            return pieces[0]
        only_answer = list(prompt.answers) == [word]
        if not pieces:
            remedy = "Choose a word that is one token."
        elif not self.model.tokenizer.decode(pieces[:1]).strip():
            remedy = "End the prompt with that white space, so that the word comes next."
            if only_answer:
                remedy += " Or measure all its pieces with `every_piece`."
        elif self.first_piece:
            self.notes.setdefault(FIRST_PIECE, f"{prompt.where} ({self._show(pieces)})")
            return pieces[0]
        elif self.every_piece:
            remedy = "For `every_piece` to measure it, make it the row's only answer."
        elif only_answer:
            remedy = (
                "Measure all its pieces with `every_piece` or the first with `first_piece`, or choose a word "
                "that is one token."
            )
        else:
            remedy = "Choose a word that is one token, or measure its first piece with `first_piece`."
        if answer == f" {word}":
            remedy += " Its leading space was added; `exact` takes it as typed."
        raise InputError(
            f"{answer!r} is {len(pieces)} tokens for this model, {self._show(pieces)}, and only the "
            f"next token is measured. {remedy}"
        )

    def _check_length(self, ids: Sequence[int], what: str = "the prompt") -> None:
        for taker, limit in [("the model", self.model.weights.max_tokens), ("Circuitbook", MOST_TOKENS)]:
            if len(ids) > limit:
                raise InputError(f"{what} has {len(ids)} tokens, and {taker} takes {limit}. Shorten it.")

    def _check(self, pair: Pair, later: tuple[int, ...]) -> None:
        ids = (*pair.clean, *(pair.corrupted or ()), *pair.answers, *later, *pair.distractors)
        if outside := [token for token in ids if not 0 <= token < self.model.d_vocab]:
            added = self.model.tokenizer.added_tokens_decoder  # for these, the remedy is another
            check_token_ids(self.model, [token for token in outside if token in added])
            raise InputError(
                f"the token id {outside[0]} is outside this model's vocabulary of {self.model.d_vocab}. "
                "It probably comes from another model: give answers as text, or load that model."
            )
        self._check_length(pair.clean)
        self._check_length(pair.clean + later, "the prompt with all but the last piece of its answer")
        if pair.corrupted is not None and len(pair.corrupted) != len(pair.clean):
            raise UnequalPair(
                f"the clean prompt has {len(pair.clean)} tokens, {self._show(pair.clean)}, and the corrupted "
                f"one {len(pair.corrupted)}, {self._show(pair.corrupted)}."
            )
        if shared := [token for token in pair.answers if token in pair.distractors]:
            what = "is, or is the first piece of," if self.first_piece else "is"
            raise InputError(f"{self._show(shared)} {what} both answer and distractor. Change one of them.")

    def _show(self, ids: Sequence[int]) -> str:
        return repr([self.model.tokenizer.decode([token]) for token in ids])


def _empty() -> InputError:
    return InputError("a prompt is empty. Fill it in, or delete the row.")


def seam_of(prompt: Prompt, word: str) -> Seam | None:
    """None if no space can be missing: one is there, say, or the row has the same word with one too."""
    last, first = prompt.clean[-1:], word[:1]
    if not last.strip() or not first.strip() or f" {word}" in (*prompt.answers, *prompt.distractors):
        return None
    if last in "([{" and first.isalnum() and f"{last} " not in prompt.clean:
        return None  # a word follows its bracket directly, unless the prompt sets brackets apart
    return Seam(_kind(last), _kind(first), _usually_spaced(prompt.clean, word))


def _kind(character: str) -> str:
    return "digit" if character.isdigit() else "letter" if character.isalnum() else character


def _usually_spaced(prompt: str, answer: str) -> bool:
    """Whether the answer looks like a new word. After digits or an opening mark it does not."""
    last, first = prompt[-1], answer[:1]
    unspaced_script = unicodedata.east_asian_width(last) in "WF"
    opens = last in "([{<$£€#@/-_\u201c\u2018" or (last in "\"'`" and prompt[-2:-1] in " \n(=[")
    continues_number = last.isdigit() and first.isdigit()
    return first.isalnum() and not (unspaced_script or opens or continues_number)
