"""A LeRobot folder as an input."""

import json
import re
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from lerobot_folders import (
    ACTIONS,
    CAMERA,
    DATA,
    EPISODES,
    LENGTHS,
    PIXELS,
    STATES,
    TASKS,
    VIDEO,
    write_folder,
    write_table,
    write_video,
)

import tfrtool
from tfrtool.formats.lerobot import read
from tfrtool.formats.lerobot.read_names import rlds_names

TOP, NUMBER = "steps/observation/top", "episode_metadata/episode_index"


@pytest.fixture
def images(tmp_path):
    return write_folder(tmp_path / "images", "image")


@pytest.fixture
def videos(tmp_path):
    pytest.importorskip("av", reason="needs av")
    return write_folder(tmp_path / "videos")


def joined(data, name):
    return np.concatenate([episode[name] for episode in data.numpy()])


def change_info(folder, **changes):
    path = folder / "meta/info.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def change_feature(folder, key, **entry):
    change_info(folder, features=json.loads((folder / "meta/info.json").read_text())["features"] | {key: entry})


def change_column(path, name, change):
    columns = pq.read_table(path).to_pydict()
    write_table(path, columns | {name: change(columns[name])})


def problem_with(folder):
    with pytest.raises(tfrtool.Error) as caught:
        list(tfrtool.read(folder))
    return str(caught.value).replace("\\", "/")


def test_each_episode_is_a_record_with_the_names_of_rlds(images, jobs):
    data = tfrtool.read(images, jobs=jobs)
    episodes = list(data.numpy())
    assert [episode[NUMBER] for episode in episodes] == [0, 1, 2]
    for episode, length, task in zip(episodes, LENGTHS, [*TASKS, TASKS[0]], strict=True):
        assert episode["steps/is_first"].tolist() == [True] + [False] * (length - 1)
        assert episode["steps/is_last"].tolist() == [False] * (length - 1) + [True]
        assert episode["steps/language_instruction"].tolist() == [task.encode()] * length
        assert episode["steps/reward"].tolist() == list(range(length))
    for name, expected in {"steps/action": ACTIONS, "steps/observation/state": STATES, TOP: PIXELS}.items():
        np.testing.assert_array_equal(joined(data, name), expected, strict=True)
    assert {type_.dataset for name, type_ in data.types().items() if name != NUMBER} == {"steps"}


@pytest.mark.parametrize("run_values", [1 << 26, 3 * PIXELS[0].size], ids=["whole", "in-runs"])
def test_each_step_gets_its_own_frame_of_a_shared_video(videos, jobs, run_values, monkeypatch):
    monkeypatch.setattr(read, "_RUN_VALUES", run_values)
    assert np.abs(joined(tfrtool.read(videos, jobs=jobs), TOP).astype(int) - PIXELS).max() <= 4


def test_a_camera_may_be_declared_with_its_channels_first(videos):
    change_feature(videos, CAMERA, dtype="video", shape=[3, 32, 48])
    assert joined(tfrtool.read(videos), TOP).shape == PIXELS.shape


def test_names_do_not_clash():
    keys = ["action", "action.grip", "observation.images.a", "observation.a", "task", "language_instruction"]
    assert list(rlds_names(keys).values()) == [
        "steps/action",
        "steps/action.grip",
        "steps/observation/images/a",
        "steps/observation/a",
        "steps/task",
        "steps/language_instruction",
    ]


def test_a_job_opens_only_the_videos_that_it_uses(videos):
    shutil.rmtree(videos / "videos")
    data = tfrtool.read(videos)
    assert data.count() == 3 and data.where(f"`{NUMBER}` > 0").shuffle(seed=1).count() == 2
    assert np.array_equal(joined(data.select("steps/action"), "steps/action"), ACTIONS)
    assert len(list(data.drop("steps/observation/*"))) == 3
    assert VIDEO in problem_with(videos)


def test_a_camera_is_read_if_a_stage_uses_it_before_it_is_removed(images):
    data = tfrtool.read(images)
    assert data.where(f"len(`{TOP}`) == 12").count() == 1
    assert np.array_equal(joined(data.rename({TOP: "seen"}).select("seen"), "seen"), PIXELS)
    assert data.map(lambda episode: {"n": len(episode[TOP])}).where("n == 7").count() == 1
    assert data.where("_bytes > 0").select(TOP).unique().count() == 3


def test_commands_and_the_loader_take_a_folder(work, videos):
    assert work.run(f"count {videos} {videos}").out.split()[0] == "6"
    work.run(f"cat {videos} -o copy/episodes.tfrecord")
    assert tfrtool.read(work / "copy").types() == tfrtool.read(videos).types()
    steps = tfrtool.read(videos).explode("steps")
    batches = list(tfrtool.Loader(steps, batch_size=8, shuffle=False, cache=work / "cache"))
    assert np.array_equal(np.concatenate([batch["steps/action"] for batch in batches]), ACTIONS)
    assert batches[0][TOP].shape == (8, 32, 48, 3)


@pytest.mark.parametrize("video", [True, False])
def test_episodes_come_back_from_to_lerobot(videos, tmp_path, video):
    data = tfrtool.read(videos).skip(1)
    data.to_lerobot(tmp_path / "again", fps=10, video=video)
    again = tfrtool.read(tmp_path / "again")
    assert np.array_equal(joined(again, "steps/action"), ACTIONS[7:])
    assert np.array_equal(joined(again, "steps/observation/state"), STATES[7:])
    assert joined(again, "steps/language_instruction").tolist() == [TASKS[1].encode()] * 12 + [TASKS[0].encode()] * 5
    assert np.abs(joined(again, TOP).astype(int) - PIXELS[7:]).max() <= 9
    numbers = [(episode[NUMBER], episode["episode_metadata/source/episode_index"]) for episode in again.numpy()]
    assert numbers == [(0, 1), (1, 2)]


