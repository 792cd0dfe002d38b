"""Has the real lerobot package load what `to-lerobot` writes, and compares every frame and the statistics.

Usage: python check_lerobot.py LEROBOT_PYTHON [BRIDGE_FOLDER], as `make test-lerobot` runs it. lerobot pins its own
versions of large packages, so it has another environment, in which this script runs itself to load the folders.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np


def write_cases(scratch, bridge):
    """Write each case's folder. Return the folders, each with the values that LeRobot's keys must have."""
    sys.path.insert(0, str(Path(__file__).parent.parent))
    import robot_episodes
    from support import TESTDATA, Workdir

    import tfrtool

    work, cases = Workdir(scratch), {}

    def add(arguments, expected):
        for option in ("", "--no-video"):
            work.run(f"to-lerobot {option} -o {len(cases)}", *arguments)
            cases[work / str(len(cases))] = expected

    def steps_of(path, names):
        records = list(tfrtool.read(path).numpy())
        lengths = [len(record["steps/action"]) for record in records]
        return {
            key: np.concatenate(
                [
                    record[name] if name.startswith("steps/") else [record[name]] * length
                    for record, length in zip(records, lengths, strict=True)
                ]
            )
            for key, name in names.items()
        }

    names = {"action": "action", "task": "language_instruction", "next.reward": "reward"}
    names |= {f"observation.{name}": f"observation/{name}" for name in ("state", "depth", "pose", "note")}
    names |= {f"observation.images.{name}": f"observation/{name}" for name in ("wrist", "mask")}
    # At 0.05 frames in a second, the episodes fill several video files.
    for size, fps in ((48, 64), 30), ((37, 51), 12.5), ((32, 32), 0.05):
        made = robot_episodes.episodes([20, 0, 1, 33, 18], size)
        for steps in made:
            steps["observation/pose"] = steps["action"][:, None, :] * np.float32([[1], [2]])
            steps["observation/note"] = steps["language_instruction"]
        expected = {key: robot_episodes.joined(made, name) for key, name in names.items()}
        add([*robot_episodes.write(work, made).split(), "--fps", fps], expected)
    robot = f"{TESTDATA / 'robot'}:train"
    names = {"action": "steps/action", "task": "task", "observation.images.image": "steps/image"}
    add([robot, "--fps", 10], steps_of(robot, names))
    if bridge:
        bridge = f"{Path(bridge).resolve()}:train"
        names = {"action": "steps/action", "observation.state": "steps/observation/state"}
        names |= {f"observation.images.image_{at}": f"steps/observation/image_{at}" for at in range(4)}
        add([bridge, "--fps", 5], steps_of(bridge, names | {"task": "steps/language_instruction"}))
    return {
        folder: {key: (values.dtype.str, values.tolist()) for key, values in expected.items()}  # For any NumPy.
        for folder, expected in cases.items()
    }


def check_statistics(found, values, is_camera):
    rows = values.reshape(-1, values.shape[-1] if values.ndim > 1 else 1) / np.float64(255 if is_camera else 1)
    expected = {name: getattr(rows, name)(axis=0) for name in ("min", "max", "mean", "std")}
    expected |= {f"q{share:02}": np.percentile(rows, share, axis=0) for share in (1, 10, 50, 90, 99)}
    for name, figures in expected.items():
        tolerance = 1 / 255 if is_camera and name.startswith("q") else 1e-9
        figures = figures.reshape(-1, 1, 1) if is_camera else figures
        np.testing.assert_allclose(found[name], figures, atol=tolerance, strict=True, err_msg=name)
    assert found["count"].tolist() == [len(values)]


def check_video(found, values):
    """Each frame must be near its original, and no other original may be clearly nearer."""
    originals = values.reshape(len(values), -1).astype(np.float32)
    errors = []
    for index, frame in enumerate(found):
        distances = np.abs(originals - frame.ravel()).mean(axis=1)
        assert distances[index] < min(12, distances.min() + 0.5), (index, distances[index], distances.argmin())
        errors.append(distances[index])
    return np.mean(errors)


def check(folder, expected, backend):
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    data = LeRobotDataset("local/check", root=folder, video_backend=backend)
    frames, errors = [data[index] for index in range(len(data))], []
    for key, (dtype, listed) in expected.items():
        found, values = [frame[key] for frame in frames], np.array(listed, dtype)
        if values.dtype.kind in "USO":
            assert found == [text.decode() if isinstance(text, bytes) else text for text in listed]
            continue
        found = np.stack(found)
        if key in data.meta.camera_keys:
            found = np.rint(found.transpose(0, 2, 3, 1) * 255)
        if key in data.meta.video_keys:
            errors.append(check_video(found, values))
        else:  # LeRobot gives every float as a float32.
            np.testing.assert_array_equal(found, values.astype(found.dtype), strict=True, err_msg=key)
        check_statistics(data.meta.stats[key], values, key in data.meta.camera_keys)
    video = f", video off by {max(errors):.1f} of 255 with {backend}" if errors else ""
    print(f"case {folder.name}: {data.num_episodes} episodes and {len(frames)} frames agree{video}", flush=True)


def video_backends():
    try:
        import torchcodec.decoders  # noqa: F401
    except RuntimeError:
        print("torchcodec is not checked, because it finds no FFmpeg libraries")
        return ["pyav"]
    return ["pyav", "torchcodec"]


def main():
    if sys.argv[1] == "--load":
        backends = video_backends()
        for folder, expected in pickle.loads(Path(sys.argv[2]).read_bytes()).items():
            for backend in backends if (folder / "videos").exists() else backends[:1]:
                check(folder, expected, backend)
        return
    with tempfile.TemporaryDirectory() as scratch:
        cases = Path(scratch, "cases.pickle")
        cases.write_bytes(pickle.dumps(write_cases(Path(scratch), sys.argv[2] if sys.argv[2:] else None)))
        offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": scratch, "PYTHONWARNINGS": "ignore"}
        sys.exit(subprocess.run([sys.argv[1], __file__, "--load", cases], env=os.environ | offline).returncode)


if __name__ == "__main__":
    main()
