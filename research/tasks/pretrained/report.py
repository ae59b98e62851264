"""Report sections for a BERT's pretraining."""

from collections.abc import Sequence

from wordlab.research.reporting.page import Grid, Section
from wordlab.research.reporting.plots import curves, series
from wordlab.research.tasks.pretrained.inference import Reader
from wordlab.research.tasks.pretrained.tokenizers import Pieces
from wordlab.research.train.history import Record

_EXAMPLES = 8
_CONTEXT = 12
_CURVES = {
    "loss": "Cross-entropy of the hidden words.",
    "next_sentence_accuracy": "Telling whether the second segment follows; chance is 0.5.",
}


def _guesses(reader: Reader, held_out: Sequence[Pieces]) -> Grid:
    pieces, texts, truths = reader.bert.pieces, [], []
    reach = min(_CONTEXT, reader.bert.shape.max_length // 4)
    for passage in held_out[:_EXAMPLES]:
        ids = passage[: 2 * reach].tolist()
        truths.append(pieces.names[ids[len(ids) // 2]])
        ids[len(ids) // 2] = pieces.mask
        texts.append(pieces.joined(ids))
    first = {mask.text: mask for mask in reversed(reader.fill(texts, 3))}
    rows = [(texts[row], truths[row], *first[row].words) for row in sorted(first)]
    return Grid(["Held-out text", "Hidden", "First guess", "Second", "Third"], rows)


def pretraining_section(
    about: str, history: Sequence[Record], reader: Reader, held_out: Sequence[Pieces]
) -> Section:
    pictures = [
        curves(
            {
                "training": series(history, name),
                "validation": series(history, f"validation_{name}"),
            },
            name.replace("_", " "),
            caption,
        )
        for name, caption in _CURVES.items()
    ]
    return Section("Pretraining", [about, *pictures, _guesses(reader, held_out)])
