"""Training a `Translator` by teacher forcing."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from wordlab.research.algorithms.gradient_descent import Loss
from wordlab.research.algorithms.token_loss import token_loss
from wordlab.research.data.text.batching import Tokens
from wordlab.research.data.text.subwords import END
from wordlab.research.data.text.vocabulary import PADDING
from wordlab.research.models.dtypes import Dtype, upcast, with_dtype
from wordlab.research.models.translator import Translator
from wordlab.research.train.state import Hyper, Metrics


def stack_pair(source: Tokens, target: Tokens) -> Int[np.ndarray, "length 2"]:
    """A pair as one sequence, so that it is bucketed by its longer side."""
    both = np.full((max(len(source), len(target)), 2), PADDING, np.int32)
    both[: len(source), 0], both[: len(target), 1] = source, target
    return both


def shift_right(target: Int[Array, "batch time"]) -> Int[Array, "batch time"]:
    """The decoder's input: the token before each of the target's."""
    return jnp.pad(target[:, :-1], ((0, 0), (1, 0)), constant_values=END)


def initial_weights(model: Translator, key: PRNGKeyArray, fixed: None = None) -> PyTree:
    tokens = jnp.full((1, 1), END)
    return model.init(key, tokens, tokens)["params"]


def translation_loss(model: Translator, dtype: Dtype = None) -> Loss:
    """Teacher forcing, on batches of pairs that are `stack_pair`. Training is in `dtype`."""

    def loss(
        params: PyTree, pairs: Int[Array, "batch time 2"], hyper: Hyper, key: PRNGKeyArray | None
    ) -> tuple[Float[Array, ""], Metrics]:
        source, target = pairs[..., 0], pairs[..., 1]
        if key is None:
            bound, rate = model.bind({"params": params}), None
        else:
            bound = with_dtype(model, dtype).bind({"params": params}, rngs={"dropout": key})
            rate = hyper["dropout"]
        features = upcast(bound.features(source, shift_right(target), rate))
        return token_loss(features, bound.output_table(), target, hyper["label_smoothing"])

    return loss
