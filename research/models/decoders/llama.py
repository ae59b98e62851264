"""Llama (Touvron 2023): rotary positions, RMSNorm, a gated feed-forward and grouped queries."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from wordlab.research.models.blocks import ACTIVATIONS
from wordlab.research.models.config_file import ConfigFile
from wordlab.research.models.decoders.causal_lm import CausalLM
from wordlab.research.models.decoders.family import DecoderFamily
from wordlab.research.models.positions import Rotary


class ScaledRotary(Rotary):
    """Turns `factor` times more slowly, to reach over a longer text (Chen 2023).

    Llama 3 has a `band` of speeds, in turns for each position. It slows the pairs below the band
    in full, those within it in part, and leaves the faster ones alone.
    """

    factor: float = 1.0
    band: tuple[float, float] | None = None

    def periods(self, size: int) -> Float[Array, "size/2"]:
        periods = super().periods(size)
        if not self.band:
            return periods * self.factor
        kept = jnp.interp(1 / (2 * jnp.pi * periods), jnp.array(self.band), jnp.arange(2.0))
        return periods / (kept + (1 - kept) / self.factor)


def _rotary(config: ConfigFile, length: int) -> Rotary:
    """Before version 5, transformers had `rope_theta` apart, and the rest in `rope_scaling`."""
    given = config.settings.get("rope_scaling") or config.settings.get("rope_parameters") or {}
    given = given if isinstance(given, dict) else {"type": given}
    rope = ConfigFile({**config.settings, "rope_type": given.get("type"), **given}, config.source)
    rope.choice("partial_rotary_factor", 1)
    rope.choice("rope_interleaved", False)
    base = rope.real("rope_theta", 10_000)
    if (kind := rope.choice("rope_type", "default", "linear", "llama3")) == "default":
        return Rotary(base)
    if kind == "linear":
        return ScaledRotary(base, rope.real("factor"))
    before = rope.number("original_max_position_embeddings", length)
    band = rope.real("low_freq_factor") / before, rope.real("high_freq_factor") / before
    return ScaledRotary(base, rope.real("factor"), band)


def _build(config: ConfigFile) -> tuple[CausalLM, int]:
    width, heads = config.number("hidden_size", 4096), config.number("num_attention_heads", 32)
    length = config.number("max_position_embeddings", 2048)
    model = CausalLM(
        config.number("vocab_size", 32000),
        width,
        heads,
        config.number("num_hidden_layers", 32),
        positions=_rotary(config, length),
        kv_heads=config.number("num_key_value_heads", heads),
        head_size=config.number("head_dim", width // heads),
        feed_forward=config.number("intermediate_size", 11008),
        activation=config.choice("hidden_act", "silu", *ACTIVATIONS),
        gated=True,
        rms_norm=True,
        epsilon=config.real("rms_norm_eps", 1e-6),
        attention_bias=config.choice("attention_bias", False, True),
        mlp_bias=config.choice("mlp_bias", False, True),
        tied=config.choice("tie_word_embeddings", False, True),
    )
    return model, length


LLAMA = DecoderFamily(
    model_type="llama",
    class_name="Llama",
    architecture="LlamaForCausalLM",
    build=_build,
    special_tokens={"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
    prefix="model",
    decoder={"tokens": "embed_tokens", "norm": "norm"},
    layers="layers",
    layer={
        "around_own/norm": "input_layernorm",
        "own/query": "self_attn.q_proj",
        "own/key": "self_attn.k_proj",
        "own/value": "self_attn.v_proj",
        "own/output": "self_attn.o_proj",
        "around_feed/norm": "post_attention_layernorm",
        "gate": "mlp.gate_proj",
        "widen": "mlp.up_proj",
        "narrow": "mlp.down_proj",
    },
    transposed=True,
    buffers=(".rotary_emb.inv_freq",),
)
