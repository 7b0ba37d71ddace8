"""Paid replies on disk, a file each."""

import hashlib
import json
from pathlib import Path

from circuitbook.errors import InputError
from circuitbook.schema.claude.replies import Reply
from circuitbook.storage import write_atomically

FORMAT = "circuitbook.claude_reply"
FORMAT_VERSION = 1


def entry(folder: Path, identity: object) -> Path:
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
    return folder / f"{digest}.json"


def load(path: Path) -> Reply | None:
    """The stored reply, or None if it is missing or damaged."""
    try:
        content = json.loads(path.read_bytes())
        version = content["format_version"]
        if version <= FORMAT_VERSION:
            return Reply.model_validate(content["reply"])
    except (OSError, ValueError, KeyError, TypeError):
        return None
    raise InputError(
        f"The cached reply {path} has format version {version}, which is newer than this Circuitbook "
        f"reads ({FORMAT_VERSION}). Upgrade Circuitbook, or give another folder as `cache`."
    )


def save(path: Path, reply: Reply) -> None:
    content = {"format": FORMAT, "format_version": FORMAT_VERSION, "reply": reply.model_dump()}
    write_atomically(path, json.dumps(content, indent=1))


def check_writable(folder: Path) -> None:
    """Find out before paying for a reply that could not be kept."""
    write_atomically(folder / ".write-test", "").unlink(missing_ok=True)
