"""Made-up RLDS episodes whose values are known, and in which every frame looks unlike its neighbours."""

import io
import json

import numpy as np
from PIL import Image
from support import example


def picture(number, size):
    """A colour that tells the frame's number, with a slope that tells its orientation."""
    rows, columns = np.indices(size)
    colour = np.array([40 + number * 37 % 160, 40 + number * 61 % 160, 40 + number * 89 % 160])
    return (colour + (30 * rows // size[0] + 20 * columns // size[1])[:, :, None]).astype(np.uint8)


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def episodes(lengths, size=(18, 24)):
    """For each episode, an array for each feature under `steps/`."""
    random, first, made = np.random.default_rng(0), 0, []
    for number, length in enumerate(lengths):
        pictures = [picture(first + step, size) for step in range(length)]
        steps = {
            "action": random.normal(number, 2, (length, 3)).astype(np.float32),
            "observation/state": random.normal(0, 1, (length, 2)).astype(np.float32),
            "observation/wrist": np.array(pictures, np.uint8).reshape(length, *size, 3),
            "observation/depth": random.integers(65536, size=(length, 3, 5, 1), dtype=np.uint16),
            "observation/mask": random.integers(3, size=(length, 3, 5, 1), dtype=np.uint8),
            "language_instruction": np.array([f"tâche {(number + step // 3) % 3}" for step in range(length)], str),
            "reward": np.arange(length, dtype=np.float32),
        }
        made.append(steps)
        first += length
    return made


def joined(made, name):
    return np.concatenate([steps[name] for steps in made])


def _stored(values):
    if values.ndim == 4:
        return [png(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels) for pixels in values] or bytes
    return values.ravel().tolist() or {"f": float, "U": bytes}.get(values.dtype.kind, int)


def record(steps):
    return example({f"steps/{name}": _stored(values) for name, values in steps.items()})


def _type(values):
    keys = {"dtype": "text" if values.dtype.kind == "U" else values.dtype.name, "shape": values.shape[1:]}
    if values.ndim == 4:
        keys |= {"encoding": "image", "shape": [None, None, values.shape[3]]}
    return keys | {"repeated": True, "dataset": "steps"}


def write(work, made):
    """Write the episodes and their types, and return the arguments with which a command reads them."""
    work.write("episodes.tfrecord", map(record, made))
    types = {f"steps/{name}": _type(values) for name, values in made[0].items()}
    work.put("schema.json", json.dumps({"version": 2, "features": types}))
    return "episodes.tfrecord --schema schema.json"
