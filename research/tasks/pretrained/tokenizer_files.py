"""A tokeniser, to and from the files of transformers."""

import json
import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors

from wordlab.research.data.io.hub import ModelFiles
from wordlab.research.errors import InputError
from wordlab.research.files import write_json, write_text
from wordlab.research.models.decoders.family import DecoderFamily
from wordlab.research.models.encoders.family import Family
from wordlab.research.models.encoders.modernbert import MODERNBERT
from wordlab.research.tasks.pretrained.tokenizers import WordPieces, bert_tokenizer

log = logging.getLogger(__name__)

_NORMALIZER = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_WORDPIECE = ("Bert", "DistilBert", "MPNet")
"""The tokeniser classes that `vocab.txt` is enough for."""
_CASED_SHARE = 0.005


def read_wordpieces(
    files: ModelFiles, family: Family | DecoderFamily, vocabulary: int
) -> WordPieces:
    """As in transformers, `tokenizer_config.json` has the last word on case and leading spaces."""
    settings = {**files.json("special_tokens_map.json"), **files.json("tokenizer_config.json")}
    usual = {role: "" for role in ("pad_token",) if settings.get(role)} | {**family.special_tokens}
    spelled = {role: settings.get(role) or name for role, name in usual.items()}
    special = {role: x["content"] if isinstance(x, dict) else x for role, x in spelled.items()}
    try:
        content = files.json("tokenizer.json") or _from_vocabulary(files, family, special)
        if (normalizer := content.get("normalizer") or {}).get("type") == "BertNormalizer":
            normalizer |= {ours: settings[k] for k, ours in _NORMALIZER.items() if k in settings}
            if normalizer["lowercase"] and "do_lower_case" not in settings:
                _warn_if_cased(files.name, content["model"]["vocab"])
        splitter = content.get("pre_tokenizer") or {}
        as_it_is = family is MODERNBERT  # transformers has no class that builds its tokeniser
        if splitter.get("type") == "ByteLevel" and "add_prefix_space" in settings and not as_it_is:
            splitter["add_prefix_space"] = settings["add_prefix_space"]
        if isinstance(family, DecoderFamily):  # many got a token for padding, but no row for it
            added = content.get("added_tokens", [])
            content["added_tokens"] = [x for x in added if x["id"] < vocabulary or not x["special"]]
        pieces = WordPieces(
            content, special, {} if files.legacy else _options(files, family, content)
        )
    except InputError:
        raise
    except Exception as error:  # the library raises nothing narrower
        raise InputError(
            f"The tokeniser of {files.name} cannot be read: {error}. Download or save it again."
        ) from error
    if pieces.size > vocabulary:
        raise InputError(
            f"The tokeniser of {files.name} has {pieces.size:,} tokens, and its model only"
            f" {vocabulary:,}. Take both from the same checkpoint."
        )
    return pieces


def _options(
    files: ModelFiles, family: Family | DecoderFamily, content: Mapping[str, Any]
) -> dict[str, Any]:
    """The settings that make transformers give a model other tokens than it usually does."""
    settings = files.json("tokenizer_config.json")

    def on_the_left(step: str) -> bool:
        side = settings.get(f"{step}_side") or (content.get(step) or {}).get("direction")
        return side in ("left", "Left")

    if on_the_left("padding") and isinstance(family, Family):
        log.warning(
            "%s pads on the left, so in transformers a text's result may depend on the others in"
            " its batch. wordlab gives the result of each text alone.",
            files.name,
        )
    options: dict[str, Any] = {"truncation_side": "left"} if on_the_left("truncation") else {}
    if settings.get("split_special_tokens"):
        options["split_special_tokens"] = True
    inputs = settings.get("model_input_names")
    if inputs and "token_type_ids" not in inputs and family.model_type == "bert":
        options["model_input_names"] = inputs
    if isinstance(family, DecoderFamily) or family is MODERNBERT:
        options["model_input_names"] = ["input_ids", "attention_mask"]
    return options


def declared_length(files: ModelFiles) -> int | None:
    length = files.json("tokenizer_config.json").get("model_max_length")
    return int(length) if isinstance(length, int | float) else None


def _warn_if_cased(source: str, vocabulary: Iterable[str]) -> None:
    words = [name.removeprefix("##") for name in vocabulary]
    if sum(word.isalpha() and word != word.lower() for word in words) > _CASED_SHARE * len(words):
        log.warning(
            "%s has capitals in its vocabulary, but does not say that it is cased, so texts are"
            " lower-cased, as in transformers. If it is cased, put a tokenizer_config.json with"
            ' {"do_lower_case": false} in its folder.',
            source,
        )


