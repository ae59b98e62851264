"""An encoder's adapters: where they go, and their folder for PEFT."""

import logging
from collections.abc import Collection
from pathlib import Path

from wordlab.research.algorithms.adapters import Adapters
from wordlab.research.data.io.peft import ADAPTER, OF_RUN
from wordlab.research.files import write_json
from wordlab.research.models.encoders.layout import FAMILIES, block_matrices, to_tensors
from wordlab.research.tasks.pretrained.checkpoints import Pretrained
from wordlab.research.tasks.pretrained.config import EncoderConfig

log = logging.getLogger(__name__)


def encoder_adapters(config: EncoderConfig, bert: Pretrained) -> Adapters:
    return config.adapters(block_matrices(bert.network))


def export_adapters(
    config: EncoderConfig, bert: Pretrained, heads: Collection[str], folder: Path
) -> None:
    """With the `heads` that were trained too, for the class that the run's export names."""
    if "words" in heads:
        log.warning("The head for masked words is new, so only the merged model is exported.")
        return
    tensors = to_tensors({name: bert.weights[name] for name in heads}, bert.network)
    modules = {name.rpartition(".")[0] for name in tensors}
    saved = {"classifier" if name.startswith("classifier.") else name for name in modules}
    tensors |= encoder_adapters(config, bert).tensors(bert.weights)
    task = "SEQ_CLS" if bert.head else None
    if config.compares:  # a model without a head has no prefix
        prefix, task = FAMILIES[bert.config.family].prefix + ".", "FEATURE_EXTRACTION"
        tensors = {name.removeprefix(prefix): tensor for name, tensor in tensors.items()}
    settings = {"task_type": task, "modules_to_save": sorted(saved) or None}
    config.write_adapter(folder, bert.as_base, tensors, **settings)
    if bert.as_base:
        head, pooling, limit = bert.head and bert.head._asdict(), bert.pooling, bert.longest
        if head and config.max_length:  # which cuts what the head reads, and not what is embedded
            pooling = pooling._replace(max_length=pooling.max_length or limit)
            limit = config.max_length
        described = {"head": head, "pooling": pooling.stored(), "max_length": limit}
        write_json(folder / ADAPTER / OF_RUN, described)
