"""How good translations are, by sacreBLEU (Post 2018)."""

from collections.abc import Sequence
from statistics import fmean

from sacrebleu import BLEU, CHRF


def score_translations(
    found: Sequence[str], wanted: Sequence[str]
) -> tuple[dict[str, float], dict[str, str]]:
    """The scores, and the signature of each that has one."""
    metrics = {
        "bleu": BLEU(force=True),  # `force` only silences a remark on tokenised input
        "bleu_lower_tok": BLEU(lowercase=True, force=True),
        "chrf": CHRF(),
    }
    scores = {name: metric.corpus_score(found, [wanted]).score for name, metric in metrics.items()}
    scores["exact"] = fmean(a == b for a, b in zip(found, wanted, strict=True))
    return scores, {name: str(metric.get_signature()) for name, metric in metrics.items()}