def _from_vocabulary(
    files: ModelFiles, family: Family | DecoderFamily, special: Mapping[str, str]
) -> dict[str, Any]:
    """For a checkpoint from before `tokenizer.json`."""
    configs = files.json("config.json") | files.json("tokenizer_config.json")
    kind = (configs.get("tokenizer_class") or family.class_name).partition("Tokenizer")[0]
    if kind not in (*_WORDPIECE, "Roberta", "GPT2"):
        raise InputError(
            f"{files.name} has no tokenizer.json, and wordlab cannot make a {kind}Tokenizer without"
            " one. Open its tokeniser in transformers, and write that file with save_pretrained."
        )
    in_bytes = kind not in _WORDPIECE
    names = ["vocab.json", "merges.txt"] if in_bytes else ["vocab.txt"]
    paths = [str(files.folder / name) for name in names]
    if not all(Path(path).exists() for path in paths):
        raise InputError(
            f"{files.name} has no tokeniser: it needs tokenizer.json, or {' and '.join(names)}."
        )
    ids = files.json("vocab.json") if in_bytes else models.WordPiece.read_file(*paths)
    for name in (special[f"{role}_token"] for role in ("unk", "cls", "sep") if kind != "GPT2"):
        if name not in ids:
            raise InputError(f"{paths[0]} lacks the token {name}. Download or save it again.")
    if in_bytes:
        tokenizer = Tokenizer(models.BPE.from_file(*paths))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        tokenizer.add_special_tokens([name for name in special.values() if name in ids])
    else:
        tokenizer = bert_tokenizer(ids, special)
    if kind in ("Roberta", "MPNet"):
        first, last = ((special[role], ids[special[role]]) for role in ("cls_token", "sep_token"))
        tokenizer.post_processor = processors.RobertaProcessing(last, first, add_prefix_space=False)
        if special["mask_token"] in ids:  # it stands for a word with the space before it
            tokenizer.add_special_tokens([AddedToken(special["mask_token"], lstrip=True)])
    added = files.json("added_tokens.json")
    tokenizer.add_tokens(sorted(added, key=added.get))
    if kind == "GPT2":
        _mark_as_gpt2(tokenizer, configs, special)
    return json.loads(tokenizer.to_str())


def _mark_as_gpt2(
    tokenizer: Tokenizer, settings: Mapping[str, Any], special: Mapping[str, str]
) -> None:
    """Add the tokens that only its settings name, and put any marks around a text."""
    added = settings.get("added_tokens_decoder") or {}
    tokenizer.add_tokens([AddedToken(**added[index]) for index in sorted(added, key=int)])
    first, last = (
        [special[x]] * bool(settings.get(f"add_{x}")) for x in ("bos_token", "eos_token")
    )
    tokenizer.post_processor = processors.TemplateProcessing(
        single=[*first, "$A", *last],
        pair=[*first, "$A", *last, *first, "$B", *last],
        special_tokens=[(name, tokenizer.token_to_id(name)) for name in {*first, *last}],
    )


def write_wordpieces(
    pieces: WordPieces,
    family: Family | DecoderFamily,
    max_length: int,
    folder: Path,
    kept: Mapping[str, Any] | None = None,
) -> None:
    """transformers builds a named class anew from the settings, and reads any other as it is."""
    content = json.loads(pieces.json)
    normalizer, splitter = content["normalizer"] or {}, content["pre_tokenizer"] or {}
    settings: dict[str, Any] = {"tokenizer_class": "PreTrainedTokenizerFast"}
    if normalizer.get("type") == "BertNormalizer":
        kind = family.class_name if family.class_name in _WORDPIECE else "Bert"
        settings = {theirs: normalizer[ours] for theirs, ours in _NORMALIZER.items()}
        settings["tokenizer_class"] = f"{kind}Tokenizer"
    elif splitter.get("type") == "ByteLevel":
        settings["add_prefix_space"] = splitter["add_prefix_space"]
    write_text(folder / "tokenizer.json", pieces.json)
    special = {role: x for role, x in pieces.special.items() if pieces.index(x) is not None}
    settings |= {**special, **pieces.options, "model_max_length": max_length}
    write_json(folder / "tokenizer_config.json", {**(kept or {}), **settings})
