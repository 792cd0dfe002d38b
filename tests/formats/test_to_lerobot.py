"""`to-lerobot` and `Dataset.to_lerobot`. `make test-lerobot` has the real package load such folders."""

import io
import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image
from robot_episodes import episodes, joined, png, record, write
from support import TESTDATA, example, needs_module

import tfrtool
from tfrtool.formats.lerobot import files, folder, statistics

needs_av = needs_module("av")
WRIST = "observation.images.wrist"


def data_of(work, made):
    write(work, made)
    return tfrtool.read(work / "episodes.tfrecord").options(schema=str(work / "schema.json"))


def rows_of(path):
    return [row for file in sorted(path.rglob("*.parquet")) for row in pq.read_table(file).to_pylist()]


def column(path, key):
    return [row[key] for row in rows_of(path / "data")]


def document(path, name):
    return json.loads((path / f"meta/{name}.json").read_text())


def contents(path):
    return {file.relative_to(path): file.read_bytes() for file in path.rglob("*") if file.is_file()}


def filmed(path, key, fps):
    """Every frame of a camera, found by its time as LeRobot finds it."""
    import av

    found = []
    for row in rows_of(path / "meta/episodes"):
        place = {name: row[f"videos/{key}/{name}"] for name in ("chunk_index", "file_index")}
        with av.open(str(path / document(path, "info")["video_path"].format(video_key=key, **place))) as video:
            by_time = {round(frame.time, 4): frame.to_ndarray(format="rgb24") for frame in video.decode()}
        start = row[f"videos/{key}/from_timestamp"]
        assert row[f"videos/{key}/to_timestamp"] == pytest.approx(start + row["length"] / fps)
        found += [by_time[round(start + step / fps, 4)] for step in range(row["length"])]
    return np.array(found, int)


@needs_av
@pytest.mark.parametrize(("size", "fps"), [((18, 24), 10), ((17, 23), 12.5), ((1, 1), 30)])
def test_each_frame_has_its_numbers_task_and_picture(work, size, fps):
    made, out = episodes([4, 0, 1, 7], size), work / "out"
    done = work.run(f"to-lerobot {write(work, made)} --fps {fps} -o out")
    assert "left out 1 episode without steps" in done.err
    assert "Wrote 3 episodes, 12 frames and 3 tasks.\nVideo is lossy" in done.out
    assert [WRIST, "steps/observation/wrist", "(video)"] in map(str.split, done.out.splitlines())
    for key, name in ("action", "action"), ("next.reward", "reward"), ("observation.depth", "observation/depth"):
        assert column(out, key) == joined(made, name).tolist()
    assert column(out, "index") == list(range(12))
    assert column(out, "episode_index") == [0] * 4 + [1] + [2] * 7
    assert column(out, "timestamp") == pytest.approx([step / fps for step in [*range(4), 0, *range(7)]])
    tasks = pq.read_table(out / "meta/tasks.parquet")["__index_level_0__"].to_pylist()
    assert [tasks[at] for at in column(out, "task_index")] == joined(made, "language_instruction").tolist()
    spans = [(row["dataset_from_index"], row["dataset_to_index"]) for row in rows_of(out / "meta/episodes")]
    assert spans == [(0, 4), (4, 5), (5, 12)]
    assert np.abs(filmed(out, WRIST, fps) - joined(made, "observation/wrist")).mean(axis=(1, 2, 3)).max() < 6
    info = document(out, "info")
    assert (info["fps"], info["total_frames"], info["features"][WRIST]["shape"]) == (fps, 12, [*size, 3])
    assert info["features"]["observation.images.mask"]["dtype"] == "image"


@needs_av
def test_full_files_are_followed_by_others_and_a_smaller_output_leaves_none_behind(work, monkeypatch):
    made, out = episodes([3, 2, 4, 9, 1]), work / "out"
    data = data_of(work, made)
    with monkeypatch.context() as patch:
        patch.setattr(folder, "VIDEO_SECONDS", 0.5)
        patch.setattr(folder, "DATA_MEGABYTES", 0)
        patch.setattr(files, "FILES_IN_FOLDER", 2)
        data.to_lerobot(out, fps=10)
    assert len(list(out.rglob("*.mp4"))) == 4
    assert np.abs(filmed(out, WRIST, 10) - joined(made, "observation/wrist")).mean(axis=(1, 2, 3)).max() < 6
    for row, steps in zip(rows_of(out / "meta/episodes"), made, strict=True):
        file = out / f"data/chunk-{row['data/chunk_index']:03}/file-{row['data/file_index']:03}.parquet"
        assert pq.read_table(file)["action"].to_pylist() == steps["action"].tolist()
    with pytest.raises(tfrtool.UsageError, match="--force"):
        data.take(1).to_lerobot(out, fps=10, video=False)
    data.take(1).to_lerobot(out, fps=10, video=False, force=True)
    assert len(contents(out)) == 5 and column(out, "index") == [0, 1, 2]