def test_values_of_a_whole_episode_are_kept(images):
    own = {"episode_metadata/score": [0.1, 0.2, 0.3], "episode_metadata/operator": ["a", None, "c"]}
    write_table(images / EPISODES, pq.read_table(images / EPISODES).to_pydict() | own)
    data = tfrtool.read(images)
    assert [episode["episode_metadata/score"] for episode in data.numpy()] == [0.1, 0.2, 0.3]
    assert [episode.get("episode_metadata/operator") for episode in data] == [[b"a"], None, [b"c"]]


def test_the_loader_sees_a_changed_data_file(images, tmp_path):
    def rewards():
        steps = tfrtool.read(images).select("steps/reward").explode("steps")
        return sum(batch["steps/reward"].sum() for batch in tfrtool.Loader(steps, batch_size=8, cache=tmp_path / "c"))

    before = rewards()
    change_column(images / DATA, "next.reward", lambda values: [value + 1 for value in values])
    assert rewards() == before + 19


def test_folders_with_different_features_are_refused(images, tmp_path):
    other = write_folder(tmp_path / "other", "image")
    change_feature(other, "action", dtype="float64", shape=[3])
    with pytest.raises(tfrtool.Error, match=r"'steps/action' is float32 .* but float64"):
        tfrtool.read(images, other).count()


@pytest.mark.parametrize("name", [VIDEO, DATA, EPISODES, "meta/tasks.parquet", "meta/info.json"])
@pytest.mark.parametrize("kept", [0, 0.5, 0.97])
def test_a_cut_file_is_named(videos, name, kept):
    content = (videos / name).read_bytes()
    (videos / name).write_bytes(content[: int(len(content) * kept)])
    assert name in problem_with(videos)


@pytest.mark.parametrize("name", [VIDEO, DATA, EPISODES, "meta/tasks.parquet"])
def test_a_missing_file_is_named(videos, name):
    (videos / name).unlink()
    assert name.replace(EPISODES, "meta/episodes") in problem_with(videos)


def test_a_damaged_video_writes_nothing_unless_its_episodes_are_skipped(work, videos):
    content = (videos / VIDEO).read_bytes()
    (videos / VIDEO).write_bytes(content[:-60] + b"\xff" * 60)
    assert "file-000.mp4 is cut short, damaged" in work.fails(f"cat {videos} -o out.tfrecord")
    with pytest.warns(tfrtool.DataWarning, match="skipped 1 "):
        assert [episode[NUMBER] for episode in tfrtool.read(videos, skip_errors=True).numpy()] == [0, 2]


@pytest.mark.parametrize(
    ("name", "column", "change", "message"),
    [
        (EPISODES, "length", lambda _: [8, 11, 5], f"{DATA}: episode 0 does not have the 8 frames"),
        (EPISODES, "length", lambda _: [7, 11, 6], f"{DATA} has 19 frames, but the metadata states 18"),
        (EPISODES, "length", lambda _: [7, 12, 6], f"{EPISODES} lists 25 frames, but .*info.json states 24"),
        (EPISODES, "length", lambda _: [7, None, 5], f"{EPISODES} has a row with no 'length'"),
        (EPISODES, f"videos/{CAMERA}/to_timestamp", lambda _: [0.6, 1.9, 0.5], f"{VIDEO} .* too short for its 7"),
        (DATA, "task_index", lambda old: [5, *old[1:]], f"{DATA}: episode 0 has the task 5"),
        (DATA, "frame_index", lambda old: [1, 0, *old[2:]], f"{DATA}: episode 0 .* out of order"),
        (DATA, "action", lambda old: [None, *old[1:]], f"{DATA}: episode 0: 'action' .* missing value"),
        (DATA, "action", lambda old: [row[:2] for row in old], r"'action' has the shape \(2,\), but .* \(3,\)"),
    ],
)
def test_files_that_disagree_with_the_metadata_are_named(videos, name, column, change, message):
    change_column(videos / name, column, change)
    assert re.search(message, problem_with(videos))


@pytest.mark.parametrize(
    ("frames", "message"), [(PIXELS[:18], "ends before the frame at 1.800 s"), (PIXELS[:19, :16], "height 16")]
)
def test_a_video_with_other_frames_is_named(videos, frames, message):
    write_video(videos / VIDEO, frames)
    assert re.search(f"{VIDEO} .*{message}", problem_with(videos))


@pytest.mark.parametrize("start", ["../images/", "meta/../../images/", "..\\images\\", "{folder}/", "file://{folder}/"])
def test_a_path_never_leads_outside_the_folder(images, start):
    change_info(images, data_path=start.format(folder=images) + "data/chunk-000/file-{file_index:03d}.parquet")
    assert re.search(r"info\.json: its 'data_path' .* not inside the folder", problem_with(images))


@pytest.mark.parametrize("version", ["v2.0", "v2.1"])
def test_a_v2_folder_gets_the_command_that_converts_it(images, version):
    change_info(images, codebase_version=version)
    assert "python -m lerobot.datasets.v30.convert_dataset_v21_to_v30" in problem_with(images)


def test_an_episode_that_is_too_large_for_a_record_is_refused(videos, monkeypatch):
    monkeypatch.setattr(read, "MAX_RECORD", 100)
    assert "leave out a camera with --drop" in problem_with(videos)
