"""The forms that Claude's replies take, and the checks that they have to pass."""

from collections.abc import Sequence
from typing import ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from circuitbook.errors import InputError
from circuitbook.tasks.spans import check_names, validate

# Retries quote these, so other wording would miss the replies that are cached.
_UNFINISHED = {
    "max_tokens": "the reply was cut off at its length limit.",
    "refusal": "the request was refused.",
    "schema_enforcement_failed": "the reply did not keep to the required JSON format.",
    "model_context_window_exceeded": "the request and its reply did not fit the context window.",
}


# The forms have no docstrings, since pydantic would send them along in the JSON schema.
class Form(BaseModel):
    model_config = ConfigDict(extra="forbid")  # the API wants additionalProperties: false
    effort: ClassVar[str]  # how hard Claude thinks, which is billed as output


class DescribedSpan(Form):
    name: str
    description: str


class Proposal(Form):
    effort = "medium"  # a few calls, on which all others depend
    spans: list[DescribedSpan]

    def descriptions(self) -> dict[str, str]:
        if not self.spans:
            raise InputError("the schema has no spans.")
        check_names([span.name for span in self.spans])
        return {span.name: span.description for span in self.spans}


class FilledSpan(Form):
    name: str
    tokens: list[int]


class Cut(Form):
    effort = "low"  # a call for each prompt, which only follows the schema
    spans: list[FilledSpan]

    def counts(self, names: Sequence[str], length: int) -> tuple[int, ...]:
        return validate(names, [(span.name, span.tokens) for span in self.spans], length)


F = TypeVar("F", bound=Form)


class Reply(BaseModel):
    """What is kept of one paid call."""

    model: str
    stop_reason: str | None
    text: str
    input_tokens: int
    output_tokens: int

    @property
    def finished(self) -> bool:
        return self.stop_reason == "end_turn"

    @property
    def cut_off(self) -> bool:
        return self.stop_reason == "max_tokens"

    def read(self, form: type[F]) -> F:
        if not self.finished:
            reason = str(self.stop_reason)
            raise InputError(_UNFINISHED.get(reason, f"the reply stopped early ({reason})."))
        try:
            return form.model_validate_json(self.text)
        except ValidationError as error:
            cause = error.errors()[0]["msg"]
            raise InputError(f"the reply is not JSON of the required format ({cause}).") from None