@needs_av
def test_the_bytes_do_not_depend_on_threads_or_chunks(work):
    command = f"to-lerobot {write(work, episodes([5, 2, 6, 3, 4], (48, 64)))} --fps 10"
    work.run(f"{command} -j 1 -o one")
    work.run(f"{command} -j 3 -o three", env={"TFRTOOL_CHUNK_BYTES": "40"})
    assert contents(work / "one") == contents(work / "three")


def test_without_video_the_image_files_are_kept(work):
    made = episodes([3, 2])
    data_of(work, made).to_lerobot(work / "out", fps=10, video=False)
    stored = [image["bytes"] for image in column(work / "out", WRIST)]
    assert stored == list(map(png, joined(made, "observation/wrist")))
    assert document(work / "out", "info")["video_path"] is None


def test_an_image_file_with_other_channels_than_its_type_is_converted(work):
    data = data_of(work, episodes([1])).select("steps/action", "steps/observation/wrist")
    grey = png(np.full((2, 2), 7, np.uint8))
    work.write("episodes.tfrecord", [example({"steps/action": [0.0] * 3, "steps/observation/wrist": grey})])
    data.to_lerobot(work / "out", fps=10, video=False)
    (image,) = column(work / "out", WRIST)
    assert np.array(Image.open(io.BytesIO(image["bytes"]))).tolist() == [[[7] * 3] * 2] * 2


def test_statistics_are_those_of_all_frames_and_of_each_episode(work):
    made = episodes([40, 1, 25])
    made[1]["action"][0, 0], made[2]["action"][3, 1] = np.nan, np.inf
    data_of(work, made).to_lerobot(work / "out", fps=10, video=False)

    def check(found, part):
        actions = joined(part, "action").astype(float)
        pixels = joined(part, "observation/wrist").reshape(-1, 3) / 255
        for key, rows, shape in ("action", actions, (3,)), (WRIST, pixels, (3, 1, 1)):
            rows = np.where(np.isfinite(rows), rows, np.nan)
            expected = {name: getattr(np, "nan" + name)(rows, axis=0) for name in ("min", "max", "mean", "std")}
            expected |= {f"q{share:02}": np.nanpercentile(rows, share, axis=0) for share in (1, 10, 50, 90, 99)}
            for name, values in expected.items():
                np.testing.assert_allclose(found(key, name), values.reshape(shape), atol=1e-9, err_msg=name)
            assert found(key, "count") == [len(actions)]

    check(lambda key, name: document(work / "out", "stats")[key][name], made)
    check(lambda key, name: rows_of(work / "out/meta/episodes")[2][f"stats/{key}/{name}"], made[2:])


def test_sampled_quantiles_are_near_even_if_the_values_repeat_with_each_episode(monkeypatch):
    monkeypatch.setattr(statistics, "SAMPLE_VALUES", 4000)
    totals, rows = statistics.NumberTotals(), np.arange(128.0)[:, None]
    for _ in range(1200):
        totals.add(rows, statistics.number_figures(rows))
    figures = totals.figures()
    assert [figures[name][0] for name in ("q10", "q50", "q90")] == pytest.approx([12.7, 63.5, 114.3], abs=1.5)


def test_an_action_in_parts_is_joined_and_rename_names_the_rest(work):
    made = episodes([2, 3])
    for steps in made:
        steps["action/move"], steps["action/grip"] = steps.pop("action"), steps.pop("reward")
        steps["angles"], steps["goal"] = steps.pop("observation/state"), steps.pop("language_instruction")
        steps["../../wrist"] = steps.pop("observation/wrist")
    data = data_of(work, made).rename({"steps/angles": "observation.state", "steps/goal": "task"})
    written = data.to_lerobot(work / "out", fps=10, video=False)
    assert (written.episodes, written.frames, written.features["task"].sources) == (2, 5, ("task",))
    assert not any("/" in key for key in written.features)
    assert column(work / "out", "observation.state") == joined(made, "angles").tolist()
    assert column(work / "out", "action") == np.c_[joined(made, "action/grip"), joined(made, "action/move")].tolist()
    assert document(work / "out", "info")["features"]["action"]["names"] == ["grip", "move_0", "move_1", "move_2"]


