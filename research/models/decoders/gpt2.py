"""GPT-2 (Radford 2019): learned positions, and LayerNorm before each sublayer."""

from wordlab.research.models.blocks import ACTIVATIONS
from wordlab.research.models.config_file import ConfigFile
from wordlab.research.models.decoders.causal_lm import CausalLM
from wordlab.research.models.decoders.family import DecoderFamily
from wordlab.research.models.positions import LearnedPositions


def _build(config: ConfigFile) -> tuple[CausalLM, int]:
    config.choice("scale_attn_weights", True)
    config.choice("scale_attn_by_inverse_layer_idx", False)
    config.choice("add_cross_attention", False)
    width, length = config.number("n_embd", 768), config.number("n_positions", 1024)
    model = CausalLM(
        config.number("vocab_size", 50257),
        width,
        config.number("n_head", 12),
        config.number("n_layer", 12),
        positions=LearnedPositions(length),
        feed_forward=config.number("n_inner", 4 * width),
        activation=config.choice("activation_function", "gelu_new", *ACTIVATIONS),
        epsilon=config.real("layer_norm_epsilon", 1e-5),
        tied=config.choice("tie_word_embeddings", True, False),
    )
    return model, length


GPT2 = DecoderFamily(
    model_type="gpt2",
    class_name="GPT2",
    architecture="GPT2LMHeadModel",
    build=_build,
    special_tokens=dict.fromkeys(("bos_token", "eos_token", "unk_token"), "<|endoftext|>"),
    prefix="transformer",
    decoder={"tokens": "wte", "positions": "wpe", "norm": "ln_f"},
    layers="h",
    layer={
        "around_own/norm": "ln_1",
        "own/query": "attn.c_attn",
        "own/key": "attn.c_attn",
        "own/value": "attn.c_attn",
        "own/output": "attn.c_proj",
        "around_feed/norm": "ln_2",
        "widen": "mlp.c_fc",
        "narrow": "mlp.c_proj",
    },
    transposed=False,
    buffers=(".attn.bias", ".attn.masked_bias"),
)
