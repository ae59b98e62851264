"""A tuned decoder's report: its perplexity and its samples, before and after."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from wordlab.research.files import write_text
from wordlab.research.reporting.page import Grid, Section
from wordlab.research.tasks.decoders.model import DecoderCheckpoint
from wordlab.research.tasks.decoders.pretrained import PretrainedDecoder
from wordlab.research.tasks.language.stages import loss_curve
from wordlab.research.tasks.tuning.config import TuningConfig
from wordlab.research.tasks.tuning.inputs import KINDS, UNSCORED, TuningInputs
from wordlab.research.train.job import Fitted

WITHOUT_UNK = "_without_unk"

_SAMPLES, _PROMPT, _WORDS, _CONTINUATION = 6, 24, 4, 40


def tuning_sections(
    config: TuningConfig,
    inputs: TuningInputs,
    tuned: PretrainedDecoder,
    fitted: Fitted,
    members: Sequence[Mapping[str, float]],
    folder: Path,
) -> list[Section]:
    results = [
        [
            name.replace("_unk", " <unk>").replace("_", " ").capitalize(),
            members[0][f"untuned_{name}"],
            np.mean([member[name] for member in members]),
        ]
        for name in members[0]
        if not name.startswith("untuned_")
    ]
    size = {split: np.sum(x[:, 1:] % KINDS != UNSCORED) for split, x in inputs.rows.items()}
    size["train"] = len(inputs.whole.stream) - 1 if inputs.whole else size["train"]
    how = f"with adapters of rank {config.lora_rank}" if config.lora_rank else "in all its weights"
    window = inputs.rows["test"].shape[1] - 1
    about = (
        f"{config.checkpoint} was tuned {how} on {config.data}, which has {size['train']:,}"
        f" training tokens. Perplexity is that of {size['test']:,} test and {size['validation']:,}"
        f" validation tokens, with the end of each text, in windows of {window}."
    )
    prompts, most = _prompts(inputs), min(_CONTINUATION, tuned.max_length // 2)
    before, after = (
        DecoderCheckpoint(decoder).generate(prompts, most, top_k=40, seed=config.seed)
        for decoder in (inputs.decoder, tuned)
    )
    samples = list(zip(prompts, before, after, strict=True))
    lines = ("\\n".join((prompt + text).splitlines()) + "\n" for prompt, _, text in samples)
    write_text(folder / "samples.txt", "".join(lines))
    caption = (
        "The prompts come from the test texts. Both are drawn with --top-k 40, from the same seed."
    )
    return [
        Section("Result", [Grid(["Measure", "Before", "After"], results), about]),
        Section(
            "Training", [loss_curve(fitted.history, "The best weights in validation are kept.")]
        ),
        Section("Samples", [Grid(["Prompt", "Before", "After"], samples, caption)]),
    ]


def _prompts(inputs: TuningInputs) -> list[str]:
    """The first whole words of some test texts, or in a long text of some windows."""
    tokenizer, length = inputs.decoder.tokenizer, min(_PROMPT, inputs.decoder.max_length // 4)
    starts, others = [], []
    for tokens, kinds in zip(*np.divmod(inputs.rows["test"], KINDS), strict=True):
        marks = np.flatnonzero((kinds == UNSCORED) | (tokens == tokenizer.end))
        first, *later = (part[1 : length + 1] for part in np.split(tokens, marks))
        others += [(first, 1)] * bool(len(first))
        starts += [(ids, 0) for ids in later if len(ids)]
    found, prompts = starts if len(starts) >= _SAMPLES else starts + others, []
    for ids, skipped in found[:: max(len(found) // _SAMPLES, 1)][:_SAMPLES]:
        words = tokenizer.pieces.joined(ids.tolist()).strip("\ufffd").split()
        prompts.append(" ".join(words[skipped:-1][:_WORDS] or words))
    return prompts or [""]
