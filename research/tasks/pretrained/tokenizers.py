"""A BERT's tokeniser: read from a checkpoint or learned from a corpus, for texts and pairs."""

import json
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Int
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from tokenizers.trainers import WordPieceTrainer

from wordlab.research.data.io.hub import ModelFiles
from wordlab.research.data.text.packing import Marked
from wordlab.research.errors import InputError

log = logging.getLogger(__name__)

Pieces = Int[np.ndarray, "length"]
_SPECIAL = {f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")}
_NORMALIZER = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_AT_ONCE = 1024


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


class WordPieces:
    """Made from what `tokenizer.json` holds, and the spelling of each special token."""

    def __init__(self, tokenizer: dict[str, Any], special: dict[str, str]) -> None:
        self.tokenizer, self.special = {**tokenizer, "padding": None, "truncation": None}, special
        self._tokenizer = Tokenizer.from_str(json.dumps(self.tokenizer))
        self.mask: int | None = self._tokenizer.token_to_id(special["mask_token"])
        unknown = special["unk_token"]
        self._templates = [self._tokenizer.encode(unknown, pair) for pair in (None, unknown)]

    def stored(self) -> dict[str, Any]:
        return {"tokenizer": self.tokenizer, "special": self.special}

    def settings(self) -> dict[str, Any]:
        """What transformers needs beside `tokenizer.json`."""
        normalizer = self.tokenizer["normalizer"] or {}
        if normalizer.get("type") != "BertNormalizer":
            return {"tokenizer_class": "PreTrainedTokenizerFast", **self.special}
        options = {theirs: normalizer[ours] for theirs, ours in _NORMALIZER.items()}
        return {"tokenizer_class": "BertTokenizer", **self.special, **options}

    @cached_property
    def names(self) -> list[str]:
        ids = self._tokenizer.get_vocab()
        names = [""] * (max(ids.values()) + 1)
        for name, index in ids.items():
            names[index] = name
        return names

    def ordinary(self) -> Int[np.ndarray, "ids"]:
        """The ids of all but the special tokens."""
        return np.flatnonzero([name not in self.special.values() for name in self.names])

    def cut(self, texts: Sequence[str]) -> Iterator[Pieces]:
        for start in range(0, len(texts), _AT_ONCE):
            part = list(map(_encodable, texts[start : start + _AT_ONCE]))
            for encoding in self._tokenizer.encode_batch_fast(part, add_special_tokens=False):
                yield np.array(encoding.ids, np.int32)

    def joined(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode(ids, skip_special_tokens=False)

    def marks(self, parts: int) -> int:
        """How many tokens `marked` adds."""
        return len(self._templates[parts - 1]) - parts

    def marked(self, *parts: Pieces) -> Marked:
        """[CLS] first [SEP], or [CLS] first [SEP] second [SEP]."""
        template, left = self._templates[len(parts) - 1], iter(parts)
        slots = zip(template.ids, template.special_tokens_mask, strict=True)
        ids = [[index] if is_mark else next(left) for index, is_mark in slots]
        segments = np.repeat(template.type_ids, list(map(len, ids)))
        return np.column_stack([np.concatenate(ids), segments]).astype(np.int32)

    def encode(self, columns: Sequence[Sequence[str]], limit: int) -> tuple[list[Marked], int]:
        """One column of texts, or two. Also gives how many rows were cut, at the longer's end."""
        room, rows, shortened = limit - self.marks(len(columns)), [], 0
        for parts in zip(*map(self.cut, columns), strict=True):
            if sum(map(len, parts)) > room:
                shortened += 1
                lengths = [room] * len(parts)
                if len(parts) == 2:
                    shorter = int(len(parts[1]) < len(parts[0]))
                    lengths[shorter] = min(len(parts[shorter]), room // 2)
                    lengths[1 - shorter] = room - lengths[shorter]
                parts = tuple(part[:length] for part, length in zip(parts, lengths, strict=True))
            rows.append(self.marked(*parts))
        return rows, shortened


def _assembled(ids: Mapping[str, int], special: Mapping[str, str]) -> Tokenizer:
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


def read_wordpieces(files: ModelFiles) -> WordPieces:
    """As in transformers, `tokenizer_config.json` has the last word on letter case."""
    settings = {**files.json("special_tokens_map.json"), **files.json("tokenizer_config.json")}
    spelled = {role: settings.get(role) or usual for role, usual in _SPECIAL.items()}
    special = {role: x["content"] if isinstance(x, dict) else x for role, x in spelled.items()}
    content = files.json("tokenizer.json") or _from_vocabulary(files, settings, special)
    if (normalizer := content.get("normalizer") or {}).get("type") == "BertNormalizer":
        normalizer.update({ours: settings[k] for k, ours in _NORMALIZER.items() if k in settings})
        if normalizer["lowercase"] and "do_lower_case" not in settings:
            _warn_if_cased(files.name, content["model"]["vocab"])
    try:
        return WordPieces(content, special)
    except Exception as error:  # the library raises nothing narrower
        raise InputError(f"The tokeniser of {files.name} cannot be read: {error}.") from error


def _warn_if_cased(source: str, vocabulary: Iterable[str]) -> None:
    words = [name.removeprefix("##") for name in vocabulary]
    if sum(word.isalpha() and word != word.lower() for word in words) > len(words) / 200:
        log.warning(
            "%s has capitals in its vocabulary, but does not say that it is cased, so texts are"
            " lower-cased, as in transformers. If it is cased, put a tokenizer_config.json with"
            ' {"do_lower_case": false} in its folder.',
            source,
        )


def _from_vocabulary(
    files: ModelFiles, settings: Mapping[str, Any], special: Mapping[str, str]
) -> dict[str, Any]:
    kind = settings.get("tokenizer_class") or files.json("config.json").get("tokenizer_class")
    if kind not in (None, "BertTokenizer", "BertTokenizerFast"):
        raise InputError(f"{files.name} needs a {kind}, which wordlab lacks. Choose another model.")
    if not (path := files.folder / "vocab.txt").exists():
        raise InputError(f"{files.name} has no tokeniser: it needs tokenizer.json or vocab.txt.")
    ids = models.WordPiece.read_file(str(path))
    for name in (special[f"{role}_token"] for role in ("unk", "cls", "sep")):
        if name not in ids:
            raise InputError(f"{path} lacks the token {name}. Download or save it again.")
    tokenizer, added = _assembled(ids, special), files.json("added_tokens.json")
    tokenizer.add_tokens(sorted(added, key=added.get))
    return json.loads(tokenizer.to_str())


def learn_wordpieces(texts: Iterable[str], size: int) -> WordPieces:
    """Lower-cased, with accents kept. Every character is kept, even beyond `size`."""
    learner = Tokenizer(models.WordPiece())
    learner.normalizer = normalizer = normalizers.BertNormalizer(strip_accents=False)
    learner.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    texts = list(map(_encodable, texts))
    letters: set[str] = set()
    for text in texts:
        letters.update(text)
    # The trainer numbers these in the order of a hash table, and breaks ties by their numbers.
    inner = sorted({f"##{x}" for x in normalizer.normalize_str("".join(letters)) if x != " "})
    given = [*_SPECIAL.values(), *inner]
    trainer = WordPieceTrainer(
        vocab_size=size, min_frequency=2, special_tokens=given, show_progress=False
    )
    learner.train_from_iterator(texts, trainer)
    tokenizer = _assembled(learner.get_vocab(), _SPECIAL)
    tokenizer.normalizer = normalizer
    return WordPieces(json.loads(tokenizer.to_str()), _SPECIAL)
