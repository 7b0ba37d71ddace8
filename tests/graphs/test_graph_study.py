"""The notebook that judges CIRCUS on a folder of graph files, run on small files of our own."""

import pandas as pd
import pytest
from made_graphs import naive_prune, random_graph

from publishing.tiny_books import PROJECT, cli

VIEWS = [(0.6, 0.99), (0.8, 0.98), (0.9, 0.95)]


def test_a_folder_is_measured_and_gets_no_verdict_without_whole_graphs(tmp_path):
    graphs = [random_graph(seed, features=8) for seed in range(10)]
    (tmp_path / "my graphs").mkdir()
    for number, graph in enumerate(graphs):
        graph.save(tmp_path / "my graphs" / f"{number}.json")
    options = ["-p", "data", tmp_path / "my graphs", "-p", "n", "0", "--out", tmp_path / "out"]
    outcome = cli(PROJECT, "run", "circus/gemma_graphs", *options)
    assert outcome.status == 0, outcome.err

    study = pd.read_csv(tmp_path / "out/tables/study.csv").query("views == '3 views'")
    for graph, (_, row) in zip(graphs, study.iterrows(), strict=True):
        views = [naive_prune(graph, *view) for view in VIEWS]
        weights = graph.to_frame().set_index(["source", "target"])["weight"].abs()
        for name, edges in {"core": set.intersection(*views), "union": set.union(*views)}.items():
            assert row[name] == len(edges)
            assert row[f"{name} by weight"] == pytest.approx(weights[[*edges]].sum() / weights.sum())

    # With no whole graphs, nothing says which way an earlier pruning moved the numbers.
    claims = pd.read_csv(tmp_path / "out/tables/claims.csv")
    assert set(claims["verdict"]) == {"not testable at this scale"}
