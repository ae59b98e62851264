"""ModernBERT (Warner 2024): pre-norm, GeGLU, rotary positions, and mostly local attention."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float, Int

from wordlab.research.models.blocks import ACTIVATIONS, EncoderBlock
from wordlab.research.models.config_file import ConfigFile
from wordlab.research.models.dropout import Dropout, Rate
from wordlab.research.models.dtypes import Dtype, cast, matmul
from wordlab.research.models.encoders.bert import BERT, START, Bert, Ids
from wordlab.research.models.encoders.family import Family
from wordlab.research.models.fused_attention import in_blocks
from wordlab.research.models.masks import AttentionMask, self_attention_mask
from wordlab.research.models.multi_head import AttentionFunction
from wordlab.research.models.positions import Rotary, Sequences

_GLOBAL, _LOCAL = "full_attention", "sliding_attention"
_LONGEST_AT_ONCE = 1024
"""In a longer row, attention takes a block of queries at a time."""
_SIZES = {
    "vocabulary": ("vocab_size", 50368),
    "width": ("hidden_size", 768),
    "heads": ("num_attention_heads", 12),
    "layers": ("num_hidden_layers", 22),
    "feed_forward": ("intermediate_size", 1152),
    "max_length": ("max_position_embeddings", 8192),
    "window": ("local_attention", 128),
}
_CHOICES: dict[str, tuple[Any, ...]] = {
    "activation": ("hidden_activation", "gelu", *ACTIVATIONS),
    "head_activation": ("classifier_activation", "gelu", *ACTIVATIONS),
    "pooling": ("classifier_pooling", "cls", "mean"),
    "attention_bias": ("attention_bias", False, True),
    "mlp_bias": ("mlp_bias", False, True),
    "norm_bias": ("norm_bias", False, True),
    "head_bias": ("classifier_bias", False, True),
}
"""For each field: its key in `config.json`, its default, and any other values."""


def _layer_types(layers: int, period: int) -> tuple[str, ...]:
    return tuple(_LOCAL if index % period else _GLOBAL for index in range(layers))


def unrun_head(settings: Mapping[str, Any]) -> tuple[str, tuple[str, ...]]:
    """Any setting of the heads that wordlab does not run, and how their tensors' names begin."""
    if settings.get("model_type") != "modernbert":
        return "", ()
    if (given := settings.get("classifier_activation")) not in (None, *ACTIVATIONS):
        return f"the classifier_activation {given!r}", ("head.", "decoder.", "classifier.")
    without_bias = settings.get("decoder_bias") is False
    return ("a decoder without a bias", ("decoder.",)) if without_bias else ("", ())


def _rope_base(file: ConfigFile, kind: str, older: float) -> float:
    """Before version 5, transformers had `global_rope_theta` and `local_rope_theta`."""
    by_kind = file.section("rope_parameters")
    if by_kind.settings.keys() - {_GLOBAL, _LOCAL}:
        raise file.misfit("rope_parameters", f"given for {_GLOBAL} and {_LOCAL}")
    given = {**by_kind.section(kind).settings, **file.section("rope_scaling").settings}
    rope = ConfigFile({**file.settings, **given}, file.source)
    rope.choice("type" if "type" in given else "rope_type", "default")
    rope.choice("partial_rotary_factor", 1)
    return rope.real("rope_theta") if given.get("rope_theta") else older


