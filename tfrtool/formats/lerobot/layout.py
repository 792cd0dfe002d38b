"""The names in a LeRobot v3 folder, which its reader and its writer share.

A frame is one step of an episode. The data files have a row for each frame, and the episode files a row for each
episode. A data file or video holds several whole episodes, end to end.
"""

VERSION = "v3.0"  # The `codebase_version` in the info file.

INFO_PATH = "meta/info.json"
STATS_PATH = "meta/stats.json"
TASKS_PATH = "meta/tasks.parquet"
EPISODES_PATH = "meta/episodes/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
# The info file states these two, as `data_path` and `video_path`.
DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"

STATE = "observation.state"
ACTION = "action"
CAMERA_PREFIX = "observation.images."
EPISODE_PREFIX = "episode_metadata/"  # Of the columns that tfrtool adds to the episode files, for values without steps.
TASK = "task"  # The text of a frame's task. It is stored once in the tasks file, and frames have its `task_index`.
TASK_COLUMN = "__index_level_0__"  # The tasks file is a pandas table, whose unnamed index holds the texts.

# The columns that place each frame, with their dtypes. Every data set has them.
PLACE_COLUMNS = {
    "timestamp": "float32",
    "frame_index": "int64",
    "episode_index": "int64",
    "index": "int64",
    "task_index": "int64",
}
