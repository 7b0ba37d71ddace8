import random
import shutil

import huggingface_hub
import pytest
import torch
import yaml
from frozen_oracle import FEATURES, SOURCE, TARGET, activate, blocks, ids, pair, random_transcoders, watch
from huggingface_hub.utils import filter_repo_objects
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

import circuitbook as cb
from circuitbook.graphs import transcoder_files, transcoder_training
from engine import tiny

KINDS = [{}, {"gate": "jump", "skip": True}, {"gate": "topk"}, {"cross": True, "gate": "jump"}]


def contents(folder):
    return {file.name: load_file(file) for file in folder.glob("*.safetensors")}


def configure(folder, **changes):
    config = yaml.safe_load((folder / "config.yaml").read_bytes()) | changes
    kept = {key: value for key, value in config.items() if value is not None}
    (folder / "config.yaml").write_text(yaml.safe_dump(kept), encoding="utf-8")


def rewrite(folder, layer=1, **changes):
    file = folder / f"layer_{layer}.safetensors"
    tensors = load_file(file) | changes
    save_file({key: each.clone() for key, each in tensors.items() if each is not None}, file)


@pytest.mark.parametrize("options", KINDS, ids=str)
def test_saving_writes_the_layout_that_was_read(options, tmp_path):
    theirs, ours = tmp_path / "theirs", tmp_path / "ours"
    random_transcoders(theirs, **options)
    cb.load_transcoders(theirs).save(ours)
    cb.load_transcoders(ours).save(ours)  # over the files that it is mapped from
    assert_close(contents(ours), contents(theirs), atol=0, rtol=0)
    before, after = (yaml.safe_load((each / "config.yaml").read_bytes()) for each in (theirs, ours))
    assert after == before | {"format_version": 1, "model_name": ""}
    assert sorted(file.name for file in tmp_path.iterdir()) == ["ours", "theirs"]


