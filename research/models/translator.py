"""What training and decoding ask of a translation model."""

from dataclasses import KW_ONLY

from flax import linen as nn
from jaxtyping import Array, Float, Int, PyTree

from wordlab.research.models.dropout import Rate
from wordlab.research.models.dtypes import Dtype, matmul

Tokens = Int[Array, "*batch time"]
Logits = Float[Array, "*batch outputs"]


class Translator(nn.Module):
    """One table embeds the source and the target, and scores the output (Press and Wolf 2017).

    Token 0 is padding. A call sows its weights of attention among the `intermediates`.
    """

    vocabulary: int
    width: int
    _: KW_ONLY
    outputs: int | None = None
    """Only the first so many tokens can be written; by default all. This spares the softmax the
    tokens that occur only in the source language."""
    dtype: Dtype = None

    def setup(self) -> None:
        start = nn.initializers.normal(self.width**-0.5)
        self.embedding = self.param("embedding", start, (self.vocabulary, self.width))

    def __call__(self, source: Tokens, previous: Tokens, dropout: Rate = None) -> Logits:
        """The logits of each target token.

        Args:
            source: The tokens to translate.
            previous: The target, shifted one to the right.
            dropout: The rate of dropout; None is off.
        """
        return self.logits(self.features(source, previous, dropout))

    def embed(self, tokens: Int[Array, "*shape"]) -> Float[Array, "*shape width"]:
        return self.embedding.at[tokens].get(mode="clip") * self.width**0.5

    def output_table(self) -> Float[Array, "outputs width"]:
        return self.embedding[: self.outputs]

    def logits(self, features: Float[Array, "*batch width"]) -> Logits:
        return matmul(features, self.output_table().T, self.dtype)

    def features(
        self, source: Tokens, previous: Tokens, dropout: Rate = None
    ) -> Float[Array, "*batch target width"]:
        """A call without its last product, for a loss that takes that product itself."""
        raise NotImplementedError

    def start_decoding(self, source: Tokens, steps: int) -> tuple[PyTree, PyTree]:
        """The memory that up to `steps` steps read, and the state that they change.

        Each of their arrays begins with the batch axes.
        """
        raise NotImplementedError

    def decode_step(
        self, memory: PyTree, state: PyTree, previous: Int[Array, "*batch"], time: Int[Array, ""]
    ) -> tuple[Logits, PyTree]:
        """The logits of position `time` of a call, and the state for the next."""
        raise NotImplementedError
