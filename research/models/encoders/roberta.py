"""RoBERTa (Liu 2019): BERT without the next sentence, with positions counted from the padding's."""

from dataclasses import replace

from wordlab.research.models.encoders.bert import BERT

ROBERTA = replace(
    BERT,
    model_type="roberta",
    class_name="Roberta",
    prefix="roberta",
    settings={**BERT.settings, "padding_id": "pad_token_id"},
    defaults={"padding_id": 1, "word_activation": "gelu", "next_sentence": False},
    special_tokens={
        "pad_token": "<pad>",
        "unk_token": "<unk>",
        "cls_token": "<s>",
        "sep_token": "</s>",
        "mask_token": "<mask>",
    },
    pretraining_heads={
        "words/dense": "lm_head.dense",
        "words/norm": "lm_head.layer_norm",
        "words": "lm_head",
    },
    classifier={"pooler": "classifier.dense", "classifier": "classifier.out_proj"},
)
