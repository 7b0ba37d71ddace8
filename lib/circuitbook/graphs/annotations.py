"""The labels and groups that somebody made in circuit-tracer's or Neuronpedia's viewer: a file's qParams."""

import json
from collections.abc import Collection, Mapping, Sequence
from itertools import chain, count
from typing import Any, NamedTuple

from circuitbook.errors import quoted, warn

NO_SELECTION = {"pinnedIds": [], "supernodes": [], "linkType": "both", "clickedId": "", "sg_pos": ""}
FORMS = {"clerps": "[id, label]", "supernodes": "[name, id, ...]"}


class Annotations(NamedTuple):
    labels: dict[str, str]  # by the viewer's key for a feature
    groups: dict[str, tuple[str, ...]]
    odd: list[tuple[str, Any]]  # the entries that were passed over, after their keys


def read(content: Mapping[str, Any]) -> Annotations:
    """An odd entry does not cost the graph, which is whole without it."""
    found = Annotations({}, {}, [])
    for key in FORMS:
        for entry in _entries(_params(content).get(key)):
            is_text = isinstance(entry, list) and all(type(each) in (str, int) for each in entry)
            if not is_text or not entry or (key == "clerps" and len(entry) != 2):
                found.odd.append((key, entry))
            elif key == "clerps":
                found.labels[str(entry[0])] = str(entry[1])
            else:  # the viewers give every new group the same name
                name = str(entry[0]).strip() or "group"
                names = chain([name], (f"{name} ({number})" for number in count(2)))
                unused = next(each for each in names if each not in found.groups)
                found.groups[unused] = tuple(map(str, entry[1:]))
    return found


def report(odd: Sequence[tuple[str, Any]]) -> None:
    for key, entry in odd[:1]:
        warn(
            f"{len(odd)} of the graph's labels and groups cannot be read, and will not be shown. The first "
            f"is {quoted(entry)} in qParams.{key}. Write each as {FORMS[key]}, with text for each part."
        )


def written(content: Mapping[str, Any], groups: Mapping[str, tuple[str, ...]], stale: Collection[str]) -> Any:
    """The file's own qParams, but for changed groups, and for the labels under the keys that are `stale`."""
    found, params, changes = read(content), _params(content), dict[str, Any]()
    if groups != found.groups:
        pinned, members = _pinned(params), dict.fromkeys(chain(*groups.values()))
        changes["supernodes"] = [[name, *ids] for name, ids in groups.items()]
        # The viewers draw a group only from nodes that are pinned.
        changes["pinnedIds"] = [*pinned, *(member for member in members if member not in pinned)]
    if any(key in found.labels for key in stale):
        labels = [[key, label] for key, label in found.labels.items() if key not in stale]
        changes["clerps"] = json.dumps(labels) if isinstance(params["clerps"], str) else labels
    return NO_SELECTION | params | changes if changes else content.get("qParams", NO_SELECTION)


def for_either_viewer(content: Mapping[str, Any]) -> dict[str, Any]:
    """Neuronpedia refuses the strings and nulls that circuit-tracer's viewer saves in place of lists.

    Neither reads the other's typed labels, so those are left to the nodes.
    """
    params = {key: value for key, value in _params(content).items() if value is not None and key != "clerps"}
    lists = {"pinnedIds": _pinned(params), "supernodes": _entries(params.get("supernodes"))}
    return {**content, "qParams": NO_SELECTION | params | lists}


def _pinned(params: Mapping[str, Any]) -> list[Any]:
    pinned = params.get("pinnedIds") or []
    return pinned.split(",") if isinstance(pinned, str) else _entries(pinned)


def _params(content: Mapping[str, Any]) -> dict[str, Any]:
    params = content.get("qParams")
    return params if isinstance(params, dict) else {}


def _entries(value: Any) -> list[Any]:
    """A list, which circuit-tracer's viewer writes as JSON inside a string."""
    if value and isinstance(value, str):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return [value]
    return value if isinstance(value, list) else [value] if value else []
