"""DistilBERT (Sanh 2019): BERT without token types, and with a ReLU in its classifier."""

from wordlab.research.models.encoders.bert import BERT
from wordlab.research.models.encoders.family import Family

DISTILBERT = Family(
    model_type="distilbert",
    class_name="DistilBert",
    prefix="distilbert",
    settings={
        "vocabulary": "vocab_size",
        "width": "dim",
        "heads": "n_heads",
        "layers": "n_layers",
        "feed_forward": "hidden_dim",
        "max_length": "max_position_embeddings",
        "activation": "activation",
    },
    defaults={"token_types": 0, "pooler_activation": "relu", "next_sentence": False},
    special_tokens=BERT.special_tokens,
    encoder={name: BERT.encoder[name] for name in ("tokens", "positions", "norm")},
    layers="transformer.layer",
    layer={
        "own/query": "attention.q_lin",
        "own/key": "attention.k_lin",
        "own/value": "attention.v_lin",
        "own/output": "attention.out_lin",
        "around_own/norm": "sa_layer_norm",
        "widen": "ffn.lin1",
        "narrow": "ffn.lin2",
        "around_feed/norm": "output_layer_norm",
    },
    pretraining_heads={
        "words/dense": "vocab_transform",
        "words/norm": "vocab_layer_norm",
        "words": "vocab_projector",
    },
    classifier={"pooler": "pre_classifier", "classifier": "classifier"},
)
