"""A decoder's tokeniser, with the tokens that start and end a text."""

import json
import logging
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, pairwise, takewhile
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from wordlab.research.data.io.hub import ModelFiles
from wordlab.research.errors import InputError
from wordlab.research.models.decoders.family import DecoderFamily
from wordlab.research.tasks.pretrained.tokenizer_files import read_wordpieces, write_wordpieces
from wordlab.research.tasks.pretrained.tokenizers import Pieces, encodable

log = logging.getLogger(__name__)

_BETWEEN_DOCUMENTS = "<|endoftext|>"


class DecoderTokenizer:
    """It cuts texts as `tokenizer.json` says.

    Attributes:
        pieces: The tokeniser itself.
        lead: The ids that it puts before every text, as Llama's puts <s>. GPT-2's puts none.
        start: The ids from which a text's first token is predicted.
        end: The id that follows a whole text.
        ends: Those at which generation stops.
    """

    def __init__(self, files: ModelFiles, family: DecoderFamily, vocabulary: int) -> None:
        self.pieces = pieces = read_wordpieces(files, family, vocabulary)
        self._family, self._settings = family, files.json("tokenizer_config.json")
        config = files.json("config.json") | files.json("generation_config.json")

        def ids(role: str) -> tuple[list[int], list[int]]:
            """The tokeniser's and the config's, which may be a default beyond the vocabulary."""
            own, listed = pieces.index(pieces.special[role]), np.ravel(config.get(f"{role}_id"))
            fitting = [x for x in listed.tolist() if isinstance(x, int) and 0 <= x < vocabulary]
            return [] if own is None else [own], fitting

        own, listed = ids("eos_token")
        if not (own or listed):
            raise InputError(
                f"{files.name} has no token that ends a text. Name it as eos_token in its"
                " tokenizer_config.json."
            )
        self.end, self.ends = (own or listed)[0], tuple(listed or own)
        self.lead = list(takewhile((-1).__ne__, pieces.marked(np.array([-1]))[:, 0].tolist()))
        self.start = self.lead or [*chain(*ids("bos_token")), self.end][:1]
        between = pieces.index(_BETWEEN_DOCUMENTS)
        if not self.lead and between is not None and pieces.joined(self.start) in _template(files):
            self.start = [between]  # after a mark of a chat's turns, the model expects a role

    def cut(self, texts: Sequence[str]) -> list[Pieces]:
        """The ids of each text, without marks."""
        letters = sorted(x for x in set().union(*texts) if not x.isspace())
        spelled = zip(letters, self.pieces.cut(letters), strict=True)
        if lost := [ascii(letter) for letter, ids in spelled if not len(ids)]:
            log.warning("The tokeniser has no token for %s, and skips it.", ", ".join(lost[:8]))
        return list(self.pieces.cut(texts))

    def prompts(self, texts: Sequence[str]) -> list[Pieces]:
        return [np.array([*self.lead, *ids] or self.start, np.int32) for ids in self.cut(texts)]

    def continuation(self, prompt: str, ids: Sequence[int]) -> str:
        """After a word, since some tokenisers drop the space at the start of a text."""
        word = next(self.pieces.cut(["a" if prompt else ""])).tolist()
        return self.pieces.joined([*word, *ids]).removeprefix(self.pieces.joined(word))

    @cached_property
    def _with_offsets(self) -> Tokenizer:
        """Without the last step, which may move a token's start past its space."""
        content = json.loads(self.pieces.json) | {"post_processor": None}
        tokenizer = Tokenizer.from_str(json.dumps(content))
        tokenizer.encode_special_tokens = "split_special_tokens" in self.pieces.options
        return tokenizer

    def parts(self, text: str) -> Iterator[str]:
        """Each token's part of the text. A character of several tokens goes to the last of them."""
        text = encodable(text)
        starts = [start for start, _ in self._with_offsets.encode(text).offsets]
        return (text[start:end] for start, end in pairwise([0, *starts[1:], len(text)]))

    def write(self, folder: Path, max_length: int) -> None:
        write_wordpieces(self.pieces, self._family, max_length, folder, self._settings)


def _template(files: ModelFiles) -> str:
    """The text of the chat template, wherever it is kept."""
    kept = [path.read_text("utf-8", "replace") for path in files.folder.glob("chat_template.*")]
    return str([*kept, files.json("tokenizer_config.json").get("chat_template", "")])
