"""TensorFlow Datasets loads a converted LeRobot folder as RLDS."""

import numpy as np
import pytest
from lerobot_folders import ACTIONS, LENGTHS, PIXELS, STATES, TASKS, write_folder
from support import needs_module

pytestmark = [needs_module("tensorflow_datasets"), needs_module("av"), pytest.mark.xdist_group("tensorflow")]


def test_tfds_loads_the_episodes(work):
    import tensorflow_datasets as tfds

    write_folder(work / "arm")
    work.run("to-tfds train=arm -o rlds/arm/1.0.0")
    builder = tfds.builder_from_directory(work / "rlds/arm/1.0.0")
    assert isinstance(builder.info.features["steps"], tfds.features.Dataset)
    assert isinstance(builder.info.features["steps"]["observation"]["top"], tfds.features.Image)
    episodes = [list(episode["steps"].as_numpy_iterator()) for episode in builder.as_dataset(split="train")]
    assert tuple(map(len, episodes)) == LENGTHS
    assert all(steps[0]["is_first"] and steps[-1]["is_last"] and not steps[0]["is_last"] for steps in episodes)
    assert [steps[0]["language_instruction"].decode() for steps in episodes] == [*TASKS, TASKS[0]]
    steps = [step for steps in episodes for step in steps]
    assert np.array_equal([step["action"] for step in steps], ACTIONS)
    assert np.array_equal([step["observation"]["state"] for step in steps], STATES)
    assert np.abs(np.array([step["observation"]["top"] for step in steps], int) - PIXELS).max() <= 4
