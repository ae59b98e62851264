"""MPNet (Song 2020): RoBERTa without token types, with a bias on attention by distance."""

from dataclasses import replace

from wordlab.research.models.encoders.bert import BERT
from wordlab.research.models.encoders.roberta import ROBERTA

MPNET = replace(
    ROBERTA,
    model_type="mpnet",
    class_name="MPNet",
    prefix="mpnet",
    settings={field: key for field, key in BERT.settings.items() if field != "token_types"},
    defaults={**ROBERTA.defaults, "token_types": 0, "distance_buckets": 32},
    special_tokens={**ROBERTA.special_tokens, "unk_token": "[UNK]"},
    encoder={
        **{name: BERT.encoder[name] for name in ("tokens", "positions", "norm", "pooler")},
        "distances": "encoder.relative_attention_bias",
    },
    layer={
        **BERT.layer,
        "own/query": "attention.attn.q",
        "own/key": "attention.attn.k",
        "own/value": "attention.attn.v",
        "own/output": "attention.attn.o",
        "around_own/norm": "attention.LayerNorm",
    },
)
