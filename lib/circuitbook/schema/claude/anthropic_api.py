"""One call to Anthropic's API, and what its failures mean. Only this module sees the key or the SDK."""

import json
import os
from typing import TYPE_CHECKING, Any

from circuitbook.errors import InputError
from circuitbook.schema.claude.replies import Reply

if TYPE_CHECKING:
    from anthropic import Anthropic, APIStatusError

KEY = "ANTHROPIC_API_KEY"
RETRIES = 5  # the SDK's own, with back-off, after a rate limit, a server error or a lost connection
RESUME = "Finished calls are cached, so running again goes on from here."


class EffortRejectedError(Exception):
    """The model takes no effort setting, as some older ones do not. A rejected request is not billed."""


def connect() -> "Anthropic":
    key = os.environ.get(KEY, "").strip()
    if not key:
        raise InputError(
            f"There is no API key, and the cache lacks a reply that this run needs. Set {KEY} in the "
            "environment, or use cb.plan_schema to see what would be sent."
        )
    if not (key.isascii() and key.isprintable()):  # the HTTP library's complaint would quote the key
        raise InputError(f"{KEY} holds a character that no key has. Copy the key again.")
    from anthropic import Anthropic

    return Anthropic(api_key=key, max_retries=RETRIES)


def send(sdk: "Anthropic", request: dict[str, Any]) -> Reply:
    from anthropic import APIConnectionError, APIStatusError

    try:
        message = sdk.messages.create(**request)
        return Reply(
            model=message.model,
            stop_reason=message.stop_reason,
            text="".join(block.text for block in message.content if block.type == "text"),
            input_tokens=message.usage.input_tokens,
            output_tokens=message.usage.output_tokens,
        )
    except APIStatusError as error:
        # The SDK lists no code for this. Whatever its wording, such a message names the setting.
        if error.status_code == 400 and "effort" in request["output_config"] and "effort" in error.message:
            raise EffortRejectedError from None
        problem = _explain(error, request["model"])
    except APIConnectionError:
        problem = f"Cannot reach the API. Check the network, any proxy and ANTHROPIC_BASE_URL. {RESUME}"
    except (AttributeError, json.JSONDecodeError):  # the SDK passes on whatever comes with status 200
        problem = f"The server's answer is not the API's. Check any proxy and ANTHROPIC_BASE_URL. {RESUME}"
    # Raised out here so as not to chain the SDK's error, which holds the key among its headers.
    raise InputError(problem.replace(str(sdk.api_key), "<key>"))


def _explain(error: "APIStatusError", claude: str) -> str:
    status = error.status_code
    if status == 401:
        return f"The API rejected the key (401). Set {KEY} to a valid one."
    if status == 404:
        return (
            f"The API knows no model {claude!r} (404). Give `claude` the name of one that your key may use, "
            "and check ANTHROPIC_BASE_URL if you set it."
        )
    if status == 429:
        return f"The API's rate limit (429) outlasted the retries. Wait, or lower `concurrency`. {RESUME}"
    if status >= 500:
        return f"The API stayed overloaded or down ({status}) through the retries. Try later. {RESUME}"
    return (
        f"The API turned the request down ({status}): {error.api_message or 'no reason given'!r}. "
        f"Check your account's credit and permissions, or choose another `claude`. {RESUME}"
    )
