"""Texts on which encoders tend to disagree, and how far wordlab is from transformers on them."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from wordlab.research.tasks.pretrained.encoder import EncoderCheckpoint
from wordlab.research.tasks.pretrained.inference import MASK, Reader

TEXTS = [
    "The capital of France is [MASK].",
    # The first article of the Universal Declaration of Human Rights.
    "Все люди рождаются свободными и равными в своем достоинстве и правах.",
    "Όλοι οι άνθρωποι γεννιούνται ελεύθεροι. ΟΔΥΣΣΕΑΣ",
    "人人生而自由，在尊严和权利上一律平等。",
    "すべての人間は、生まれながらにして自由であり、ｶﾀｶﾅ。",
    "모든 인간은 태어날 때부터 자유로우며",
    "يولد جميع الناس أحرارًا متساوين",
    "सभी मनुष्यों को गौरव और अधिकारों",
    "เราทั้งหลายเกิดมามีอิสระ כל בני אדם",
    "Über die Straße läuft ein Hündchen; naïve café, İstanbul, ǅ, ﬁn.",
    "cafe\u0301 ＦＵＬＬ\u3000width ½ ™ …",
    "tabs\tand\nlines\r\n, a\u00a0space, zero\u200bwidth, \x07bell",
    "😀👍🏽 don't $3.50 👨‍👩‍👧 🇫🇷❤️",
    "great😀film",
    "  two spaces before",
    "spaces after   ",
    "a   wide    gap \n\n here\n",
    "",
    " ",
    "[MASK] first, then  [MASK] , and glued[MASK]on",
    "typed marks: <s> </s> <pad> <unk> [CLS] [SEP] [PAD] and on",
    "我爱Paris和New York。",
    "https://example.org/a_b?c=1&d=2 me@example.org #tag",
    "x" * 120,
    "I LOVED it!!! Best. Film. Ever.",
    "A dull, overlong mess.",
    " ".join(f"On day {day} the river rose again." for day in range(90)),
]
"""The last is past every checkpoint's limit but ModernBERT's, and past its local window."""

PAIRS = [
    ["How many people live in Berlin?", "Berlin has 3.5 million registered inhabitants."],
    ["How many people live in Berlin?", "New York is famous for its museums."],
    ["  odd  spacing ", "\t😀 人人生而自由 "],
    ["only a first text", ""],
    [TEXTS[-1][:1200], TEXTS[-1]],
]

_SENTENCE = "Wolfgang Schäuble-Meyer of the U.N. flew from 北京 to New York 😀 ."
WORDS = _SENTENCE.split()

_STRIDE = 7
"""Outputs are kept for every so many tokens."""
JOB: dict[str, Any] = {"texts": TEXTS, "pairs": PAIRS, "words": WORDS, "stride": _STRIDE}
"""What `peers/transformers_bert.py` is asked for."""


def gaps(
    checkpoint: EncoderCheckpoint, theirs: Mapping[str, np.ndarray], corpus: Sequence[str] = ()
) -> dict[str, float]:
    """How many rows of tokens and tags differ, and the largest |ours - theirs| of the rest."""
    pieces, reader = checkpoint.pretrained.pieces, Reader(checkpoint.pretrained)
    texts = [text.replace(MASK, pieces.special["mask_token"]) for text in TEXTS]
    sides = list(zip(*PAIRS, strict=True))
    rows = [x for part in ([texts], sides) for x in pieces.encode(part, checkpoint.max_length)[0]]
    ids = [row[:, 0].tolist() for row in rows + pieces.encode([corpus], 10**6)[0]]
    wanted = json.loads(theirs["ids"].item()) + json.loads(theirs["corpus_ids"].item())
    found = {"tokens": float(sum(a != b for a, b in zip(ids, wanted, strict=True)))}
    if "tags" in theirs:
        found["tags"] = float(checkpoint.tag([WORDS]) != [json.loads(theirs["tags"].item())])
    whole = [row for _, row in sorted(reader.states(rows), key=lambda x: x[0])]
    states = [row[::_STRIDE] for row in whole]
    read = slice(None if checkpoint.module.config.pooling == "mean" else 1)
    pooled = [row[read].mean(axis=0, keepdims=True) for row in whole]

    def logits(method: str, given: Sequence[np.ndarray]) -> np.ndarray:
        outputs = np.stack(list(reader.logits(method, np.concatenate(given))))
        return outputs[:, :: -(-outputs.shape[1] // 24)]

    ours = {
        "states": lambda: np.concatenate(states),
        "ForMaskedLM": lambda: logits("word_logits", states),
        "ForTokenClassification": lambda: logits("tag_logits", states),
        "ForSequenceClassification": lambda: logits("class_logits", pooled),
        "scores": lambda: checkpoint.score(*sides),
        "vectors": lambda: checkpoint.embed(TEXTS),
        "query_vectors": lambda: checkpoint.embed(TEXTS, prompt_name="query"),
    }
    for kind in filter(theirs.__contains__, ours):
        found[kind] = float(abs(ours[kind]() - theirs[kind])[~np.isnan(theirs[kind])].max())
    return found