def test_features_without_types_get_them_from_their_values(work):
    made = episodes([0, 3, 2])
    write(work, made)
    flat = tfrtool.read(work / "episodes.tfrecord")
    steps = [{"id": n, "action": [float(n), 2.0], "task": f"go {n}"} for n in (0, 0, 1)]
    work.write("steps.tfrecord", map(example, steps))
    with pytest.warns(UserWarning, match="1 episode without steps"):
        flat.to_lerobot(work / "flat", fps=10, video=False)
    for key, name in ("action", "action"), ("observation.depth", "observation/depth"):
        assert column(work / "flat", key) == joined(made, name).tolist()
    work.run("group steps.tfrecord --by id -o grouped.tfrecord")
    assert "2 episodes, 3 frames and 2 tasks" in work.run("to-lerobot grouped.tfrecord --fps 10 -o lists").out
    assert column(work / "lists", "action") == [step["action"] for step in steps]


def test_a_functions_arrays_are_steps_though_all_episodes_are_equally_long(work):
    state = np.arange(8, dtype=np.float32).reshape(2, 4)
    data = data_of(work, episodes([2, 2])).map(lambda record: {**record, "steps/joints": state})
    data.to_lerobot(work / "out", fps=10, video=False)
    assert column(work / "out", "joints") == state.tolist() * 2


def test_stages_come_first_and_an_episodes_own_values_are_kept(work):
    shutil.copytree(TESTDATA / "robot", work / "robot")
    work.run("to-lerobot robot:train --where outcome==1 --fps 10 --no-video -o out")
    kept = work.lines("cat robot:train --where outcome==1 --typed")
    assert column(work / "out", "action") == [action for episode in kept for action in episode["steps/action"]]
    found = [(row["tasks"], row["episode_metadata/outcome"]) for row in rows_of(work / "out/meta/episodes")]
    assert found == [([episode["task"]], 1) for episode in kept]


@needs_av
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda steps: record(steps | {"reward": steps["reward"][:1]}), "'steps/reward' has 1 step, but"),
        (lambda steps: record(steps).replace(b"IDAT", b"IDAX"), "is not an image that can be decoded"),
        (lambda _: record(episodes([2], (8, 8))[0]), "is video (8, 8, 3), but video (18, 24, 3) in the first"),
        (lambda steps: record(steps).replace("â".encode(), b"\xff\xff"), "is not UTF-8 text"),
    ],
)
def test_a_bad_episode_is_named_and_nothing_is_left(work, change, message):
    made = episodes([3, 2])
    arguments = write(work, made)
    work.write("episodes.tfrecord", [record(made[0]), change(made[1])])
    error = work.fails(f"to-lerobot {arguments} --fps 10 -o out/robot")
    assert message in error and "episodes.tfrecord" in error
    assert not (work / "out").exists()


def test_what_cannot_be_a_data_set_is_refused(work):
    with pytest.raises(tfrtool.Error, match="no episode with a step"):
        data_of(work, episodes([0, 0])).to_lerobot(work / "out", fps=10)
    with pytest.raises(tfrtool.Error, match="each record must be an episode"):
        tfrtool.range(3).to_lerobot(work / "out", fps=10)
    with pytest.raises(tfrtool.UsageError, match="fps must be"):
        tfrtool.range(3).to_lerobot(work / "out", fps=0)
    assert not (work / "out").exists()


def test_another_programs_data_set_is_replaced_only_by_force(work):
    data = data_of(work, episodes([2]))
    work.put("out/meta/info.json", '{"codebase_version": "v3.0"}')
    work.put("out/data/chunk-000/file-001.parquet", "PAR1")
    work.put("out/README.md", "Mine")
    with pytest.raises(tfrtool.UsageError, match="--force"):
        data.to_lerobot(work / "out", fps=10, video=False)
    data.to_lerobot(work / "out", fps=10, video=False, force=True)
    assert column(work / "out", "index") == [0, 1] and (work / "out/README.md").exists()