class ModernBertConfig(NamedTuple):
    vocabulary: int
    width: int
    heads: int
    layers: int
    feed_forward: int
    max_length: int
    window: int
    """In a local layer, a token sees half as many on either side."""
    activation: str
    head_activation: str
    pooling: str
    """Whether the classifier reads a text's first state, "cls", or the "mean" of all."""
    attention_bias: bool
    mlp_bias: bool
    norm_bias: bool
    head_bias: bool
    epsilon: float
    layer_types: tuple[str, ...]
    global_base: float
    local_base: float
    token_ids: tuple[tuple[str, int | None], ...]
    """Such as `pad_token_id`. Only transformers reads them."""
    next_sentence: bool = False
    family: str = "modernbert"

    @classmethod
    def read(cls, file: ConfigFile) -> Self:
        if "head." in unrun_head(file.settings)[1]:  # a new head gets the default
            file = ConfigFile({**file.settings, "classifier_activation": None}, file.source)
        fields = {field: file.number(*given) for field, given in _SIZES.items()}
        fields |= {field: file.choice(*given) for field, given in _CHOICES.items()}
        for key in ("is_causal", "is_decoder"):
            file.choice(key, False)
        if (size := fields["width"] / fields["heads"]) % 2:
            raise file.misfit("hidden_size", "a multiple of twice num_attention_heads")
        file.choice("head_dim", int(size))
        usual = _layer_types(fields["layers"], file.number("global_attn_every_n_layers", 3))
        kinds = tuple(file.settings.get("layer_types") or usual)
        if len(kinds) != len(usual) or any(kind not in (_GLOBAL, _LOCAL) for kind in kinds):
            raise file.misfit("layer_types", f"{_GLOBAL} or {_LOCAL} for each layer")
        far = _rope_base(file, _GLOBAL, file.real("global_rope_theta", 160_000))
        near = file.real("local_rope_theta", far if "local_rope_theta" in file.settings else 10_000)
        ids = {k: x for k, x in file.settings.items() if k.endswith("_token_id")}
        return cls(
            **fields,
            epsilon=file.real("norm_eps", 1e-5),
            layer_types=kinds,
            global_base=far,
            local_base=_rope_base(file, _LOCAL, near),
            token_ids=tuple(sorted((k, x) for k, x in ids.items() if isinstance(x, int | None))),
        )

    def settings(self) -> dict[str, Any]:
        """What `read` reads, as versions 4 and 5 of transformers both do."""
        keys = {field: given[0] for field, given in (_SIZES | _CHOICES).items()}
        return {
            "model_type": self.family,
            **{key: getattr(self, field) for field, key in keys.items()},
            **dict(self.token_ids),
            "norm_eps": self.epsilon,
            "layer_types": list(self.layer_types),
            "global_attn_every_n_layers": (*self.layer_types[1:], _GLOBAL).index(_GLOBAL) + 1,
            "global_rope_theta": self.global_base,
            "local_rope_theta": self.local_base,
        }

    def has(self, path: str) -> bool:
        """Whether it has a weight that BERT would have."""
        if path.startswith("encoder/layers_0/around_own/"):
            return False
        if not path.endswith("/bias") or path.startswith(("words", "classifier", "tagger")):
            return True
        if path.endswith("norm/bias"):
            return self.norm_bias
        if path.startswith("pooler"):
            return self.head_bias
        return self.attention_bias if "/own/" in path else self.mlp_bias


class TorchRotary(Rotary):
    """Its angles are rounded as in transformers. Far into a text, their last bit shows."""

    def angles(self, positions: Int[Array, "*batch 1"], size: int) -> Float[Array, "*batch size/2"]:
        return positions * (1 / (self.base ** (np.arange(0, size, 2) / size)).astype(np.float32))


