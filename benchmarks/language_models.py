"""Check the loss of every causal language model in transformers that can be built tiny, in float32.

    python benchmarks/language_models.py [MODEL_TYPE ...]

Each has random weights, and is checked in evaluation mode and again in training mode with gradient checkpointing.
Only the value and the gradient are checked, since training needs nothing else.
"""

import sys
import time
import warnings
from collections import Counter
from typing import Any

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

import gradconform

MOST_PARAMETERS = 3_000_000
MOST_SECONDS = 0.2  # for a forward and a backward pass
VOCABULARY = 80
# Each size, with the names that configurations give it.
SIZES = {
    VOCABULARY: "vocab_size vocab_size_per_layer_input",
    64: "max_position_embeddings n_positions mamba_d_ssm",
    40: "intermediate_size ffn_dim ffn_hidden_size decoder_ffn_dim encoder_ffn_dim n_inner d_inner dff",
    32: "hidden_size d_model n_embd word_embed_proj_dim embedding_size emb_dim "
    "hidden_size_per_layer_input mm_embed_dim",
    16: "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size kv_lora_rank q_lora_rank "
    "mamba_d_head",
    8: "head_dim v_head_dim chunk_size mamba_chunk_size linear_key_head_dim linear_value_head_dim",
    4: "num_attention_heads num_key_value_heads n_head decoder_attention_heads encoder_attention_heads rotary_dim "
    "num_experts num_local_experts n_routed_experts state_size qk_rope_head_dim qk_nope_head_dim mamba_n_heads "
    "mamba_d_state ssm_state_size linear_num_key_heads linear_num_value_heads",
    2: "num_hidden_layers n_layer num_layers decoder_layers encoder_layers num_experts_per_tok eos_token_id",
    1: "bos_token_id n_group topk_group n_shared_experts",
    0: "pad_token_id",
}


def tiny_sizes(usual: Any) -> dict[str, Any]:
    """The settings to change in a configuration, and in those of its parts, such as a vision tower."""
    sizes: dict[str, Any] = {
        name: size for size, names in SIZES.items() for name in names.split() if name in vars(usual)
    }
    if "qk_rope_head_dim" in sizes:
        sizes.pop("head_dim", None)  # It follows from the other sizes.
    if "attention_types" in vars(usual):
        sizes["attention_types"] = [[["global", "local"], 1]]
    for name, part in vars(usual).items():
        if isinstance(part, transformers.PreTrainedConfig):
            sizes[name] = {"model_type": part.model_type, **tiny_sizes(part)}
    return sizes


def tiny(model_type: str) -> Any:
    """Raises whatever transformers does if the sizes do not fit together."""
    sizes = tiny_sizes(transformers.AutoConfig.for_model(model_type))
    config = transformers.AutoConfig.for_model(model_type, use_cache=False, **sizes)
    with torch.device("meta"):
        if (count := transformers.AutoModelForCausalLM.from_config(config).num_parameters()) > MOST_PARAMETERS:
            raise ValueError(f"it still has {count:,} parameters")
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config).float().eval()


def try_out(model: Any, ids: Any) -> None:
    for _ in range(2):  # The first pass may import or cache something.
        start = time.process_time()
        model(input_ids=ids, labels=ids).loss.backward()
    if (seconds := time.process_time() - start) > MOST_SECONDS:
        raise ValueError(f"a pass still takes {seconds:.1f} s")


def main(model_types: list[str]) -> None:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    ids = torch.randint(3, VOCABULARY, (2, 6), generator=torch.Generator().manual_seed(0))
    tally: Counter[tuple[str, str]] = Counter()
    for model_type in model_types or MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        for mode in ("plain", "checkpointed"):
            try:
                model = tiny(model_type)
                if mode == "checkpointed":
                    model.train().gradient_checkpointing_enable()
                try_out(model, ids)
            except Exception as error:  # noqa: BLE001 - transformers' own code, before any check
                tally[mode, "not built"] += 1
                print(f"{model_type}, {mode}: not built: {str(error)[:80]!r}", flush=True)
                break
            start = time.perf_counter()
            result = gradconform.check(lambda lm: lm(input_ids=ids, labels=ids).loss, model, checks=["value"])
            tally[mode, result.status] += 1
            print(f"{model_type}, {mode}: {result.status}, {time.perf_counter() - start:.0f} s", flush=True)
            if not result:
                print(result, flush=True)
    for (mode, status), count in sorted(tally.items()):
        print(f"{mode}: {count} {status}")


if __name__ == "__main__":
    main(sys.argv[1:])
