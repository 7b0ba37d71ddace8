"""`fetch`, from a mirror that lists no files. In processes, as the hub's client reads its settings once."""

import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
import transformers
from local_hub import serving
from safetensors.torch import load_file
from tiny_books import cli, make_book, write, write_notebook
from tokenizers import Tokenizer, models, pre_tokenizers

from circuitbook.book import downloads

WORDS = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]", "hello", "reply"]
SIZES = {"vocab_size": len(WORDS), "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
CAUSAL = ["tiny/whole", "tiny/sharded", "tiny/bin", "terse/sharded-bin"]
OTHERS = ["tiny/judge", "tiny/vision", "tiny/unknown-kind"]
FAILURES = {
    "tiny/absent": "there is no such model",
    "gated/model": "it is gated",
    "tiny/no-weights": "found no PyTorch weights",
    "tiny/lost-shard": "the hub did not serve it",
    "not a name": "there is no such model",
}
SPARE = ["tf_model.h5", "onnx/model.onnx", "model.fp16.safetensors", "pytorch_model.bin"]
UNFETCHED = "tiny/bin-too"  # loaded straight from the hub

# One process loads and then fetches, since starting one takes seconds.
LOAD_AND_FETCH = f"""
import sys, threading, circuitbook as cb, circuitbook.cli
start = threading.Thread.start
def watched(thread):
    assert "conversion" not in thread.name, "transformers asks the hub to convert the weights"
    start(thread)
threading.Thread.start = watched
cb.load_model("{UNFETCHED}", device="cpu")
circuitbook.cli.main(["fetch", *sys.argv[1:]])
"""

FETCH_AND_LOAD = """
import json, sys, circuitbook as cb, circuitbook.cli
try:
    circuitbook.cli.main(["fetch", "a/b", "terse/sharded-bin"])
except SystemExit as stop:
    print(f"fetch ended with {stop.code}", file=sys.stderr)
import torch, transformers
found = {}
for name in sys.argv[1:]:
    model = cb.load_model(name, device="cpu")
    ids = model.tokenizer.apply_chat_template([{"role": "user", "content": "hello"}])["input_ids"]
    found[name] = [ids, model.module(torch.tensor([ids])).logits[0, -1].tolist()]
judge = transformers.pipeline("text-classification", "tiny/judge", device="cpu")
found["tiny/judge"] = [judge.tokenizer.encode("hello"), judge("hello")[0]["score"]]
print(json.dumps(found))
"""


def as_bin(folder):
    def renamed(name):
        return "pytorch_" + name.replace(".safetensors", ".bin")

    for file in list(folder.glob("*.safetensors")):
        torch.save(
            {key: value.clone() for key, value in load_file(file).items()}, folder / renamed(file.name)
        )
        file.unlink()
    for file in list(folder.glob("*.index.json")):
        index = json.loads(file.read_text())
        index["weight_map"] = {key: renamed(shard) for key, shard in index["weight_map"].items()}
        write(folder / renamed(file.name), json.dumps(index))
        file.unlink()


def publish(root):
    """Write the repositories, and return the causal model and the judge that are in them."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        causal = transformers.GPT2LMHeadModel(
            transformers.GPT2Config(**SIZES, bos_token_id=1, eos_token_id=2)
        )
        judge = transformers.BertForSequenceClassification(
            transformers.BertConfig(**SIZES, intermediate_size=8, initializer_range=1.0)
        )
        vision = transformers.ViTModel(transformers.ViTConfig(**SIZES, intermediate_size=8, image_size=16))
    words = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, unk_token="[UNK]"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="[SEP]")
    tokenizer.chat_template = "{{ messages[0].content }} reply"
    for name in CAUSAL:
        causal.save_pretrained(root / name, max_shard_size="20KB" if "sharded" in name else "1GB")
        tokenizer.save_pretrained(root / name)
        if "bin" in name:
            as_bin(root / name)
    judge.save_pretrained(root / "tiny/judge")
    write(root / "tiny/judge/vocab.txt", "\n".join(WORDS))
    vision.save_pretrained(root / "tiny/vision")
    shutil.copytree(root / "tiny/vision", root / "tiny/unknown-kind")
    write(root / "tiny/unknown-kind/config.json", '{"model_type": "of-a-later-version"}')
    shutil.copytree(root / "tiny/whole", root / "tiny/no-weights", ignore=lambda *_: ["model.safetensors"])
    shutil.copytree(root / "tiny/sharded", root / "tiny/lost-shard")
    max((root / "tiny/lost-shard").glob("*.safetensors")).unlink()
    return causal.eval(), judge.eval()


@pytest.fixture(scope="module")
def fetched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fetch")
    root = folder / "hub"
    causal, judge = publish(root)
    shutil.copytree(root / "tiny/bin", root / UNFETCHED)
    needed = {(name, file.name) for name in [*CAUSAL, *OTHERS, UNFETCHED] for file in (root / name).iterdir()}
    for model in ("tiny/whole", "tiny/sharded", "tiny/judge"):
        for name in SPARE:
            write(root / model / name, name)

    with serving(root) as (address, served):

        def python(*arguments, **variables):
            inherited = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
            variables |= {"HF_ENDPOINT": address, "HF_HOME": str(folder / "home"), "NO_PROXY": "127.0.0.1"}
            env = inherited | variables | {"HF_HUB_DISABLE_PROGRESS_BARS": "1"}
            command = [sys.executable, *arguments]
            return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)

        done = python("-c", LOAD_AND_FETCH, *FAILURES, *CAUSAL, *OTHERS)
    return SimpleNamespace(done=done, served=served, needed=needed, python=python, causal=causal, judge=judge)


@pytest.fixture(scope="module")
def offline(fetched):
    return fetched.python("-c", FETCH_AND_LOAD, *CAUSAL, HF_HUB_OFFLINE="1")


def test_each_failure_gets_a_line_and_stops_no_other_model(fetched):
    assert fetched.done.returncode == 2
    # transformers has its own warning for the kind of model that it does not know.
    lines = [line for line in fetched.done.stderr.splitlines() if "of-a-later-version" not in line]
    assert len(lines) == len(FAILURES), fetched.done.stderr
    for line, (name, cause) in zip(lines, FAILURES.items(), strict=True):
        assert line.startswith(f"Cannot fetch {name}: {cause}")
    assert [line.partition(" is in ")[0] for line in fetched.done.stdout.splitlines()] == CAUSAL + OTHERS


def test_every_needed_file_comes_once_and_no_other_copy_of_the_weights(fetched):
    """Also for the model that was loaded and not fetched, so the two agree."""
    assert sorted(each for each in fetched.served if each[0] not in FAILURES) == sorted(fetched.needed)
    for shards in ("model-0", "pytorch_model-0"):
        assert sum(name.startswith(shards) for _, name in fetched.needed) > 1


def test_fetched_models_load_offline_with_their_tokenizers_and_chat_templates(fetched, offline):
    assert offline.returncode == 0, offline.stderr
    found = json.loads(offline.stdout.partition("\n")[2])
    logits = fetched.causal(torch.tensor([[5, 6]])).logits[0, -1].tolist()
    for name in CAUSAL:
        assert found[name] == [[5, 6], pytest.approx(logits, abs=1e-5)]
    score = fetched.judge(torch.tensor([[1, 5, 2]])).logits.softmax(-1).max().item()
    assert found["tiny/judge"] == [[1, 5, 2], pytest.approx(score, abs=1e-5)]


def test_offline_it_finds_what_was_fetched_and_says_in_one_line_what_was_not(offline):
    said, ending, *_ = offline.stderr.splitlines()
    assert offline.stdout.startswith("terse/sharded-bin is in ")
    assert said.startswith("Cannot fetch a/b") and ending == "fetch ended with 2"


def test_by_default_it_takes_the_books_models_once_each(tmp_path, monkeypatch):
    path = write_notebook(make_book(tmp_path), "part/demo", parameters='model: str = "a/b"')
    notebook = json.loads(path.read_text("utf-8"))
    notebook["metadata"]["circuitbook"]["models"] = ["a/judge", "a/b"]
    write(path, json.dumps(notebook))
    monkeypatch.setattr(downloads, "fetch", lambda model: "the cache")
    outcome = cli(tmp_path, "fetch")
    assert (outcome.status, outcome.out) == (0, "a/b is in the cache\na/judge is in the cache\n")
