"""How good translations are, by sacreBLEU (Post 2018)."""

from collections.abc import Sequence
from statistics import fmean

import regex
from sacrebleu import BLEU, CHRF

from wordlab.research.data.text.tokens import UNSPACED


def bleu_tokenizer(references: Sequence[str]) -> str:
    """sacreBLEU's `zh` for Chinese, `char` for other scripts without spaces, and else `13a`."""
    text = " ".join(references)
    letters, unspaced, han = (
        len(regex.findall(f"[{script}]", text))
        for script in (r"\p{L}", UNSPACED + r"\p{Tibetan}", r"\p{Han}")
    )
    if 5 * unspaced <= letters:
        return "13a"
    return "zh" if han > 0.9 * unspaced else "char"


def score_translations(
    found: Sequence[str], wanted: Sequence[str]
) -> tuple[dict[str, float], dict[str, str]]:
    """The scores, and the signature of each that has one."""
    tokenizer = bleu_tokenizer(wanted)
    metrics = {
        "bleu": BLEU(tokenize=tokenizer, force=True),  # `force` only silences a remark
        "bleu_lower_tok": BLEU(tokenize=tokenizer, lowercase=True, force=True),
        "chrf": CHRF(),
    }
    scores = {name: metric.corpus_score(found, [wanted]).score for name, metric in metrics.items()}
    scores["exact"] = fmean(a == b for a, b in zip(found, wanted, strict=True))
    return scores, {name: str(metric.get_signature()) for name, metric in metrics.items()}
