"""A trained translator, as `load` gives it, and the flags of --predict."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import Any, get_args

import jax
import pandas as pd

from wordlab.research.algorithms.attention_weights import END_TOKEN, AttentionWeights
from wordlab.research.data.io.frames import as_texts, index_of
from wordlab.research.data.io.outputs import check_addable, check_output, check_room
from wordlab.research.data.io.tables import Table, is_table
from wordlab.research.data.text.subwords import Subwords
from wordlab.research.errors import InputError
from wordlab.research.files import same_file, user_path
from wordlab.research.models.translator import Translator
from wordlab.research.runs.config import Checked, NonNegative
from wordlab.research.runs.requests import Request
from wordlab.research.runs.stored import StoredRun
from wordlab.research.tasks.translation.config import Beams, TranslationConfig
from wordlab.research.tasks.translation.corpus import aligned
from wordlab.research.tasks.translation.inference.conventions import guess_conventions
from wordlab.research.tasks.translation.inference.decoding import (
    AttentionKind,
    BeamSettings,
    attention_weights,
)
from wordlab.research.tasks.translation.inference.sentences import split_sentences
from wordlab.research.tasks.translation.inference.texts import (
    ScoredTranslation,
    TextTranslator,
    Translated,
    warn_of_rows,
)
from wordlab.research.tasks.translation.inference.unseen import (
    Unseen,
    from_vocabulary,
    placeholders_in,
)

SUBWORDS, LENGTHS = "subwords.json", "lengths.json"
SENTENCES, UNSEEN = "sentences.json", "unseen.json"
TEST_TRANSLATIONS = "test_translations.txt"

_OF_A_PAIR = ("score", "log_probability", "tokens")
_OF_A_RANK = ("translation", "score", "log_probability")


@dataclass(frozen=True, kw_only=True)
class _Decoding(Checked):
    beam_size: Beams | None = None
    """1 is greedy; by default the run's own."""
    length_penalty: NonNegative | None = None
    """Higher favours longer translations; by default the run's own."""
    n_best: Beams | None = None
    """Write a table with this many translations of each text, and their scores."""

    def search(self, default: BeamSettings) -> BeamSettings:
        n_best = self.n_best or 1
        if self.beam_size and self.beam_size < n_best:
            raise InputError(
                f"--beam-size {self.beam_size} cannot find the {n_best} best translations. Raise"
                " it, or leave it out."
            )
        alpha = default.length_penalty if self.length_penalty is None else self.length_penalty
        beams = self.beam_size or max(default.beams, n_best)
        return default._replace(beams=beams, length_penalty=alpha, n_best=n_best)


@dataclass(frozen=True, kw_only=True)
class TranslationRequest(_Decoding, Request):
    source_column: str | None = None
    """In a table, the column to translate; by default the one that the run was trained on."""
    score: bool = False
    """Do not translate, but write a table with the score of each given pair."""
    target_column: str | None = None
    """With --score, the column of translations; by default the one that the run was trained on."""
    target_data: str | None = None
    """With --score, the file whose lines translate those of --input."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.score and (self.n_best or self.beam_size):
            raise InputError("--score searches for nothing. Leave out --n-best and --beam-size.")
        if not self.score and (self.target_column or self.target_data):
            raise InputError("--target-column and --target-data are for scoring. Add --score.")
        if self.score and not (self.target_data or is_table(Path(self.input))):
            raise InputError(
                "--score takes pairs. Give a table with both sides as --input, or the file of"
                " translations as --target-data."
            )
        if self.target_data and same_file(user_path(self.target_data), Path(self.output)):
            raise InputError("--output would overwrite --target-data. Give it another name.")

    def pairs(self, source: str, target: str) -> Table:
        """The input of --score, which has these two columns."""
        if not self.target_data:
            return self.rows([source, target], "--source-column")
        lines = aligned(Path(self.input), user_path(self.target_data), self.encoding)
        if not (rows := [[pair.source, pair.target] for pair in lines]):
            raise InputError(f"{self.input} is empty. Check that it was saved whole.")
        return Table(self.input, [source, target], rows)

    def add_translations(
        self, table: Table, added: Sequence[str], answer: Callable[[], pd.DataFrame]
    ) -> None:
        """As `extend`, with the answer's `warning` too if a row has one."""
        check_output(Path(self.output))
        check_addable(table, added)
        check_room(Path(self.output), table)
        found = answer()
        columns = {name: found[name] for name in added}
        if "warning" in found and found["warning"].any():
            names = chain(["warning"], (f"warning_{number}" for number in count(2)))
            columns[next(name for name in names if not table.has(name))] = found["warning"]
        self.extend(table, list(columns), partial(pd.DataFrame, columns))


