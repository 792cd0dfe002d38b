"""Writes small LeRobot v3 folders with Arrow and PyAV alone, laid out as the lerobot package does it."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

FPS, LENGTHS, TASKS = 10, (7, 12, 5), ("pick up the crème", "put it down")
SHAPE = (32, 48, 3)
CAMERA = "observation.images.top"
VIDEO = f"videos/{CAMERA}/chunk-000/file-000.mp4"
DATA = "data/chunk-000/file-000.parquet"
EPISODES = "meta/episodes/chunk-000/file-000.parquet"
ACTIONS = np.random.default_rng(0).random((sum(LENGTHS), 3), np.float32)
STATES = np.random.default_rng(1).random((sum(LENGTHS), 2, 2))
# Each frame has a colour of its own, which lossy video can't confuse with a neighbour's.
PIXELS = np.array([np.full(SHAPE, (10 * n, 240 - 10 * n, 100), np.uint8) for n in range(sum(LENGTHS))])


def write_table(path, columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, row_group_size=10)


def write_video(path, frames):
    import av

    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream("libx264", FPS, options={"g": "5", "crf": "10"})
        stream.height, stream.width = frames.shape[1:3]
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def write_folder(folder, camera="video"):
    """Three episodes. The first two share a data file and a video. `camera` is "video" or "image"."""
    ends, steps = np.cumsum(LENGTHS), np.concatenate([np.arange(length) for length in LENGTHS])
    numbers, cut = np.repeat(range(3), LENGTHS), ends[1]
    frames = {
        "action": pa.array(ACTIONS.tolist(), pa.list_(pa.float32(), 3)),
        "observation.state": STATES.tolist(),
        "next.reward": steps.astype(np.float32),
        "timestamp": (steps / FPS).astype(np.float32),
        "frame_index": steps,
        "episode_index": numbers,
        "index": range(ends[-1]),
        "task_index": numbers % 2,
    }
    features = {name: {"dtype": "int64", "shape": [1]} for name in frames} | {
        "action": {"dtype": "float32", "shape": [3]},
        "observation.state": {"dtype": "float64", "shape": [2, 2]},
        "next.reward": {"dtype": "float32", "shape": [1]},
        "timestamp": {"dtype": "float32", "shape": [1]},
        CAMERA: {"dtype": camera, "shape": SHAPE},
    }
    episodes = {
        "episode_index": [0, 1, 2],
        "length": LENGTHS,
        "data/chunk_index": [0] * 3,
        "data/file_index": [0, 0, 1],
    }
    if camera == "video":
        write_video(folder / VIDEO, PIXELS[:cut])
        write_video(folder / VIDEO.replace("file-000", "file-001"), PIXELS[cut:])
        episodes |= {
            f"videos/{CAMERA}/chunk_index": [0, 0, 0],
            f"videos/{CAMERA}/file_index": [0, 0, 1],
            f"videos/{CAMERA}/from_timestamp": [0, 0.7, 0],
            f"videos/{CAMERA}/to_timestamp": [0.7, 1.9, 0.5],
        }
    else:
        frames[CAMERA] = [{"bytes": png(pixels), "path": "frame.png"} for pixels in PIXELS]
    write_table(folder / DATA, pa.table(frames)[:cut])
    write_table(folder / DATA.replace("file-000", "file-001"), pa.table(frames)[cut:])
    write_table(folder / EPISODES, episodes)
    write_table(folder / "meta/tasks.parquet", {"task_index": [0, 1], "__index_level_0__": TASKS})
    info = {
        "codebase_version": "v3.0",
        "fps": FPS,
        "total_episodes": 3,
        "total_frames": sum(LENGTHS),
        "total_tasks": 2,
        "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "video_path": "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
        "features": features,
    }
    (folder / "meta/info.json").write_text(json.dumps(info))
    return folder
