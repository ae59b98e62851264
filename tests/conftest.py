import gc
import os
import signal
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import jax
import pytest
from hypothesis import settings

os.environ["NO_GCE_CHECK"] = "true"

# `make test` asks for quick compiling. XLA's older code generator halves it again, and it is
# cheaper in one piece. An unknown flag is fatal, so these are only for a release that has them.
if "optimization_level=0" in os.environ.get("XLA_FLAGS", "") and version("jaxlib").startswith(
    "0.10."
):
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
    os.environ["XLA_FLAGS"] += " --xla_cpu_parallel_codegen_split_count=1"

jax.config.update("jax_num_cpu_devices", 4)

gc.set_threshold(50_000)  # tracing makes objects by the million

# A shell's background job starts with Ctrl+C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Files with slow tests go first, so that the workers end together."""
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow)


@pytest.fixture(scope="module", autouse=True)
def _short_collections():
    """What outlives a file is mostly libraries and their caches, which no collection need walk."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def four_devices():
    """They are simulated, and a run sees only the first unless it asks for `on_devices`."""
    from wordlab.research.train import devices

    available = devices.available
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(devices, "available", lambda kind: available(kind)[:1])
        yield tuple(jax.devices("cpu"))


@pytest.fixture
def on_devices(four_devices, monkeypatch):
    from wordlab.research.train import devices

    return lambda count: monkeypatch.setattr(devices, "available", lambda _: four_devices[:count])


class Ended(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Run the command line in this process."""
    from wordlab.experiments.harness.cli import main

    def run(*words):
        capsys.readouterr()
        code = 0
        try:
            main([str(word) for word in words])
        except SystemExit as stop:
            code = stop.code
        return Ended(code, *capsys.readouterr())

    return run


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("WORDLAB_DATA", raising=False)
    monkeypatch.setenv("WORDLAB_TOKENS", str(tmp_path / "tokens"))


@pytest.fixture
def no_pictures(monkeypatch):
    """For a test that looks at none: figures are built but not rendered, and maps are only PCA."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    monkeypatch.setattr("sklearn.manifold.TSNE.fit_transform", lambda _, points: points[:, :2])


@pytest.fixture(scope="session")
def tiny_bert():
    """Random weights, and the words of the test reviews."""
    import numpy as np

    from wordlab.research.models.encoders.bert import Bert, BertConfig
    from wordlab.research.tasks.pretrained.checkpoints import Pretrained
    from wordlab.research.tasks.pretrained.pooling import Pooling
    from wordlab.research.tasks.pretrained.tokenizers import learn_wordpieces

    words = "the it was a thing very box came great lovely superb awful broken poor . ,"
    pieces = learn_wordpieces([words] * 2, 200)
    shape, rng = BertConfig(len(pieces.names), 16, 2, 1, 16, 64), np.random.default_rng(0)
    shapes = jax.eval_shape(Bert(shape).init, jax.random.key(0), np.zeros((1, 1), int))["params"]

    def draw(path, leaf):
        size = 1 if path[0].key == "tokens" else 0.2
        return rng.normal(path[-1].key == "scale", size, leaf.shape).astype("f")

    return Pretrained(shape, pieces, Pooling(), jax.tree.map_with_path(draw, shapes))


@pytest.fixture
def bert_folder(tiny_bert, tmp_path):
    tiny_bert.export(tmp_path / "tiny bert")
    return tmp_path / "tiny bert"


@pytest.fixture(scope="session")
def cases():
    """Files of the kinds that tools misread."""
    return Path(__file__).parent / "fixtures/cases"
