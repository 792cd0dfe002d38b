"""Chooses what each feature of an episode becomes in LeRobot, from the features' names and types."""

from __future__ import annotations

import re
from enum import Enum
from typing import NamedTuple

from tfrtool.errors import Error
from tfrtool.formats.lerobot.layout import ACTION, CAMERA_PREFIX, EPISODE_PREFIX, PLACE_COLUMNS, STATE, TASK
from tfrtool.types.feature_type import NUMBER_DTYPES, FeatureType, Types, size_of

# The usual names in RLDS, with dots for slashes and without `steps`. The first that the data has is taken.
_STATE_NAMES = (
    STATE, "observation.proprio", "observation.robot_state", "observation.robot_obs", "observation.joint_state",
    "observation.joint_position", "observation.joint_pos", "observation.qpos", "state", "observation",
)  # fmt: skip
_ACTION_NAMES = (ACTION, "actions")
_TASK_NAMES = (
    TASK, "language_instruction", "natural_language_instruction", "observation.natural_language_instruction",
    "observation.language_instruction", "instruction", "observation.instruction",
    "episode_metadata.language_instruction", "episode_metadata.task",
)  # fmt: skip
_OTHER_KEYS = {"reward": "next.reward", "is_terminal": "next.done"}
_OTHER_KEYS |= {name: f"source.{name}" for name in (*PLACE_COLUMNS, TASK)}  # LeRobot fills in these names itself.

_MEASURED_IMAGE = re.compile("depth|mask|segment", re.IGNORECASE)  # A video would blur what such pixels mean.
_ARRAY_DTYPES = set(NUMBER_DTYPES) - {"bfloat16", "complex64", "complex128"}
_MOST_AXES = 5


class Form(Enum):
    """How a feature is stored."""

    NUMBERS = "numbers"
    TEXT = "text"
    VIDEO = "video"
    IMAGES = "image files"
    TASK = "task"
    EPISODE = "one value for each episode"


class Choice(NamedTuple):
    """One feature of the output, and the features that it is made of. Several are vectors, joined end to end."""

    form: Form
    sources: tuple[str, ...]


def _has_steps(name: str, type_: FeatureType, types: Types) -> bool:
    """Whether the feature's first axis counts steps."""
    if not type_.shape or (type_.encoding in ("image", "audio") and not type_.sequence_axes):
        return False
    if type_.sequence_axes or type_.shape[0] is None:
        is_outside_steps = not type_.dataset and "/" in name and not name.startswith("steps/")
        return not (is_outside_steps and any(other.dataset for other in types.values()))
    # A function's arrays get a fixed first size if all episodes are equally long. A single step's arrays have one too.
    is_episode = any(other.sequence_axes for other in types.values())
    return is_episode and name.startswith(("steps/", "observation.", ACTION))


def _dotted(name: str) -> str:
    return name.removeprefix("steps/").replace("/", ".")


def _step_form(name: str, type_: FeatureType, video: bool) -> Form | None:
    """How to store a feature that has a value for each step, or None if LeRobot has no way."""
    shape = type_.shape[1:]
    if type_.is_ragged or type_.encoding == "audio":
        return None
    if type_.dtype == "text":
        return Form.TEXT if size_of(shape) == 1 else None
    if type_.dtype == "uint8" and (type_.encoding == "image" or shape[2:] == (3,)):
        is_filmed = video and shape[2:] == (3,) and not _MEASURED_IMAGE.search(name)
        return Form.VIDEO if is_filmed else Form.IMAGES
    # LeRobot takes every image for 8 bits, so one of 16 bits or of floats becomes an array.
    has_shape = type_.encoding == "image" or bool(size_of(shape))
    return Form.NUMBERS if type_.dtype in _ARRAY_DTYPES and has_shape and len(shape) <= _MOST_AXES else None


def _camera_key(name: str) -> str:
    """The key names a folder, so it gets only letters, digits and the like."""
    camera = _dotted(name).removeprefix("observation.").removeprefix("images.")
    return CAMERA_PREFIX + re.sub(r"[^\w.-]", "_", camera)


def _first_named(usual: tuple[str, ...], names: list[str]) -> list[str]:
    """The feature with the first of the usual names. A name as LeRobot spells it, as from --rename, comes first."""
    found = [name for wanted in usual for name in sorted(names, key=len) if _dotted(name) == wanted]
    return found[:1]


def _parts_of(group: str, vectors: list[str]) -> list[str]:
    """The features in a group, as `steps/action/gripper` is in `action`."""
    return [name for name in vectors if name.removeprefix("steps/").startswith(group.replace(".", "/") + "/")]


def choose(types: Types, video: bool) -> dict[str, Choice]:
    """The output's features by their keys. They leave out what LeRobot can't hold, and are empty without steps."""
    forms: dict[str, Form | None] = {}
    for name, type_ in sorted(types.items()):
        if _has_steps(name, type_, types):
            forms[name] = _step_form(name, type_, video)
        elif not type_.shape and type_.dtype in (*_ARRAY_DTYPES, "text"):
            forms[name] = Form.EPISODE
    if set(forms.values()) <= {None, Form.EPISODE}:
        return {}

    numbers = [name for name, form in forms.items() if form is Form.NUMBERS]
    vectors = [name for name in numbers if len(types[name].shape) <= 2]
    texts = [name for name, form in forms.items() if form and types[name].dtype == "text"]
    guesses = {
        STATE: _first_named(_STATE_NAMES, vectors) or _parts_of(STATE, vectors),
        ACTION: _first_named(_ACTION_NAMES, numbers) or _parts_of(ACTION, vectors),
        TASK: _first_named(_TASK_NAMES, texts),
    }
    chosen = {
        key: Choice(Form.TASK if key == TASK else Form.NUMBERS, tuple(names)) for key, names in guesses.items() if names
    }
    guessed = {name for names in guesses.values() for name in names}
    for name, form in forms.items():
        if form is None or name in guessed:
            continue
        if form is Form.EPISODE:
            key = EPISODE_PREFIX + name.removeprefix(EPISODE_PREFIX)
        elif form in (Form.VIDEO, Form.IMAGES):
            key = _camera_key(name)
        else:
            key = _OTHER_KEYS.get(_dotted(name), _dotted(name))
        if key in chosen:
            raise Error(f"both {chosen[key].sources[0]!r} and {name!r} would become {key!r}; --rename or --drop one")
        chosen[key] = Choice(form, (name,))
    return chosen
