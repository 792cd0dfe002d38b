"""Gives the features of a LeRobot folder the names that they usually have in RLDS."""

from collections.abc import Collection

from tfrtool.formats.lerobot import layout

STEPS = "steps"
EPISODE_INDEX = "episode_metadata/episode_index"
_USUAL = {layout.TASK: "language_instruction", "next.reward": "reward", "next.done": "is_terminal"}


def _usual_key(key: str) -> str:
    if key.startswith(layout.CAMERA_PREFIX):
        return "observation." + key.removeprefix(layout.CAMERA_PREFIX)
    return _USUAL.get(key, key)


def episode_name(column: str) -> str:
    """The name in a record of a column of the episodes' table. An earlier folder's number gets another name."""
    return "episode_metadata/source/episode_index" if column == EPISODE_INDEX else column


def rlds_names(keys: Collection[str]) -> dict[str, str]:
    """The name in a record of each LeRobot key, as `steps/observation/top` for `observation.images.top`.

    A key keeps its own words if another key has the usual ones. Dots become slashes, except after a part that is a
    feature itself: beside `action`, `action.gripper` is `steps/action.gripper`, since TFDS can't nest it in an array.
    """
    chosen = {key: key if _usual_key(key) in keys else _usual_key(key) for key in keys}
    taken = set(chosen.values())
    names = {}
    for key, words in chosen.items():
        parts = words.split(".")
        depth = next(count for count in range(1, len(parts) + 1) if ".".join(parts[:count]) in taken)
        names[key] = "/".join([STEPS, *parts[: depth - 1], ".".join(parts[depth - 1 :])])
    return names
