from pathlib import Path

import numpy as np
import pytest

from wordlab.research.data.io.tables import read_table
from wordlab.research.errors import InputError
from wordlab.research.tasks.rl.observations import as_table, table_observations

FEATURES = ["position", "velocity"]


def read(text, features=FEATURES, categories=0):
    Path("in.csv").write_text(text)
    return table_observations(read_table(Path("in.csv"), features), features, categories)


@pytest.mark.parametrize(
    "text",
    [
        "position,velocity\n-0.5,0.25\n",
        "note,Velocity,POSITION\nfirst,0.25,-0.5\n",
        "a,b\n-0.5,0.25\n",
        "0,1\n-0.5,0.25\n",
        "position;speed\n-0,5;0,25\n",
    ],
)
def test_columns_are_found_by_name_or_else_by_position(text):
    assert read(text).tolist() == [[-0.5, 0.25]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("position,velocity\n0,0\n0,fast\n", r"row 2.*'velocity'.*'fast'"),
        ("position,velocity\n0,0\nNaN,0\n", r"row 2.*'position'"),
        ("position,velocity\n1e300,0\n", r"row 1.*'position'"),
        ("-0.5,0.25\n0.1,0.2\n", "header"),
        ("a,b,c\n1,2,3\n", "name their columns position, velocity"),
        ("velocity,place\n1,2\n", "none is 'position'"),
        ("id,position\n1,2\n", "none is 'velocity'"),
        ("position,velocity,Position\n1,2,3\n", "several columns"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize("state", [16, -1, 2.5])
def test_a_numbered_state_must_exist(state):
    with pytest.raises(InputError, match="is not a state, 0 to 15"):
        read(f"state\n3\n{state}\n", ["observation_0"], 16)


def test_an_array_of_images_is_flattened_row_by_row():
    images, features = np.arange(12).reshape(2, 2, 3), [f"observation_{i}" for i in range(6)]
    found = table_observations(as_table(images, features), features, 0)
    np.testing.assert_array_equal(found, images.reshape(2, 6))
    with pytest.raises(InputError, match="single observation"):
        as_table(images[0], features)
