"""What Neuronpedia and circuit-tracer's viewer ask of a file, with the names that their source expects."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from made_graphs import random_graph
from test_graph_files import annotated, labels_of, theirs

import circuitbook as cb

GRAPH = replace(random_graph(layers=2, features=2), model="openai-community/gpt2", dictionary="neurons")
LOCAL = "circuit-tracer"


def read(path):
    return json.loads(path.read_bytes())


def loaded(content, folder):
    (folder / "given.json").write_text(json.dumps(content), encoding="utf-8")
    return cb.load_graph(folder / "given.json")


@pytest.fixture
def about(tmp_path):
    def about(graph=GRAPH, name="graph.json", format="neuronpedia", **changes):
        return read(replace(graph, **changes).save(tmp_path / name, format=format))["metadata"]

    return about


@pytest.mark.parametrize(
    ("model", "scan"),
    [
        ("openai-community/gpt2", "gpt2-small"),
        ("gpt2", "gpt2-small"),
        ("EleutherAI/pythia-70m-deduped", "pythia-70m-deduped"),
        ("Qwen/Qwen2.5-1.5B-Instruct", "qwen2.5-1.5b-it"),
        ("meta-llama/Llama-3.1-8B", "llama3.1-8b"),
        ("google/gemma-2-2b-it", "gemma-2-2b-it"),
        ("someone/gpt2", "gpt2"),
        ("C:\\models\\my run\\", "my-run"),
        ("Registered_by-me", "Registered_by-me"),
        ("", "model"),
    ],
)
def test_scan_is_neuronpedias_id_and_the_models_name_comes_back(model, scan, about, tmp_path):
    graph = replace(GRAPH, model=model)
    for format in ("neuronpedia", LOCAL):
        graph = cb.load_graph(graph.save(tmp_path / "first.json", format=format))
        assert (graph.model, graph.dictionary, about(graph)["scan"]) == (model, "neurons", scan)
    assert about(graph, model="Qwen/Qwen3-4B")["scan"] == "qwen3-4b"


@pytest.mark.parametrize("format", ["neuronpedia", LOCAL])
def test_every_node_has_what_the_schema_requires_and_the_viewer_reads(format, tmp_path):
    saved = read(GRAPH.save(tmp_path / "graph.json", format=format))
    texts, nodes = ("node_id", "layer", "feature_type", "jsNodeId", "clerp"), saved["nodes"]
    for node in nodes:
        assert {type(node[key]) for key in texts} == {str} and type(node["feature"]) is int
        assert node["ctx_idx"] in range(len(saved["metadata"]["prompt_tokens"]))
        if node["feature_type"] == "logit":  # the viewer fails on a label without a probability
            assert float(node["clerp"].split("(p=")[1][:-1]) == pytest.approx(node["token_prob"], abs=1e-3)
        else:  # and hides a node beyond the threshold
            assert node["influence"] <= saved["metadata"]["node_threshold"]
    assert len({(node["layer"], node["feature"], node["ctx_idx"]) for node in nodes}) == len(nodes)
    ends = {link[end] for link in saved["links"] for end in ("source", "target")}
    assert ends <= {node["node_id"] for node in nodes}


def test_graphs_do_not_share_a_slug(about):
    made = [about(), about(name="b.json"), about(GRAPH.prune()), about(prompt="你好"), about(prompt="再见")]
    slugs = {each["slug"] for each in made}
    assert len(slugs) == len(made) and all(re.fullmatch("[a-z0-9-]+", slug) for slug in slugs)
    assert about() == made[0]


def test_a_file_from_the_first_release_is_saved_by_neuronpedias_rules(about, tmp_path):
    content = read(GRAPH.save(tmp_path / "graph.json"))
    content["metadata"]["scan"] = content["metadata"].pop("circuitbook")["model"]
    graph = loaded(content, tmp_path)
    assert (graph.model, about(graph)["scan"]) == ("openai-community/gpt2", "gpt2-small")


def test_another_tools_file_keeps_its_scan(about, tmp_path):
    content = theirs()
    content["metadata"] |= {"scan": "lab/set", "schema_version": 1}
    graph = loaded(content, tmp_path)
    for format in ("neuronpedia", LOCAL, "neuronpedia"):
        assert about(graph, format=format)["scan"] == "lab/set"
        graph = cb.load_graph(tmp_path / "graph.json")


@pytest.mark.parametrize(("version", "scan"), [(1, "lab/set"), (None, "toy")])
def test_neuronpedias_file_opens_on_its_repository_if_it_is_numbered_alike(version, scan, about, tmp_path):
    content = theirs()
    content["metadata"] |= {"info": {"transcoder_set": "lab/set"}, "schema_version": version}
    assert about(loaded(content, tmp_path), format=LOCAL)["scan"] == scan
    assert about(cb.load_graph(tmp_path / "graph.json"))["scan"] == "toy"


def test_only_published_transcoders_are_looked_up(about, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs" / "a").mkdir(parents=True)
    gemma, own = replace(GRAPH, model="google/gemma-2-2b"), ["neurons", "", "runs/a", "runs-a", "../a/b"]
    scans = {about(gemma, format=LOCAL, dictionary=name)["scan"] for name in own}
    assert len(scans) == len(own) and all(re.fullmatch(r"\./[\w.-]+", scan) for scan in scans)
    for metadata in (about(gemma, dictionary=name) for name in own):
        assert metadata["schema_version"] == 1 and "source_set" not in json.dumps(metadata)

    published = replace(gemma, dictionary="mntss/clt-gemma-2-2b-2.5M")
    assert about(published)["feature_details"] == {"neuronpedia_source_set": "clt-hp"}
    assert "feature_details" not in about(published, model="google/gemma-2-2b-it")
    assert about(published, format=LOCAL)["scan"] == "mntss/clt-gemma-2-2b-2.5M"
    assert about(format=LOCAL, dictionary="lab/set/all/wide/@v2")["scan"] == "lab/set//all/wide@v2"


def test_what_one_viewer_saved_suits_the_other(tmp_path):
    content = read(GRAPH.save(tmp_path / "graph.json", format=LOCAL))
    content["qParams"] = {  # as circuit-tracer's Save button writes them
        "pinnedIds": "1_0_2,1_1_2",
        "supernodes": '[["late", "1_0_2", "1_1_2"]]',
        "clerps": '[["4", "cats"]]',
        "linkType": None,
    }
    saved = read(loaded(content, tmp_path).save(tmp_path / "upload.json"))
    assert saved["metadata"]["slug"].startswith("t0-t1-t2-")
    lists = {"pinnedIds": ["1_0_2", "1_1_2"], "supernodes": [["late", "1_0_2", "1_1_2"]]}
    assert saved["qParams"] == lists | {"linkType": "both", "clickedId": "", "sg_pos": ""}
    assert {node["node_id"] for node in saved["nodes"] if node["clerp"] == "cats"} == {
        f"1_1_{position}" for position in range(3)
    }
    path = loaded(annotated(clerps=[["0_20_1", "dogs"]]), tmp_path).save(tmp_path / "a.json", format=LOCAL)
    assert "clerps" not in read(path)["qParams"] and labels_of(cb.load_graph(path))["0_5_1"] == "dogs"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_list_of_graphs_keeps_what_it_held(encoding, tmp_path):
    listing = tmp_path / "graph-metadata.json"
    other = {"slug": "other", "scan": "lab/set", "prompt": "café"}
    before = {"graphs": [{"slug": "a", "title_prefix": "Mine", "node_threshold": 0.5}, other], "note": 1}
    listing.write_text(json.dumps(before, ensure_ascii=False), encoding=encoding)
    GRAPH.save(tmp_path / "unlisted.json")
    assert read(listing) == before
    a, b = (
        read(graph.save(tmp_path / name, format=LOCAL))["metadata"]
        for graph, name in [(loaded(theirs(), tmp_path), "a.json"), (GRAPH, "b.json")]
    )
    assert (a["slug"], b["slug"]) == ("a", "b")
    assert read(listing) == {"graphs": [a | {"title_prefix": "Mine"}, other, b], "note": 1}


def test_graphs_that_are_saved_together_are_all_listed(tmp_path):
    names, folder = [f"run{number}" for number in range(6)], tmp_path / "new"
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(lambda name: GRAPH.save(folder / f"{name}.json", format=LOCAL), names))
    assert sorted(each["slug"] for each in read(folder / "graph-metadata.json")["graphs"]) == names
    assert sorted(file.stem for file in folder.iterdir()) == ["graph-metadata", *names]


@pytest.mark.parametrize(
    "text", ['{"graphs": [{"slug": "a"', "[]", '{"graphs": {}}', '{"graphs": [1]}', "{}"]
)
def test_a_list_that_cannot_be_read_is_left_alone(text, tmp_path):
    (tmp_path / "graph-metadata.json").write_text(text, encoding="utf-8")
    with pytest.raises(cb.InputError, match=r"a\.json is saved, but .* left alone"):
        GRAPH.save(tmp_path / "a.json", format=LOCAL)
    assert (tmp_path / "graph-metadata.json").read_text(encoding="utf-8") == text
    assert len(cb.load_graph(tmp_path / "a.json")) == len(GRAPH)


@pytest.mark.parametrize(
    ("name", "format", "message"),
    [
        *((name, LOCAL, "cannot open") for name in ("graph-metadata.json", "my graph.json", "é.json", "a")),
        ("a.json", "circuit_tracer", "Did you mean 'circuit-tracer'"),
    ],
)
def test_what_the_viewer_could_not_open_is_not_written(name, format, message, tmp_path):
    with pytest.raises(cb.InputError, match=message):
        GRAPH.save(tmp_path / name, format=format)
    assert not list(tmp_path.iterdir())
