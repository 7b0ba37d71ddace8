"""What `make bench` does around its timings. Nothing here is timed."""

import json
import math
from importlib import import_module
from pathlib import Path

import pytest


@pytest.fixture
def timing(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return lambda name: import_module(f"timing.{name}")


@pytest.mark.parametrize(
    "theirs", [{"a": 1.0, "b": 2.01}, {"a": 1.0, "b": math.nan}, {"a": 1.0}, {"a": 1.0, "b": 2.0, "c": 0.0}]
)
def test_a_peer_with_other_scores_ends_the_run(timing, theirs):
    compare, ours = timing("agreement").largest_difference, {"a": 1.0, "b": 2.0}
    assert compare("Scores", ours, {"b": 2.0, "a": 1.0002}) == pytest.approx(2e-4)
    with pytest.raises(SystemExit, match="Scores differ"):
        compare("Scores", ours, theirs)


def test_a_part_measured_again_replaces_only_itself(timing, tmp_path):
    path = tmp_path / "speed.json"
    for name, run in [("ours", 1), ("peers", 2), ("ours", 3)]:
        timing("figures").store_part(path, name, {"run": run})
    assert json.loads(path.read_bytes())["parts"] == {"ours": {"run": 3}, "peers": {"run": 2}}


@pytest.mark.parametrize("content", ["mine", "[]", '{"format": "circuitbook.speed", "format_version": 2}'])
def test_what_is_in_the_way_is_left_alone(timing, tmp_path, content):
    path = tmp_path / "speed.json"
    path.write_text(content, "utf-8")
    with pytest.raises(SystemExit, match="another path"):
        timing("figures").store_part(path, "ours", {})
    with pytest.raises(SystemExit, match="holds something else"):
        timing("peer_environment").peer_python(tmp_path)
    assert [file.read_text("utf-8") for file in tmp_path.iterdir()] == [content]
