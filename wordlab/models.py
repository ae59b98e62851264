"""Flax modules, and the parts that can be swapped in them. docs/models.md has their shapes."""

from wordlab.research.models.attention import (
    Attention,
    Concat,
    Dot,
    General,
    Global,
    Location,
    Monotonic,
    Predictive,
    ScaledDot,
)
from wordlab.research.models.cells import GRUCell, LSTMCell
from wordlab.research.models.convolution import TextCNN
from wordlab.research.models.decoders.causal_lm import CausalLM
from wordlab.research.models.dropout import Dropout
from wordlab.research.models.dtypes import with_dtype
from wordlab.research.models.encoders.bert import Bert, BertConfig
from wordlab.research.models.lora import LoRA
from wordlab.research.models.multi_head import MultiHeadAttention
from wordlab.research.models.pooling import max_pool, mean_pool
from wordlab.research.models.positions import (
    ALiBi,
    LearnedPositions,
    PositionScheme,
    Rotary,
    Sinusoidal,
)
from wordlab.research.models.q_network import QNetwork
from wordlab.research.models.recurrent import Recurrent
from wordlab.research.models.seq2seq import Seq2Seq
from wordlab.research.models.transformer import Transformer, TransformerEncoder
from wordlab.research.models.word2vec import Doc2Vec, Word2Vec

__all__ = [
    "ALiBi",
    "Attention",
    "Bert",
    "BertConfig",
    "CausalLM",
    "Concat",
    "Doc2Vec",
    "Dot",
    "Dropout",
    "GRUCell",
    "General",
    "Global",
    "LSTMCell",
    "LearnedPositions",
    "LoRA",
    "Location",
    "Monotonic",
    "MultiHeadAttention",
    "PositionScheme",
    "Predictive",
    "QNetwork",
    "Recurrent",
    "Rotary",
    "ScaledDot",
    "Seq2Seq",
    "Sinusoidal",
    "TextCNN",
    "Transformer",
    "TransformerEncoder",
    "Word2Vec",
    "max_pool",
    "mean_pool",
    "with_dtype",
]