def test_saving_loses_nothing(tmp_path, tmp_path_factory, monkeypatch):
    folder = tmp_path / "set"
    random_transcoders(folder)
    transcoders, before = cb.load_transcoders(folder), contents(folder)
    with pytest.raises(cb.InputError, match="holds other files"):
        transcoders.save(tmp_path)
    theirs = tmp_path_factory.mktemp("experiment") / "config.yaml"
    theirs.write_text("my: experiment")
    with pytest.raises(cb.InputError, match="holds other files"):
        transcoders.save(theirs.parent)
    assert theirs.read_text() == "my: experiment"

    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(transcoder_files, "save_file", full)
    with pytest.raises(cb.InputError, match="No space left"):
        transcoders.save(folder)
    assert_close(contents(folder), before)
    assert list(tmp_path.iterdir()) == [folder]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "config.yaml").unlink(), "no readable config.yaml"),
        (lambda f: (f / "config.yaml").write_bytes(b"a: [1"), "not YAML"),
        (lambda f: (f / "config.yaml").write_bytes(b""), "key: value"),
        (lambda f: configure(f, feature_input_hook="hook_resid_pre"), "hook_resid_pre.*hook_resid_mid"),
        (lambda f: configure(f, feature_output_hook=None), "lacks feature_output_hook"),
        (lambda f: configure(f, model_kind="cross_layer_transcoder"), "no W_enc_0"),
        (lambda f: configure(f, activation="gelu"), "Unknown activation"),
        (lambda f: configure(f, activation="topk"), "k in config.yaml"),
        (lambda f: configure(f, activation="topk", k=99), "k is 99"),
        (lambda f: configure(f, k=3), "without `activation: topk`"),
        (lambda f: configure(f, activation="jump_relu"), "alone has thresholds"),
        (lambda f: rewrite(f, k=torch.tensor(3)), "differ in width or in k"),
        (lambda f: configure(f, format_version=2), "Upgrade"),
        (lambda f: (f / "layer_1.safetensors").unlink(), "layer_1.safetensors is missing"),
        (lambda f: (f / "layer_1.safetensors").write_bytes(b"\x80\x04pickle"), "cut off, damaged"),
        (lambda f: rewrite(f, b_enc=None), "lacks b_enc"),
        (lambda f: rewrite(f, W_enc=torch.ones(16, FEATURES)), "transposed"),
        (lambda f: rewrite(f, threshold=torch.ones(FEATURES)), "holds threshold"),
        (lambda f: (f / "layer_2.safetensors").unlink(), "2 layers of width 16.*3 layers"),
        (lambda f: rewrite(f, b_dec=torch.full((16,), torch.nan)), "weights are finite"),
    ],
)
def test_transcoders_that_cannot_be_used_are_explained(damage, message, tmp_path):
    random_transcoders(tmp_path)
    damage(tmp_path)
    with pytest.raises(cb.InputError, match=message):
        cb.trace(pair("gpt2")[1], SOURCE, transcoders=tmp_path)


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """The folder that stands for lab/set@v2 on the hub, and the one that it is downloaded to."""
    hub, cache = tmp_path / "hub", tmp_path / "cache"
    hub.mkdir()

    def download(repository, revision, allow_patterns):
        if (repository, revision) != ("lab/set", "v2"):
            raise OSError("not found")
        names = [file.relative_to(hub).as_posix() for file in hub.rglob("*.*")]
        for name in filter_repo_objects(names, allow_patterns=allow_patterns):
            (cache / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(hub / name, cache / name)
        return str(cache)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    return hub, cache


def test_the_hub_is_asked_for_the_weights_alone(repository):
    hub, cache = repository
    random_transcoders(hub / "wide", cross=True)
    (hub / "wide" / "examples.safetensors").touch()
    with pytest.raises(cb.InputError, match="hub did not provide"):
        cb.load_transcoders("lab/set/wide")
    configure(hub / "wide", feature_input_hook="hook_z")
    with pytest.raises(cb.InputError, match="hook_z"):
        cb.load_transcoders("lab/set/wide", revision="v2")
    assert not contents(cache / "wide")
    configure(hub / "wide", feature_input_hook="hook_resid_mid")
    transcoders = cb.load_transcoders("lab/set/wide@v2")
    assert (transcoders.cross_layer, transcoders.n_layers, transcoders.n_features) == (True, 3, 3 * FEATURES)
    assert len(contents(cache / "wide")) == 6
    assert cb.load_transcoders("lab/set//wide", revision="v2").name == "lab/set//wide@v2"


def offered(source):
    with pytest.raises(cb.InputError, match="Choose one of these") as caught:
        cb.load_transcoders(source)
    return str(caught.value).split("\n  ")[1:]


def test_several_sets_are_listed_and_each_can_be_chosen(repository):
    hub, cache = repository
    (hub / "all").mkdir()
    random_transcoders(hub / "all" / "narrow")
    random_transcoders(hub / "wide", cross=True)
    (hub / "config.yaml").write_text("learning_rate: 0.1", encoding="utf-8")
    on_the_hub = ["lab/set/all/narrow@v2", "lab/set/wide@v2"]
    assert offered("lab/set@v2") == offered("lab/set/wyde@v2") == on_the_hub
    assert offered("lab/set/all@v2") == on_the_hub[:1]
    assert not list(cache.rglob("*.safetensors"))
    assert offered(hub) == [str(hub / "all" / "narrow"), str(hub / "wide")]
    for names in (on_the_hub, offered(hub)):
        assert [cb.load_transcoders(name).cross_layer for name in names] == [False, True]
    random_transcoders(hub)
    assert not cb.load_transcoders(hub).cross_layer and not cb.load_transcoders("lab/set@v2").cross_layer


@pytest.mark.parametrize("options", KINDS, ids=str)
def test_reconstruction_is_the_variance_explained(options, tmp_path):
    (module, model), texts = pair("llama"), [SOURCE, "w8 w2"]
    spec = random_transcoders(tmp_path, **options)
    report = cb.load_transcoders(tmp_path).reconstruction(model, texts)
    runs, rebuilt = [watch(module, ids(model, text))[1] for text in texts], torch.zeros(3, 7, 16).double()
    for i, (block, layer) in enumerate(zip(blocks(module)[0], spec.layers, strict=True)):
        x, y = (torch.cat([seen[part][1][1:] for seen in runs]) for part in (block.norm2, block.down))
        activations = activate(spec, i, x)
        rebuilt[i : i + layer["W_dec"].shape[1]] += torch.einsum("tf,fld->ltd", activations, layer["W_dec"])
        guess = rebuilt[i] + layer["b_dec"] + (x @ layer["W_skip"].T if "W_skip" in layer else 0)
        explained = 1 - (y - guess).square().sum() / (y - y.mean(0)).square().sum()
        expected = [explained.item(), activations.count_nonzero().item() / 7]
        assert report.loc[i].tolist() == pytest.approx(expected, rel=1e-4)


def test_matching_undoes_a_shuffle(tmp_path):
    spec = random_transcoders(tmp_path / "a")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    order = torch.randperm(FEATURES, generator=torch.Generator().manual_seed(0))
    for i, layer in enumerate(spec.layers):
        shuffled = {key: layer[key][order] for key in ("W_enc", "b_enc")}
        rewrite(tmp_path / "b", i, **shuffled, W_dec=3 * layer["W_dec"][order, 0])
    a, b = (cb.load_transcoders(tmp_path / name) for name in "ab")
    pairs = a.match(b)
    assert order[pairs["other"].tolist()].tolist() == pairs["feature"].tolist() == [*range(FEATURES)] * 3
    assert pairs["cosine"].tolist() == pytest.approx([1] * 3 * FEATURES)


def test_matching_with_neurons_among_two_graphs_is_one_to_one(tmp_path):
    module, model = pair("gpt2")
    spec = random_transcoders(tmp_path, cross=True)
    transcoders = cb.load_transcoders(tmp_path)
    graphs = [cb.trace(model, SOURCE, transcoders=each, features=12) for each in (transcoders, None)]
    pairs = transcoders.match(model, among=graphs)
    for layer, block in enumerate(blocks(module)[0]):
        ours, theirs = (
            set(g.nodes.query(f"kind == 'feature' and layer == {layer}")["feature"]) for g in graphs
        )
        rows = pairs[pairs["layer"] == layer]
        assert len(ours & set(rows["feature"])) == len(theirs & set(rows["other"])) == len(rows)
        assert len(rows) == min(len(ours), len(theirs))
        decoders = spec.layers[layer]["W_dec"].sum(1)[rows["feature"].tolist()]
        cosines = torch.cosine_similarity(decoders, block.down.weight[rows["other"].tolist()])
        assert rows["cosine"].tolist() == pytest.approx(cosines.tolist(), abs=1e-5)
    with pytest.raises(cb.InputError, match="order of among"):
        transcoders.match(model, among=graphs[::-1])


def sentences(count, seed):
    rng = random.Random(seed)
    return [" ".join(f"w{rng.randrange(4)}" for _ in range(rng.randint(4, 7))) for _ in range(count)]


@pytest.mark.parametrize("family", ["gpt2", "gemma2", "gpt_neox"])
def test_training_learns_what_holds_on_new_texts(family, tmp_path):
    model, sizes = pair(family)[1], {"features": 48, "active": 8}
    before, after = (cb.train_transcoders(model, sentences(150, 0), **sizes, steps=n) for n in (0, 150))
    assert (after.held_out["explained"] > before.held_out["explained"]).all()
    fresh = cb.load_transcoders(after.save(tmp_path)).reconstruction(model, sentences(30, 1))
    assert (fresh["explained"] > 0.7).all() and (fresh["active"] == 8).all()


def test_the_seed_alone_decides_training():
    model = pair("gpt2")[1]
    with torch.no_grad():
        a, b, c = (
            cb.train_transcoders(model, tiny.task(model, 20), steps=2, seed=seed) for seed in (0, 0, 1)
        )
    assert a.held_out.equals(b.held_out) and not a.held_out.equals(c.held_out)


def test_no_held_out_token_was_trained_on():
    sequences = [ids(pair("gpt2")[1], text) for text in sentences(100, 0) * 2]
    trained, held_out = (
        [
            tuple(text.tokens[: end + 1].tolist())
            for text in side
            for end in range(text.start, len(text.tokens))
        ]
        for side in transcoder_training._split(sequences, 1, seed=0)
    )
    every = {tuple(tokens[:end].tolist()) for tokens in sequences for end in range(2, len(tokens) + 1)}
    assert held_out and sorted(trained + held_out) == sorted(every)


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (SOURCE, {}, "list of texts"),
        ([], {}, "empty"),
        ([SOURCE] * 50, {}, "Give more"),
        ([SOURCE, TARGET], {"features": 4}, "only 4 features"),
    ],
)
def test_bad_training_arguments_are_explained(texts, options, message):
    with pytest.raises(cb.InputError, match=message):
        cb.train_transcoders(pair("gpt2")[1], texts, **options)