def _stored_unseen(stored: StoredRun[TranslationConfig], subwords: Subwords) -> Unseen:
    """An older run stored no conventions. Its words and its test translations hint at them."""
    config, tested = stored.config, stored.folder / TEST_TRANSLATIONS
    unseen = from_vocabulary(subwords)
    copies = config.data != "dates"
    if config.copy_unseen or (stored.folder / UNSEEN).exists():
        unseen = Unseen(**stored.recall(UNSEEN))
        copies = unseen.copied["number"]
    if not unseen.conventions:
        lines = tested.read_text("utf-8", "replace").splitlines() if tested.exists() else []
        conventions = guess_conventions(unseen.known, "".join(subwords.pieces), lines, copies)
        known = unseen.known + placeholders_in(lines)
        unseen = replace(unseen, known=known, conventions=conventions)
    if config.copy_unseen:
        return unseen
    return replace(from_vocabulary(subwords), known=unseen.known, conventions=unseen.conventions)


class TranslationModel:
    """A trained translator, as `load` gives it."""

    Request = TranslationRequest

    def __init__(self, stored: StoredRun[TranslationConfig]) -> None:
        config = stored.config
        subwords = Subwords.restore(stored.recall(SUBWORDS))
        self.module: Translator = config.network(subwords)
        self.variables = {"params": jax.device_put(stored.weights())}
        self._columns: tuple[str, str] = config.columns()
        self._translator = TextTranslator(
            self.module,
            self.variables["params"],
            subwords,
            config.search(**stored.recall(LENGTHS)),
            _stored_unseen(stored, subwords),
            stored.recall(SENTENCES) if config.split_sentences else None,
        )

    def predict(
        self,
        texts: Iterable[str],
        beam_size: int | None = None,
        length_penalty: float | None = None,
    ) -> list[str]:
        """A translation of each text, in order. That of an empty text is empty."""
        decoding = _Decoding(beam_size=beam_size, length_penalty=length_penalty)
        return _translate(self._translator, decoding, as_texts(texts))

    def translate(
        self,
        texts: Iterable[str],
        beam_size: int | None = None,
        length_penalty: float | None = None,
    ) -> pd.DataFrame:
        """A row for each text: the `translation` that `predict` gives, and a `warning`, which is
        empty unless one of its numbers or placeholders may be wrong."""
        decoding = _Decoding(beam_size=beam_size, length_penalty=length_penalty)
        return _with_warnings(self._translator, decoding, as_texts(texts), index_of(texts))

    def n_best(
        self,
        texts: Iterable[str],
        n: int = 5,
        beam_size: int | None = None,
        length_penalty: float | None = None,
    ) -> pd.DataFrame:
        """A row for each text: `translation_1`, `score_1`, `log_probability_1`, and so on to n.

        The best is first. Where the search finds fewer different texts, the rest are missing.
        If a number or a placeholder may be wrong, a last column has each row's `warning`.
        """
        decoding = _Decoding(n_best=n, beam_size=beam_size, length_penalty=length_penalty)
        return _n_best(self._translator, decoding, as_texts(texts), index_of(texts))

    def score(
        self, sources: Iterable[str], targets: Iterable[str], length_penalty: float | None = None
    ) -> pd.DataFrame:
        """A row for each pair: the target's `log_probability` given its source, its `tokens`, the
        end included, and the `score` by which the search ranks it."""
        decoding = _Decoding(length_penalty=length_penalty)
        return _score(self._translator, decoding, *_pairs(sources, targets), index_of(sources))

    def attention(
        self,
        sources: Iterable[str],
        targets: Iterable[str] | None = None,
        kind: AttentionKind = "cross",
    ) -> list[AttentionWeights]:
        """For each pair, `weights` [layers, heads, queries, keys] with the tokens of both axes.

        The targets are by default the model's translations. With `cross`, a row is where the model
        looks in the source as it writes that token. A Transformer also has the self-attention of
        its `encoder` and its `decoder`.
        """
        if kind not in get_args(AttentionKind):
            raise InputError(f"kind cannot be {kind!r}. Give cross, encoder or decoder.")
        texts, subwords = as_texts(sources), self._translator.subwords
        texts, translations = _pairs(texts, self.predict(texts) if targets is None else targets)
        ids = subwords.encode(texts), subwords.encode_as_written(translations)
        pairs, most = list(zip(*ids, strict=True)), self._translator.search.longest - 1
        for number, (source, target) in enumerate(pairs, 1):
            if len(source) - 1 > most or len(target) - 1 > 2 * most:
                raise InputError(
                    f"Text {number} is longer than the limit of {most} subwords. Give one sentence."
                )
        maps = attention_weights(self.module, self.variables["params"], pairs, kind)
        if pairs and not maps:
            raise InputError(
                f"This model has no {kind} attention. A transformer has all three kinds, and a"
                " seq2seq has cross, unless it was trained with --attention none."
            )
        found = []
        for row, weights in enumerate(maps):
            read = [*subwords.tokens(texts[row], ids[0][row]), END_TOKEN]
            written = subwords.tokens(translations[row], ids[1][row])
            axes = {
                "cross": ([*written, END_TOKEN], read),
                "encoder": (read, read),
                "decoder": ([END_TOKEN, *written], [END_TOKEN, *written]),
            }
            found.append(AttentionWeights(weights, *axes[kind]))
        return found

    def answer(self, request: TranslationRequest) -> None:
        source = request.source_column or self._columns[0]
        unit = "row" if is_table(Path(request.input)) else "line"
        given = replace(self._translator, unit=unit), request
        if request.score:
            target = request.target_column or self._columns[1]
            table = request.pairs(source, target)
            sides = table.texts(source, "--source-column"), table.texts(target, "--target-column")
            request.extend(table, _OF_A_PAIR, partial(_score, *given, *sides))
        elif request.n_best or is_table(Path(request.output)):
            table = request.rows([source], "--source-column")
            texts = table.texts(source, "--source-column")
            added = _ranked_columns(request.n_best) if request.n_best else ["translation"]
            answer = _n_best if request.n_best else _with_warnings
            request.add_translations(table, added, partial(answer, *given, texts))
        else:
            request.rewrite(source, "--source-column", "translation", partial(_translate, *given))


