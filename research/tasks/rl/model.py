"""A trained agent, opened for prediction."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from wordlab.research.data.io.outputs import check_output, check_room, with_columns, write_table
from wordlab.research.data.io.tables import Table, read_table
from wordlab.research.runs import requests
from wordlab.research.runs.stored import StoredRun
from wordlab.research.tasks.rl.agent import q_network
from wordlab.research.tasks.rl.config import DQNConfig
from wordlab.research.tasks.rl.observations import as_table, table_observations
from wordlab.research.tasks.rl.training import DESCRIPTION, stored_scales
from wordlab.research.train.precision import with_exact_products

log = logging.getLogger(__name__)

PREDICT_ROWS = 4096


class AgentModel:
    """A trained agent, as `load` gives it. `features` names the numbers of an observation."""

    Request = requests.Request

    def __init__(self, stored: StoredRun[DQNConfig]) -> None:
        described = stored.recall(DESCRIPTION)
        self.features: list[str] = described["features"]
        self._categories: int = described["categories"]
        self._difference = stored.config.observation == "difference"
        self._shape = described.get("image") or [len(self.features)]
        self.module = q_network(stored.config, described["actions"], self._categories)
        self.variables, self.scales = {"params": stored.weights()}, stored_scales(described)
        apply = jax.jit(with_exact_products(self.module.apply))
        self._q = partial(apply, self.variables, scales=self.scales)

    def _predict(self, table: Table) -> pd.DataFrame:
        observations = table_observations(table, self.features, self._categories)
        observations = observations.reshape(len(observations), *self._shape)
        if self._difference:
            log.warning(
                "This agent was trained with --observation difference, so each row is read as the"
                " change between two observations."
            )
        q = np.empty((len(observations), self.module.actions), np.float32)
        for start in range(0, len(q), PREDICT_ROWS):
            q[start : start + PREDICT_ROWS] = self._q(observations[start : start + PREDICT_ROWS])
        values = {f"q_{action}": column.astype(float).round(6) for action, column in enumerate(q.T)}
        return pd.DataFrame({"predicted_action": q.argmax(axis=1), **values})

    def predict(self, observations: Any) -> pd.DataFrame:
        """`predicted_action`, and `q_0`, `q_1` ..., for each row of an array or a data frame."""
        predicted = self._predict(as_table(observations, self.features))
        if isinstance(observations, pd.DataFrame):
            predicted.index = observations.index
        return predicted

    def answer(self, request: requests.Request) -> None:
        check_output(Path(request.output))
        table = read_table(Path(request.input), self.features, request.encoding, request.sheet)
        check_room(Path(request.output), table)
        write_table(Path(request.output), with_columns(table, dict(self._predict(table).items())))
