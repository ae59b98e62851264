"""A checkpoint's tokeniser, for texts, pairs and words. Its pieces may be of any subword model."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from tokenizers.trainers import WordPieceTrainer

from wordlab.research.data.text.packing import Marked
from wordlab.research.data.text.spans import SplitText
from wordlab.research.models.encoders.bert import BERT

Pieces = Int[np.ndarray, "length"]
_AT_ONCE = 1024


def encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


class Tokenized(NamedTuple):
    """A model's input, with a row for each text or pair, padded on the right to the longest.

    Attributes:
        tokens: The ids of the word pieces, with the marks such as [CLS] and [SEP].
        mask: True at those, and false at the padding.
        segments: For BERT they are 1 in a pair's second text. For a decoder they are 0.
    """

    tokens: Int[Any, "texts length"]
    mask: Bool[Any, "texts length"]
    segments: Int[Any, "texts length"]


class WordPieces:
    """Made from what `tokenizer.json` holds, and the spelling of each special token."""

    options: Mapping[str, Any] = {}
    """Any unusual `truncation_side`, `split_special_tokens` or `model_input_names`."""

    def __init__(
        self,
        tokenizer: Mapping[str, Any],
        special: Mapping[str, str],
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.special, self.options = dict(special), dict(options or {})
        self.json = json.dumps({**tokenizer, "padding": None, "truncation": None})
        self._tokenizer = Tokenizer.from_str(self.json)
        self.mask = self.index(special.get("mask_token", ""))
        self.size: int = max(self._tokenizer.get_vocab().values()) + 1
        self._templates = [self._template(parts) for parts in (1, 2)]

    def _template(self, parts: int) -> list[tuple[int | None, int]]:
        """The id and the token type of each mark. The id is None where a text stands."""
        words = f"{self.special['unk_token']} a"
        sample = self._tokenizer.encode(words, words if parts == 2 else None)
        template: list[tuple[int | None, int]] = []
        tokens = zip(sample.sequence_ids, sample.ids, sample.type_ids, strict=True)
        for text, run in groupby(tokens, lambda token: token[0]):
            slots = [token[1:] for token in run]
            template += slots if text is None else [(None, slots[0][1])]
        if "token_type_ids" not in self.options.get("model_input_names", ["token_type_ids"]):
            return [(index, 0) for index, _ in template]
        return template

    def index(self, token: str) -> int | None:
        return self._tokenizer.token_to_id(token)

    @property
    def unknown(self) -> int | None:
        """The id of what the vocabulary cannot spell. One that has bytes needs none."""
        return self.index(getattr(self._tokenizer.model, "unk_token", None) or "")

    def stored(self) -> dict[str, Any]:
        stored = {"tokenizer": json.loads(self.json), "special": self.special}
        return stored | ({"options": self.options} if self.options else {})

    @property
    def keeps_end(self) -> bool:
        """Whether a long text loses its start."""
        return self.options.get("truncation_side") == "left"

    @cached_property
    def names(self) -> list[str]:
        return [self._tokenizer.id_to_token(index) or "" for index in range(self.size)]

    def word(self, index: int) -> str:
        """A piece as people spell it: without `Ġ` or `▁`, though with WordPiece's `##`."""
        return self.joined([index]).strip()

    def ordinary(self) -> Int[np.ndarray, "ids"]:
        """The ids of all but the special tokens."""
        return np.flatnonzero([name not in self.special.values() for name in self.names])

    def cut(self, texts: Sequence[str]) -> Iterator[Pieces]:
        if "split_special_tokens" in self.options and not self._tokenizer.encode_special_tokens:
            self._tokenizer.encode_special_tokens = True  # here, since a pickle loses it
        for start in range(0, len(texts), _AT_ONCE):
            part = list(map(encodable, texts[start : start + _AT_ONCE]))
            for encoding in self._tokenizer.encode_batch_fast(part, add_special_tokens=False):
                yield np.array(encoding.ids, np.int32)

    def word_pieces(self, words: Sequence[str], before: str = " ") -> list[Pieces]:
        """Each word as it is cut after `before`, or the unknown token if that leaves nothing."""
        unknown = np.array([self.index(self.special["unk_token"]) or 0], np.int32)
        return [ids if len(ids) else unknown for ids in self.cut([before + word for word in words])]

    def text_pieces(self, words: SplitText) -> tuple[Pieces, Int[np.ndarray, "words"]]:
        """The whole text's pieces, and each word's first, which may be the space before it."""
        ids = self.word_pieces([words.text], before="")[0]
        found = self._tokenizer.encode(encodable(words.text), add_special_tokens=False)
        ends, owners = [end for _, end in found.offsets], np.array(found.word_ids or [0])
        starts, stops = np.transpose(words.offsets)
        inside = np.searchsorted(ends, starts, "right").clip(max=len(ids) - 1)
        past_previous = np.searchsorted(ends, [-1, *stops[:-1]], "right")
        return ids, past_previous.clip(np.searchsorted(owners, owners[inside]), inside)

    def joined(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode(ids, skip_special_tokens=False)

    def marks(self, parts: int) -> int:
        """How many tokens `marked` adds."""
        return len(self._templates[parts - 1]) - parts

    def marked(self, *parts: Pieces) -> Marked:
        """[CLS] first [SEP], or [CLS] first [SEP] second [SEP], or as the family has it."""
        template, left = self._templates[len(parts) - 1], iter(parts)
        ids = [next(left) if index is None else [index] for index, _ in template]
        token_types = np.repeat([token_type for _, token_type in template], list(map(len, ids)))
        return np.column_stack([np.concatenate(ids), token_types]).astype(np.int32)

    def encode(self, columns: Sequence[Sequence[str]], limit: int) -> tuple[list[Marked], int]:
        """One column of texts, or two. Also gives how many rows were cut, in the longer text."""
        room, rows, shortened = limit - self.marks(len(columns)), [], 0
        for parts in zip(*map(self.cut, columns), strict=True):
            if sum(map(len, parts)) > room:
                shortened += 1
                lengths = [room] * len(parts)
                if len(parts) == 2:
                    shorter = int(len(parts[1]) < len(parts[0]))
                    lengths[shorter] = min(len(parts[shorter]), room // 2)
                    lengths[1 - shorter] = room - lengths[shorter]
                parts = tuple(
                    part[len(part) - length :] if self.keeps_end else part[:length]
                    for part, length in zip(parts, lengths, strict=True)
                )
            rows.append(self.marked(*parts))
        return rows, shortened

    def padded(self, rows: Sequence[Marked]) -> Tokenized:
        lengths = np.array([len(row) for row in rows], int)
        mask = np.arange(lengths.max(initial=0)) < lengths[:, None]
        padding = self.index(self.special.get("pad_token", "")) or 0
        tokens, segments = np.full(mask.shape, padding, np.int32), np.zeros(mask.shape, np.int32)
        if rows:
            tokens[mask], segments[mask] = np.concatenate(rows).T
        return Tokenized(tokens, mask, segments)


def bert_tokenizer(ids: Mapping[str, int], special: Mapping[str, str]) -> Tokenizer:
    tokenizer = Tokenizer(models.WordPiece(dict(ids), unk_token=special["unk_token"]))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    first, last = special["cls_token"], special["sep_token"]
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{first} $A {last}",
        pair=f"{first} $A {last} $B:1 {last}:1",
        special_tokens=[(first, ids[first]), (last, ids[last])],
    )
    tokenizer.add_special_tokens([name for name in special.values() if name in ids])
    return tokenizer


def learn_wordpieces(texts: Iterable[str], size: int) -> WordPieces:
    """Lower-cased, with accents kept. Every character is kept, even beyond `size`."""
    learner = Tokenizer(models.WordPiece())
    learner.normalizer = normalizer = normalizers.BertNormalizer(strip_accents=False)
    learner.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    texts = list(map(encodable, texts))
    letters: set[str] = set()
    for text in texts:
        letters.update(text)
    # The trainer numbers these in the order of a hash table, and breaks ties by their numbers.
    inner = sorted({f"##{x}" for x in normalizer.normalize_str("".join(letters)) if x != " "})
    given = [*BERT.special_tokens.values(), *inner]
    trainer = WordPieceTrainer(
        vocab_size=size, min_frequency=2, special_tokens=given, show_progress=False
    )
    learner.train_from_iterator(texts, trainer)
    tokenizer = bert_tokenizer(learner.get_vocab(), BERT.special_tokens)
    tokenizer.normalizer = normalizer
    return WordPieces(json.loads(tokenizer.to_str()), BERT.special_tokens)
