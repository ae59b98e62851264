from functools import partial

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from flax import nnx
from flax.traverse_util import flatten_dict

from wordlab import InputError
from wordlab.algorithms import supervised
from wordlab.models import LoRA
from wordlab.train import fit, load_weights

X = np.random.default_rng(0).normal(size=(8, 3, 6)).astype(np.float32)


class Layer(nn.Module):
    @nn.compact
    def __call__(self, x, _):
        return nn.tanh(nn.Dense(6, name="inner")(x)), None


class Network(nn.Module):
    given: nn.Module

    def setup(self):
        self.attention = nn.MultiHeadDotProductAttention(2)
        self.stack = nn.scan(Layer, {"params": 0}, split_rngs={"params": True}, length=2)()
        self.mixers = [nn.remat(nn.Dense)(6), nn.DenseGeneral((2, 2), axis=(2, 1))]

    def encode(self, x):
        return self.stack(self.attention(self.given(x)), None)[0]

    def __call__(self, x):
        return self.mixers[1](self.mixers[0](self.encode(x)))


NETWORK = Network(nn.Dense(6))


def adapted(variables):
    return {"/".join(keys[1:-1]) for keys in flatten_dict(variables) if keys[-1] == "lora_a"}


@pytest.mark.slow
def test_adapters_start_as_nothing_and_merge_into_the_same_function():
    model = LoRA(NETWORK, rank=2, alpha=3)
    variables = jax.jit(model.init)(jax.random.key(0), X)
    assert len(adapted(variables)) == 8
    plain = {k: x for k, x in flatten_dict(variables).items() if "lora" not in k[-1]}
    jax.tree.map(np.testing.assert_array_equal, flatten_dict(model.merge(variables)), plain)

    rng = np.random.default_rng(0)
    variables = jax.tree.map(lambda x: rng.normal(0, 0.3, x.shape).astype("f"), variables)

    @partial(jax.jit, static_argnums=0)
    def uses(module, variables):
        bound = module.bind(variables)
        parts = bound.mixers[0](X), bound.attention(X), bound.encode(X)
        return module.apply(variables, X), module.apply(variables, X, method="encode"), *parts

    for ours, merged in zip(
        uses(model, variables), uses(NETWORK, model.merge(variables)), strict=True
    ):
        np.testing.assert_allclose(ours, merged, atol=1e-5)
    layer = variables["params"]["given"]
    wanted = layer["kernel"] + 1.5 * layer["lora_a"] @ layer["lora_b"]
    merged = model.merge(variables)["params"]["given"]
    np.testing.assert_allclose(merged["kernel"], wanted, atol=1e-6)


def test_layers_are_chosen_by_their_paths_within_the_module():
    def chosen(targets):
        holder = nn.Sequential([LoRA(NETWORK, target_modules=targets), nn.Dense(1)])
        paths = adapted(jax.eval_shape(holder.init, jax.random.key(0), X))
        return {path.removeprefix("layers_0/") for path in paths}

    assert chosen(["query", "stack.inner"]) == {"attention/query", "stack/inner"}
    assert chosen(lambda path: path.startswith("mixers")) == {"mixers_0", "mixers_1"}
    with pytest.raises(InputError, match="ends in uery"):
        chosen(["query", "uery"])
    with pytest.raises(InputError, match="nothing to adapt"):
        chosen(lambda path: False)
    with pytest.raises(InputError, match="rank must be"):
        LoRA(NETWORK, rank=0)
    with pytest.raises(InputError, match=r"nnx\.LoRA"):
        LoRA(nnx.Dropout(0.1))


@pytest.mark.slow
def test_only_the_adapters_learn_and_no_frozen_matrix_gets_a_gradient():
    module = nn.Sequential([nn.Dense(7), nn.tanh, nn.Dense(5)])
    base, model = module.init(jax.random.key(0), X), LoRA(module, rank=2)
    algorithm = supervised(
        model, lambda model, x, train: (model(x) - x[..., :1]) ** 2, optax.adam(0.02), base,
        trainable=lambda path: "lora" in path,
    )  # fmt: skip
    fitted = fit(algorithm, X, steps=40, batch_size=8, folder="tuned")
    tuned = flatten_dict(variables := load_weights("tuned"))
    assert all((tuned[keys] == x).all() for keys, x in flatten_dict(base).items())
    error = np.mean((module.apply(model.merge(variables), X) - X[..., :1]) ** 2)
    assert error < fitted.history[0]["loss"] / 5

    def loss(a):
        layer = {**variables["params"]["layers_0"], "lora_a": a}
        return model.apply({"params": {**variables["params"], "layers_0": layer}}, X).sum()

    steps = jax.make_jaxpr(jax.grad(loss))(np.ones((6, 2), "f")).eqns
    made = {x.outvars[0].aval.shape for x in steps if x.primitive.name == "dot_general"}
    assert made and not made & {(6, 7), (7, 6), (7, 5), (5, 7)}


@pytest.mark.parametrize("norm", [nn.WeightNorm, nn.SpectralNorm])
def test_a_rescaled_kernel_is_refused_unless_it_is_left_out(norm):
    class Rescaled(nn.Module):
        @nn.compact
        def __call__(self, x):
            options = {"update_stats": False} if norm is nn.SpectralNorm else {}
            return norm(nn.Dense(4, name="second"))(nn.Dense(4, name="first")(x), **options)

    def init(**options):
        return jax.eval_shape(LoRA(Rescaled(), **options).init, jax.random.key(0), X)

    assert adapted(init(target_modules="first")) == {"first"}
    with pytest.raises(InputError, match=f"{norm.__name__} rescales the kernel of second"):
        init()
