"""Models as people hold them: each works, or one message says what to pass."""

import json

import pytest
import tiny
import torch
from jobs import JOBS, fresh
from torch.nn.utils import parametrizations, prune
from torch.testing import assert_close
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForSequenceClassification

import circuitbook as cb
from circuitbook import steering

pytestmark = pytest.mark.filterwarnings("error::circuitbook.InputWarning")


def new(family="llama"):
    return tiny.transformer.__wrapped__(family)


def load(source, **options):
    return cb.load_model(source, tokenizer=tiny.tokenizer(), **options)


def assert_scores_as_usual(model, family):
    usual = tiny.model(family)
    task = tiny.task(usual, n=2)
    assert_close(*(cb.attribute(each, task, "peap").values for each in (model, usual)))


@pytest.fixture
def folder(tmp_path):
    """With no tokenizer."""
    tiny.transformer("gpt2").save_pretrained(tmp_path)
    return tmp_path


WRAPPERS = {
    "compiled": lambda module: torch.compile(module, backend="eager"),
    "parallel": torch.nn.DataParallel,
    "both": lambda module: torch.compile(torch.nn.DataParallel(module), backend="eager"),
    "training with dropout": lambda module: module.train(),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrapped_model_gives_the_usual_scores(wrapper):
    assert_scores_as_usual(load(WRAPPERS[wrapper](new("gpt2"))), "gpt2")


@pytest.mark.parametrize("family", tiny.DISTINCT)
def test_a_model_made_and_loaded_under_inference_mode_gives_the_usual_scores(family):
    with torch.inference_mode():
        model = load(new(family))
    assert_scores_as_usual(model, family)
    assert_scores_as_usual(cb.load_model(model.bridge), family)


@pytest.mark.parametrize("context", [torch.inference_mode, lambda: torch.autocast("cpu")])
def test_a_folder_loads_in_any_mode(folder, context):
    with context():
        inside = load(folder)
    task = tiny.task(inside, n=2)
    assert torch.equal(*(cb.attribute(model, task).values for model in (inside, load(folder))))


@pytest.mark.parametrize("job", JOBS)
def test_every_job_refuses_autocast(job):
    _, model, task = fresh(dtype="float32")
    with torch.autocast("cpu"), pytest.raises(cb.InputError, match="outside that block"):
        JOBS[job](model, task)


def test_a_bridge_that_transformer_lens_booted_works_and_its_own_architecture_is_refused(folder):
    from transformer_lens.config import TransformerBridgeConfig
    from transformer_lens.model_bridge import TransformerBridge

    tiny.tokenizer().save_pretrained(folder)
    booted = TransformerBridge.boot_transformers(str(folder), device="cpu", dtype=torch.float64)
    assert_scores_as_usual(cb.load_model(booted), "gpt2")
    sizes = {"d_model": 8, "d_head": 4, "n_layers": 1, "n_ctx": 8, "n_heads": 2, "d_vocab": 9}
    native = TransformerBridge.boot_native(TransformerBridgeConfig(**sizes, act_fn="gelu"))
    with pytest.raises(cb.InputError, match=r"NativeModel. Give a hub name"):
        cb.load_model(native)


def with_head_in(module, *where):
    module.lm_head.weight = torch.nn.Parameter(module.lm_head.weight.detach().to(*where), False)


def adapt(module):
    """As peft does, which is no dependency."""
    adapter = type("Linear", (torch.nn.Module,), {"__module__": "peft.tuners.lora.layer"})()
    adapter.base_layer, module.lm_head = module.lm_head, adapter


def offload(module):
    from accelerate import cpu_offload

    cpu_offload(module, execution_device=torch.device("cpu"))


UNREADABLE = {
    "adapter": (adapt, "merge_and_unload"),
    "quantized": (lambda m: setattr(m.config, "quantization_config", {"bits": 4}), "is quantized"),
    "integers": (lambda m: with_head_in(m, torch.int8), "is quantized"),
    "float8": (lambda m: with_head_in(m, torch.float8_e4m3fn), "is quantized"),
    "meta": (lambda m: m.to("meta"), "without device_map"),
    "two devices": (lambda m: with_head_in(m, "meta"), "without device_map"),
    "offloaded": (offload, "without device_map"),
    "two formats": (lambda m: with_head_in(m, torch.float32), r"mixes .*\.float\(\)"),
    "pruned": (lambda m: prune.l1_unstructured(m.lm_head, "weight", 0.5), r"prune\.remove"),
    "parametrized": (lambda m: parametrizations.weight_norm(m.lm_head), "remove_parametrizations"),
}


@pytest.mark.parametrize("kind", UNREADABLE)
def test_a_model_without_plain_weights_gets_its_remedy(kind):
    change, remedy = UNREADABLE[kind]
    change(module := new())
    with pytest.raises(cb.InputError, match=remedy):
        load(module)


@pytest.mark.parametrize(
    ("kind", "family", "remedy"),
    [
        (AutoModel, "gpt2", "AutoModelForCausalLM"),
        (AutoModelForSequenceClassification, "llama", "AutoModelForCausalLM"),
        (AutoModel, "bert", "one of these families"),
    ],
)
def test_what_is_no_language_model_gets_its_remedy(kind, family, remedy):
    with pytest.raises(cb.InputError, match=remedy):
        load(kind.from_config(tiny.config(family)))


def test_a_saved_classifier_says_that_its_head_is_dropped(tmp_path):
    config = tiny.config("gpt2", tie_word_embeddings=True)
    AutoModelForSequenceClassification.from_config(config).save_pretrained(tmp_path)
    with pytest.warns(cb.InputWarning, match=r"GPT2ForSequenceClassification. Its own head is dropped"):
        load(tmp_path)


def test_a_quantized_folder_is_refused_before_its_weights_are_read(tmp_path):
    tiny.config("llama", quantization_config={"quant_method": "gptq", "bits": 4}).save_pretrained(tmp_path)
    with pytest.raises(cb.InputError, match="is quantized"):
        load(tmp_path)


def test_an_adapters_folder_gets_its_remedy_with_or_without_the_base_model(folder):
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA"}), "utf-8")
    for _ in range(2):
        with pytest.raises(cb.InputError, match=r"holds an adapter.*merge_and_unload"):
            load(folder)
        (folder / "config.json").unlink(missing_ok=True)


def test_a_folder_in_shards_loads(tmp_path):
    tiny.transformer("llama").save_pretrained(tmp_path, max_shard_size="10KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    assert_scores_as_usual(load(tmp_path, dtype="float64"), "llama")


@pytest.mark.parametrize("zipped", [True, False])
def test_a_folder_with_only_bin_weights_loads_or_gets_its_remedy(tmp_path, zipped):
    module, file = tiny.transformer("llama"), tmp_path / "pytorch_model.bin"
    module.config.save_pretrained(tmp_path)
    torch.save(module.state_dict() | {"saved in": tmp_path}, file, _use_new_zipfile_serialization=zipped)
    with_an_object = file.read_bytes()
    torch.save(module.state_dict(), file, _use_new_zipfile_serialization=zipped)
    whole = file.read_bytes()
    for content in (with_an_object, whole[:-500], b"", b"version https://git-lfs.github.com/spec/v1\n"):
        file.write_bytes(content)
        with pytest.raises(cb.InputError, match=r"\.bin weights are cut off.*save_pretrained"):
            load(tmp_path)
    file.write_bytes(whole)
    assert_scores_as_usual(load(tmp_path, dtype="float64"), "llama")


def test_a_folder_without_a_tokenizer_asks_for_one(folder):
    for source in (folder, AutoModelForCausalLM.from_pretrained(folder)):
        with pytest.raises(cb.InputError, match=r"No tokenizer .* tokenizer="):
            cb.load_model(source)
    with pytest.raises(cb.InputError, match=r"is a str. Pass what AutoTokenizer"):
        cb.load_model(folder, tokenizer="gpt2")


def test_a_model_without_a_tokenizer_asks_for_one_and_takes_it():
    bare = cb.load_model(new())
    for job in (lambda: cb.load_task(tiny.prompts(), bare), lambda: steering.generate(bare, "w1")):
        with pytest.raises(cb.InputError, match=r"has no tokenizer.*tokenizer="):
            job()
    assert_scores_as_usual(load(bare), "llama")


def test_an_added_token_works_once_the_model_has_an_embedding_for_it(folder):
    tiny.tokenizer().save_pretrained(folder)
    module, tokenizer = AutoModelForCausalLM.from_pretrained(folder), tiny.tokenizer()
    tokenizer.add_tokens(["<new>"])
    for job in (steering.next_logits, cb.trace):
        with pytest.raises(cb.InputError, match=r"'<new>'.*resize_token_embeddings"):
            job(cb.load_model(module, tokenizer=tokenizer), "w1 <new>")
    module.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    with pytest.warns(cb.InputWarning, match=r"from 34 tokens to 35.*tokenizer="):
        cb.load_model(module)
    logits = steering.next_logits(cb.load_model(module, tokenizer=tokenizer), "w1 <new>")
    assert_close(logits, tiny.last_logits(module, [[0, 3, 34]]))


def test_a_start_token_that_the_model_lacks_is_left_out_with_a_warning():
    module, tokenizer = new(), tiny.tokenizer()
    tokenizer.add_special_tokens({"bos_token": "<start>"})
    with pytest.warns(cb.InputWarning, match="no embedding for the start token '<start>'"):
        model = cb.load_model(module, tokenizer=tokenizer)
    assert_close(steering.next_logits(model, "w1 w2"), tiny.last_logits(module, [[3, 4]]), atol=2e-5, rtol=0)