def _pairs(sources: Iterable[str], targets: Iterable[str]) -> tuple[list[str], list[str]]:
    sources, targets = as_texts(sources), as_texts(targets)
    if len(sources) != len(targets):
        raise InputError(
            f"There are {len(sources)} sources, but {len(targets)} targets. Give one for each."
        )
    return sources, targets


def _ranked_columns(n: int) -> list[str]:
    return [f"{name}_{rank}" for rank in range(1, n + 1) for name in _OF_A_RANK]


def _warn_of_several_sentences(translator: TextTranslator, texts: Sequence[str]) -> None:
    if not translator.most_sentences:
        several = (row for row, text in enumerate(texts) if len(split_sentences(text)) > 1)
        problem = "This run reads several sentences as one, and may lose some. Give each a line"
        warn_of_rows(several, translator.unit, problem)


def _translate(translator: TextTranslator, decoding: _Decoding, texts: Sequence[str]) -> list[str]:
    _warn_of_several_sentences(translator, texts)
    return translator.translate(texts, decoding.search(translator.search))


def _warnings(found: Sequence[Translated]) -> list[str]:
    return [" ".join(f"{doubt}." for doubt in row.doubts) for row in found]


def _with_warnings(
    translator: TextTranslator, decoding: _Decoding, texts: Sequence[str], index: Any = None
) -> pd.DataFrame:
    _warn_of_several_sentences(translator, texts)
    found = translator.best(texts, decoding.search(translator.search))
    best = [row.translations[0].text for row in found]
    return pd.DataFrame({"translation": best, "warning": _warnings(found)}, index)


def _n_best(
    translator: TextTranslator, decoding: _Decoding, texts: Sequence[str], index: Any = None
) -> pd.DataFrame:
    search = decoding.search(translator.search)
    _warn_of_several_sentences(translator, texts)
    missing = [ScoredTranslation("")._replace(text=None)] * search.n_best  # type: ignore[arg-type]
    found = translator.n_best(texts, search)
    rows = [
        [cell for option in [*best, *missing][: search.n_best] for cell in option[:3]]
        for best, _ in found
    ]
    frame, warnings = pd.DataFrame(rows, index, _ranked_columns(search.n_best)), _warnings(found)
    return frame.assign(warning=warnings) if any(warnings) else frame


def _score(
    translator: TextTranslator,
    decoding: _Decoding,
    sources: Sequence[str],
    targets: Sequence[str],
    index: Any = None,
) -> pd.DataFrame:
    found = translator.score(sources, targets, decoding.search(translator.search).length_penalty)
    return pd.DataFrame(found, index, list(ScoredTranslation._fields))[list(_OF_A_PAIR)]
