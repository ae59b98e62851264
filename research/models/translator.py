"""What training and decoding ask of a translation model."""

from flax import linen as nn
from jaxtyping import Array, Float, Int, PyTree

from wordlab.research.models.dropout import Rate


class Translator(nn.Module):
    """One table embeds the source and the target, and scores the output (Press and Wolf 2017).

    Token 0 is padding. Only the first `outputs` tokens can be written, so the softmax is spared
    the tokens that occur only in the source language.

    With the collection `attention` mutable, a call also gives its weights of attention.
    """

    vocabulary: int
    outputs: int
    width: int

    def setup(self) -> None:
        start = nn.initializers.normal(self.width**-0.5)
        self.embedding = self.param("embedding", start, (self.vocabulary, self.width))

    def embed(self, tokens: Int[Array, "*shape"]) -> Float[Array, "*shape width"]:
        return self.embedding.at[tokens].get(mode="clip") * self.width**0.5

    def output_table(self) -> Float[Array, "outputs width"]:
        """Logits are the product of features and this."""
        return self.embedding[: self.outputs]

    def __call__(
        self,
        source: Int[Array, "batch source"],
        previous: Int[Array, "batch target"],
        dropout: Rate = None,
    ) -> Float[Array, "batch target width"]:
        """The features that predict each target token, from the tokens before it."""
        raise NotImplementedError

    def begin(self, source: Int[Array, "batch source"], steps: int) -> tuple[PyTree, PyTree]:
        """What decoding only reads, and the state that it changes. Each array has a row a text."""
        raise NotImplementedError

    def advance(
        self, memory: PyTree, state: PyTree, previous: Int[Array, "batch"], time: Int[Array, ""]
    ) -> tuple[Float[Array, "batch width"], PyTree]:
        """One position of a call, and the state for the next."""
        raise NotImplementedError
