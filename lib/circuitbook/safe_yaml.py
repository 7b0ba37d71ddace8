"""YAML within limits, since ten short lines of aliases can stand for a billion values."""

import math
from typing import Any, ClassVar

import yaml

MOST_REPEATED = 200_000  # values that aliases may stand for: twenty in each cell of the largest grid
_LETTERS = 50  # of a long text, which count as one more value
TAG_ERRORS = (ValueError, LookupError, AttributeError, RecursionError)  # from the constructors of YAML


class BoundedLoader(yaml.SafeLoader):
    """Counts while it parses, so nothing has been expanded when it refuses."""

    def __init__(self, stream: str | bytes) -> None:
        super().__init__(stream)
        self._sizes: dict[int, float] = {}
        self._values = self._repeated = 0.0

    def compose_node(self, parent: Any, index: Any) -> Any:
        event, before = self.peek_event(), self._values
        node = super().compose_node(parent, index)
        if not isinstance(event, yaml.AliasEvent):
            self._values += 1 + len(getattr(event, "value", "")) // _LETTERS
            self._sizes[id(node)] = self._values - before
            return node
        size = self._sizes.get(id(node), math.inf)  # one that is not finished contains itself
        self._values, self._repeated = self._values + size, self._repeated + size
        if self._repeated > MOST_REPEATED:
            raise yaml.MarkedYAMLError(
                problem=f"its aliases (*name) stand for more than {MOST_REPEATED:,} values, "
                "so write the values without them",
                problem_mark=event.start_mark,  # type: ignore[arg-type]
            )
        return node


class TextLoader(BoundedLoader):
    """YAML that guesses no types: it would read 007 as 7, `no` as False and 1e-3 as text."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [rule for rule in rules if rule[0].endswith((":null", ":merge"))]
        for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:  # YAML would let the later one win, silently
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return node
