"""The settings of an experiment that can tune a checkpoint with LoRA."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import PyTree

from wordlab.research.algorithms.adapters import Adapters
from wordlab.research.data.io.peft import ADAPTER, write_adapter
from wordlab.research.errors import InputError
from wordlab.research.models.lora import is_target, merge_adapters
from wordlab.research.runs.config import Positive, RunConfig, Texts, Whole
from wordlab.research.train import devices
from wordlab.research.train.sharding import Placement

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class LoraConfig(RunConfig):
    checkpoint: str | None = None
    lora_rank: Whole = 0
    """Freeze the --checkpoint, and train adapters of this rank, such as 8. 0 trains all weights."""
    lora_alpha: Positive = 16
    """An adapter's product is multiplied by this, over the rank."""
    lora_targets: Texts = ()
    """The layers to adapt, as in `query value` or by their names in transformers; by default all
    the blocks' dense layers. Those that the checkpoint joins in one matrix go together."""

    def check_lora(self) -> None:
        if self.lora_rank and not self.checkpoint:
            raise InputError("--lora-rank adapts a pretrained model. Name one with --checkpoint.")
        if not self.lora_rank and {"lora_alpha", "lora_targets"} & self.chosen().keys():
            raise InputError("--lora-alpha and --lora-targets need a --lora-rank, such as 8.")

    def adapters(self, layers: Mapping[str, Sequence[str]]) -> Adapters:
        """On those of the checkpoint's `layers` that are targets. See `Adapters.layers`."""
        names = {name: (name, *paths) for name, paths in layers.items()}
        chosen = set()
        for target in self.lora_targets:
            found = {k for k, each in names.items() if any(is_target(x, target) for x in each)}
            if not found:
                ends = [x.replace(".", "/").split("/")[-1] for each in names.values() for x in each]
                raise InputError(
                    f"The checkpoint's blocks have no dense layer called {target}. Give"
                    f" --lora-targets some of these: {' '.join(dict.fromkeys(ends))}"
                )
            chosen |= found
        kept = {name: paths for name, paths in layers.items() if name in chosen or not chosen}
        return Adapters(self.lora_rank, self.lora_alpha, kept)

    def place(self, weight: np.ndarray) -> Any:
        """A weight of the checkpoint as it is read. With `--shard`, it goes to its devices."""
        if not self.splits_weights():
            return weight
        return Placement(devices.available(self.device), shard=True).split(weight)

    def merged(self, weights: PyTree) -> PyTree:
        """Trained weights as the plain network takes them."""
        return merge_adapters(weights, self.lora_alpha) if self.lora_rank else weights

    def write_adapter(
        self, run: Path, base: Path | str | None, tensors: Mapping[str, np.ndarray], **settings: Any
    ) -> None:
        """With more `settings` for PEFT. See `ModelFiles.as_base`."""
        if not base:
            log.warning(
                "No adapter is written, as %s is an adapter itself, lies in a subfolder, or asks"
                " for another head. To get one, start from a run's export.", self.checkpoint,
            )  # fmt: skip
            return
        sizes = {"r": self.lora_rank, "lora_alpha": self.lora_alpha}
        write_adapter(run / ADAPTER, base, tensors, **sizes, **settings)