class AlternatingEncoder(nn.Module):
    """Blocks that attend to the whole text, among blocks that attend within a window."""

    config: ModernBertConfig
    attention_fn: AttentionFunction | None = None
    dtype: Dtype = None

    @nn.compact
    def __call__(
        self, x: Sequences, mask: AttentionMask | None, dropout: Rate, position_ids: Ids
    ) -> Sequences:
        config, places = self.config, jnp.arange(x.shape[-2])
        near = abs(places - places[:, None]) <= config.window // 2
        local = nn.combine_masks(mask, jnp.expand_dims(near, range(x.ndim - 1)), dtype=bool)
        kinds = {
            _GLOBAL: (config.global_base, None, mask),
            _LOCAL: (config.local_base, config.window // 2, local),
        }
        shared = "feed_forward", "activation", "epsilon", "attention_bias", "mlp_bias", "norm_bias"
        for index, kind in enumerate(config.layer_types):
            base, reach, visible = kinds[kind]
            blocked = partial(in_blocks, reach=reach) if len(places) > _LONGEST_AT_ONCE else None
            x = EncoderBlock(
                config.width,
                config.heads,
                **{name: getattr(config, name) for name in shared},
                gated=True,
                positions=TorchRotary(base, parent=None),
                attention_fn=self.attention_fn or blocked,
                attention_norm=index > 0,
                dtype=self.dtype,
                name=f"layers_{index}",
            )(x, visible, dropout, None, position_ids)
        norm = nn.LayerNorm(config.epsilon, use_bias=config.norm_bias, name="norm")
        return cast(norm(x), self.dtype)


class PredictionHead(nn.Module):
    """What every head begins with."""

    config: ModernBertConfig
    dtype: Dtype = None

    @nn.compact
    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        config = self.config
        x = nn.Dense(config.width, config.head_bias, self.dtype, kernel_init=START, name="dense")(x)
        norm = nn.LayerNorm(config.epsilon, use_bias=config.norm_bias, name="norm")
        return norm(ACTIVATIONS[config.head_activation](x))


class WordBias(nn.Module):
    @nn.compact
    def __call__(self, logits: Float[Array, "*batch words"]) -> Float[Array, "*batch words"]:
        return logits + self.param("bias", nn.initializers.zeros, logits.shape[-1:])


class ModernBert(Bert):
    """It has `Bert`'s methods, and no use for token types."""

    config: ModernBertConfig  # type: ignore[assignment]

    def setup(self) -> None:
        config, dense = self.config, partial(nn.Dense, kernel_init=START, dtype=self.dtype)
        self.tokens = nn.Embed(config.vocabulary, config.width, embedding_init=START)
        self.norm, self.drop = nn.LayerNorm(config.epsilon, use_bias=config.norm_bias), Dropout()
        self.blocks = AlternatingEncoder(config, self.attention_fn, self.dtype, name="encoder")
        self.head = PredictionHead(config, self.dtype, name="pooler")
        self.word_bias = WordBias(name="words")
        self.classifier, self.tagger = dense(self.classes), dense(self.tags)

    def _states(
        self,
        tokens: Ids,
        mask: Array | None,
        dropout: Rate,
        token_type_ids: Ids,
        position_ids: Ids,
        segment_ids: Ids | None,
    ) -> Sequences:
        x = self.drop(self.norm(self.tokens(tokens)), dropout)
        mask = self_attention_mask(x, self.config.heads, mask, segment_ids)
        return self.blocks(x, mask, dropout, position_ids)

    def _pooled(self, first: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        return self.head(first)

    def word_logits(self, states: Float[Array, "*batch width"]) -> Float[Array, "*batch words"]:
        return self.word_bias(matmul(self.head(states), self.tokens.embedding.T, self.dtype))

    def tag_logits(
        self, states: Float[Array, "*batch width"], dropout: Rate = None
    ) -> Float[Array, "*batch tags"]:
        return super().tag_logits(self.head(states), dropout)


_HEAD = {"pooler/dense": "head.dense", "pooler/norm": "head.norm"}

MODERNBERT = Family(
    model_type="modernbert",
    class_name="ModernBert",
    prefix="model",
    roots=("embeddings", "layers", "final_norm"),
    special_tokens=BERT.special_tokens,
    encoder={
        "tokens": "embeddings.tok_embeddings",
        "norm": "embeddings.norm",
        "encoder/norm": "final_norm",
    },
    layers="layers",
    layer={
        "around_own/norm": "attn_norm",
        **dict.fromkeys(("own/query", "own/key", "own/value"), "attn.Wqkv"),
        "own/output": "attn.Wo",
        "around_feed/norm": "mlp_norm",
        **dict.fromkeys(("gate", "widen"), "mlp.Wi"),
        "narrow": "mlp.Wo",
    },
    pretraining_heads={**_HEAD, "words": "decoder"},
    classifier={**_HEAD, "classifier": "classifier"},
    tagger={**_HEAD, "tagger": "classifier"},
    pooled=("words", "classifier", "tagger"),
)
