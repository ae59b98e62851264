"""A pretrained model by its name, whether it is an encoder or a decoder."""

import os
from typing import Any

from wordlab.research.data.io.hub import ModelFiles
from wordlab.research.tasks.decoders.model import DecoderCheckpoint, DecoderRequest
from wordlab.research.tasks.decoders.pretrained import PretrainedDecoder
from wordlab.research.tasks.pretrained import encoder
from wordlab.research.tasks.pretrained.checkpoints import is_decoder
from wordlab.research.tasks.pretrained.requests import EncoderRequest


def load_checkpoint(name: str | os.PathLike[str]) -> Any:
    """From the Hugging Face hub or a folder. `NAME@REVISION` is a branch, a tag or a commit."""
    if _names_a_decoder(name := os.fspath(name)):
        return DecoderCheckpoint(PretrainedDecoder.read(name))
    return encoder.load_checkpoint(name)


def request_for(name: str) -> type[DecoderRequest | EncoderRequest]:
    """The flags that --predict takes for it."""
    return DecoderRequest if _names_a_decoder(name) else EncoderRequest


def _names_a_decoder(name: str) -> bool:
    return is_decoder(ModelFiles(name).json("config.json"))
