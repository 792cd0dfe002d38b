"""Writes `robot/`, a made-up data set of robot episodes in the RLDS layout. It needs TensorFlow Datasets."""

import os
import shutil
import tempfile
from pathlib import Path

os.environ["NO_GCE_CHECK"] = "true"

import numpy as np
import tensorflow_datasets as tfds

HERE = Path(__file__).parent
TASKS = ["pick up the cup", "open the drawer"]


def episode(number):
    """A red square moves to the right, one pixel each step. Every third episode fails."""
    length, has_succeeded = 3 + number % 3, number % 3 != 2
    steps = []
    for step in range(length):
        picture = np.full((16, 16, 3), 230, np.uint8)
        picture[number : number + 4, step : step + 4] = (200, 30, 30)
        steps.append(
            {
                "image": picture,
                "action": np.array([0.25 * step, -0.5, number], np.float64),
                "reward": float(has_succeeded and step == length - 1),
                "is_last": step == length - 1,
            }
        )
    return {"task": TASKS[number % 2], "outcome": "success" if has_succeeded else "failure", "steps": steps}


class Robot(tfds.core.GeneratorBasedBuilder, skip_registration=True):
    VERSION = tfds.core.Version("1.0.0")
    pkg_dir_path = tfds.core.Path(HERE)

    def _info(self):
        step = {
            "image": tfds.features.Image(shape=(16, 16, 3), encoding_format="png"),
            "action": tfds.features.Tensor(shape=(3,), dtype=np.float64, encoding="bytes"),
            "reward": np.float32,
            "is_last": np.bool_,
        }
        features = {
            "task": tfds.features.Text(),
            "outcome": tfds.features.ClassLabel(names=["failure", "success"]),
            "steps": tfds.features.Dataset(step),
        }
        description = "Made-up episodes of a robot arm."
        return tfds.core.DatasetInfo(
            builder=self, description=description, features=tfds.features.FeaturesDict(features)
        )

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples(range(9)), "test": self._generate_examples(range(9, 12))}

    def _generate_examples(self, numbers):
        return ((number, episode(number)) for number in numbers)


if __name__ == "__main__":
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    with tempfile.TemporaryDirectory() as folder:
        config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=2)
        Robot(data_dir=folder).download_and_prepare(download_config=config)
        shutil.copytree(Path(folder) / "robot", HERE / "robot", dirs_exist_ok=True)
