"""Compares `to-lerobot` with only decoding and encoding its frames on all cores. Exits with 1 if it misses a target.

It may take 1.3 times as long, and its peak memory must stay level at ten times the episodes. Start-up counts for both.

Usage: python lerobot_export.py [EPISODES]
"""

import json
import os
import pickle
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import av
import imagecodecs
import numpy as np
from measure import Series, in_turn

MOST_TIME, MOST_MEMORY = 1.3, 1.5
STEPS, SIDE, CAMERAS = 40, 256, ("image", "wrist_image")  # About what Bridge has.
SCENES = 8  # The episodes repeat this many different films.


def film(seed):
    """The JPEG files of a camera that pans over a scene with shapes of several sizes, and has some noise."""
    random, wide = np.random.default_rng(seed), SIDE + 64
    layers = [
        random.uniform(0, 80, (wide // size, wide // size, 3)).repeat(size, 0).repeat(size, 1) for size in (4, 16, 64)
    ]
    frames = (sum(layers)[step : step + SIDE, step : step + SIDE] for step in range(STEPS))
    return [
        imagecodecs.jpeg8_encode((frame + random.uniform(0, 8, frame.shape)).astype(np.uint8), 90) for frame in frames
    ]


def codecs_alone(films_path, count):
    """Decode and encode as many films as the episodes have, with the same settings, and write nothing."""
    from tfrtool.formats.lerobot.video import ENCODER, OPTIONS

    films = pickle.loads(Path(films_path).read_bytes())

    def encode(number):
        encoder = av.CodecContext.create(ENCODER, "w")
        encoder.width, encoder.height, encoder.pix_fmt, encoder.thread_count = SIDE, SIDE, "yuv420p", 1
        encoder.framerate, encoder.time_base, encoder.options = Fraction(10), Fraction(1, 10), dict(OPTIONS)
        for step, file in enumerate(films[number % SCENES]):
            frame = av.VideoFrame.from_ndarray(imagecodecs.jpeg8_decode(file), format="rgb24")
            frame.pts = step
            encoder.encode(frame)
        encoder.encode(None)

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        list(threads.map(encode, range(count)))


def write_episodes(path, films, count):
    import tfrtool

    random = np.random.default_rng(0)

    def episode(number):
        steps = {f"observation/{name}": films[(2 * number + at) % SCENES] for at, name in enumerate(CAMERAS)}
        steps |= {name: random.normal(size=STEPS * 7).astype(np.float32) for name in ("action", "observation/state")}
        steps["language_instruction"] = [f"task {number % 20}"] * STEPS
        return {f"steps/{name}": values for name, values in steps.items()}

    tfrtool.from_iterable(map(episode, range(count))).write(path)


def write_schema(path):
    types = {
        f"observation/{name}": {"dtype": "uint8", "shape": [SIDE, SIDE, 3], "encoding": "image"} for name in CAMERAS
    }
    types |= {name: {"dtype": "float32", "shape": [7]} for name in ("action", "observation/state")}
    types["language_instruction"] = {"dtype": "text", "shape": []}
    features = {f"steps/{name}": keys | {"repeated": True, "dataset": "steps"} for name, keys in types.items()}
    path.write_text(json.dumps({"version": 2, "features": features}))


def main(count):
    with tempfile.TemporaryDirectory() as name:
        scratch, films = Path(name), [film(seed) for seed in range(SCENES)]
        (scratch / "films").write_bytes(pickle.dumps(films))
        write_episodes(scratch / "all.tfrecord", films, count)
        write_schema(scratch / "schema.json")
        export = f"{sys.executable} -m tfrtool to-lerobot ../all.tfrecord --schema ../schema.json --fps 10 -o out"
        alone = f"{sys.executable} {Path(__file__).resolve()} ../films {count * len(CAMERAS)}"
        commands = {"codecs alone": alone, "to-lerobot": export, "a tenth": f"{export} --take {count // 10}"}
        series = {title: Series(command, scratch / "run") for title, command in commands.items()}
        in_turn(list(series.values()), 3)
    for title, runs in series.items():
        print(f"{title:13} {runs.seconds:6.2f} s  {runs.cores:4.2f} cores  {runs.megabytes:5.0f} MB")
    time = series["to-lerobot"].seconds / series["codecs alone"].seconds
    memory = series["to-lerobot"].megabytes / series["a tenth"].megabytes
    print(f"time: {time:.2f} times (at most {MOST_TIME}); memory: {memory:.2f} times (at most {MOST_MEMORY})")
    return time > MOST_TIME or memory > MOST_MEMORY


if __name__ == "__main__":
    if len(sys.argv) == 3:
        codecs_alone(sys.argv[1], int(sys.argv[2]))
    else:
        sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 200))
