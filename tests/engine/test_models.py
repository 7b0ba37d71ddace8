import pytest
import tiny
import torch
from torch.testing import assert_close
from transformers import AutoModelForCausalLM

import circuitbook as cb
from circuitbook.models.forward import forward

TOKENS = torch.randint(len(tiny.VOCABULARY), (2, 9), generator=torch.Generator().manual_seed(0))


def our_logits(model):
    weights = model.weights
    return weights.unembed(forward(weights, weights.embed(TOKENS.to(model.device))).final).cpu()


@pytest.mark.parametrize("family", [*tiny.FAMILIES, *tiny.VARIANTS])
def test_logits_equal_those_of_transformers_at_every_position(family):
    assert_close(our_logits(tiny.model(family)), tiny.transformer(family)(TOKENS).logits, atol=2e-5, rtol=0)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_folder_loads_in_float32_and_its_bridge_has_hooks(family, tmp_path):
    tiny.transformer(family).save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    model = cb.load_model(tmp_path)
    assert model.dtype == torch.float32
    logits, cache = model.bridge.run_with_cache(TOKENS.to(model.device))
    assert_close(our_logits(model), logits.cpu(), atol=1e-4, rtol=0)
    assert cache["blocks.1.attn.hook_z"].shape[:3] == (2, 9, model.n_heads)
    assert_close(our_logits(cb.load_model(model.bridge)), our_logits(model))


@pytest.mark.parametrize(
    "change",
    [{"sliding_window": 9}, {"attn_logit_softcapping": None}, {"final_logit_softcapping": None}],
    ids=lambda change: next(iter(change)),
)
def test_the_window_and_each_cap_matter_in_the_tiny_gemma_and_can_be_lifted(change):
    module = AutoModelForCausalLM.from_config(tiny.config("gemma2", **change), attn_implementation="eager")
    module.double().load_state_dict(tiny.transformer("gemma2").state_dict())
    lifted = our_logits(cb.load_model(module, tokenizer=tiny.tokenizer()))
    assert_close(lifted, module(TOKENS).logits, atol=2e-5, rtol=0)
    assert (lifted - our_logits(tiny.model("gemma2"))).abs().max() > 0.1


@pytest.mark.parametrize("family", ["gemma2", "gpt_neox", "qwen3"])
def test_scores_and_runs_in_half_precision(family):
    exact = tiny.model(family)
    half = cb.load_model(tiny.transformer(family), dtype="bfloat16", tokenizer=tiny.tokenizer())
    task = tiny.task(exact)
    scores, rounded = (cb.attribute(model, task) for model in (exact, half))
    assert half.dtype == torch.bfloat16
    assert (rounded.values - scores.values).norm() < 0.1 * scores.values.norm()
    logits, rounded = (cb.evaluate(model, task, scores.top(300)).logits for model in (exact, half))
    assert_close(rounded.double(), logits, atol=0.15, rtol=0)


def test_a_gemma_whose_attention_has_a_bias_is_refused():
    with pytest.raises(cb.InputError, match="belongs to no head"):
        cb.load_model(AutoModelForCausalLM.from_config(tiny.config("gemma2", attention_bias=True)))


def test_a_loaded_model_is_left_as_it_was():
    module = AutoModelForCausalLM.from_config(tiny.config("gpt2"))
    before = {name: parameter.clone() for name, parameter in module.named_parameters()}
    cb.load_model(module, dtype="float64", tokenizer=tiny.tokenizer())
    assert module.training
    assert_close(dict(module.named_parameters()), before)


def test_an_unknown_architecture_is_refused_before_its_weights_are_read(tmp_path):
    tiny.config("bloom").save_pretrained(tmp_path)
    with pytest.raises(cb.InputError, match=r"'bloom'.*gpt2, llama, qwen2, opt, gemma2"):
        cb.load_model(tmp_path)


def test_an_opt_whose_stream_is_not_a_sum_is_refused():
    with pytest.raises(cb.InputError, match="normalises after"):
        cb.load_model(AutoModelForCausalLM.from_config(tiny.config("opt", do_layer_norm_before=False)))


def test_a_model_that_computes_something_else_is_refused():
    bridge = cb.load_model(tiny.transformer("llama"), tokenizer=tiny.tokenizer()).bridge
    bridge.add_hook("blocks.0.hook_mlp_out", lambda value, hook: 2 * value)
    with pytest.raises(cb.InputError, match="does not compute"):
        cb.load_model(bridge)


def test_a_broken_folder_gets_one_line(tmp_path):
    with pytest.raises(cb.InputError, match=r"no config\.json"):
        cb.load_model(tmp_path)
    tiny.transformer("gpt2").save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    weights = tmp_path / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:500])
    with pytest.raises(cb.InputError, match="save_pretrained") as caught:
        cb.load_model(tmp_path)
    assert "\n" not in str(caught.value)


def test_a_model_that_cannot_be_fetched_gets_one_line(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(cb.InputError, match="Check the spelling"):
        cb.load_model("openai-community/gtp2")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"device": "gpu"}, "not available"),
        ({"dtype": "float61"}, "Did you mean"),
        ({"source": 3}, "hub name"),
    ],
)
def test_bad_arguments_are_explained(arguments, message):
    with pytest.raises(cb.InputError, match=message):
        cb.load_model(**arguments)


def test_a_checkpoint_that_lacks_a_weight_is_refused(tmp_path):
    module = tiny.transformer("llama")
    kept = {name: tensor for name, tensor in module.state_dict().items() if "1.mlp.up_proj" not in name}
    module.save_pretrained(tmp_path, state_dict=kept)
    with pytest.raises(cb.InputError, match=r"lacks the weight 'model\.layers\.1\.mlp\.up_proj"):
        cb.load_model(tmp_path)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_the_bridge_is_built_on_first_use_and_disturbs_nothing(family):
    module = tiny.transformer(family)
    model = cb.load_model(module, tokenizer=tiny.tokenizer())
    assert "bridge" not in vars(model)
    random_state = torch.get_rng_state()
    with torch.inference_mode():
        bridge = model.bridge
    assert model.bridge is bridge
    assert torch.equal(torch.get_rng_state(), random_state)
    assert not any(parameter.is_inference() for parameter in bridge.parameters())
    assert bridge.W_E.data_ptr() == module.get_input_embeddings().weight.data_ptr()
    again = cb.load_model(bridge)
    assert again.bridge is bridge
    assert again.start_token == model.start_token
    assert again.n_parameters == model.n_parameters == sum(each.numel() for each in module.parameters())


def test_a_hub_model_records_its_commit(gpt2):
    assert len(gpt2.revision) == 40
