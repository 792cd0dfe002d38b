"""Draws the report's card for each sample record: its values, its images with their boxes, its frames and its audio."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from tfrtool.chunks.chunk import Chunk
from tfrtool.containers.tfrecord.foreign import image_format
from tfrtool.errors import DataError
from tfrtool.formats.text.display import Feature, Record, Steps, pieces_of, records_of, show_bytes
from tfrtool.formats.text.typed_display import typed_values, with_typed_values
from tfrtool.images.boxes import box_sets
from tfrtool.page import media
from tfrtool.page.boxes import drawn_boxes
from tfrtool.page.image_survey import has_pixels
from tfrtool.page.markup import Markup, tag
from tfrtool.types.feature_type import NO_TYPES, FeatureType, Types

MAX_IMAGES, MAX_STRIPS, MAX_PLAYERS, MAX_FEATURES = 4, 4, 2, 40
MAX_VALUES = 1000  # In a feature that has no type, images, boxes and labels are looked for among this many values.


def _first_values(record: Record) -> dict[str, list[Any]]:
    """Return the first values of each feature as Python objects. A feature list has its steps concatenated."""
    if record.raw is not None:
        return {"payload": [record.raw]}
    parts: dict[str, Iterable[Feature]] = {
        name: steps.features for name, steps in (record.lists or {}).items() if isinstance(steps, Steps)
    }
    parts |= {name: [feature] for name, feature in record.features.items()}
    parsers = {"int64": int, "float": float, "bytes": bytes}
    return {
        name: list(islice((parsers[step.kind](value) for step in steps for value in step.values), MAX_VALUES))
        for name, steps in parts.items()
    }


def _is_image(type_: FeatureType) -> bool:
    """Whether each item is an image file, or an array that is shaped like one image."""
    is_pixels = has_pixels(type_) and len(type_.item_shape) == 3
    return is_pixels or (type_.encoding == "image" and not type_.is_ragged)


def _pictures(features: dict[str, list[Any]], values: dict[str, Any], types: Types) -> Iterator[Markup]:
    """Yield a record's images, with its bounding boxes on the first, and then its strips of frames."""
    images: list[tuple[str, Any, FeatureType | None]] = []
    strips: list[tuple[str, Any, FeatureType | None]] = []
    typed = {name: types[name] for name in values if _is_image(types[name])}
    for name, type_ in typed.items():
        if not type_.sequence_axes:
            images.append((name, values[name], type_))
        elif len(values[name]):
            strips.append((name, values[name], type_))
    has_boxes = any(not found.is_packed for found in box_sets(features))
    for name, stored in features.items():
        files = [] if name in typed else [value for value in stored if isinstance(value, bytes) and image_format(value)]
        if len(files) > 1 and not has_boxes:
            strips.append((name if len(stored) < MAX_VALUES else f"the start of {name}", files, None))
        else:
            images += [(name, file, None) for file in files]
    images.sort(key=lambda image: image[0] not in ("image", "image/encoded"))  # Boxes belong on it, not on a mask.
    for at, image in enumerate(images[:MAX_IMAGES]):
        yield media.picture(*image) if at else media.picture(*image, partial(drawn_boxes, features, values, types))
    yield from (media.strip(*frames) for frames in strips[:MAX_STRIPS])


def _players(features: dict[str, list[Any]], values: dict[str, Any], types: Types) -> Iterator[Markup]:
    """Yield a player for each array of audio samples, and for each feature whose first value is an audio file."""
    for name, value in values.items():
        type_ = types[name]
        is_array_of_numbers = not (type_.encoding == "audio" or type_.is_ragged or type_.dtype in ("text", "bytes"))
        if type_.sample_rate is None or not is_array_of_numbers:
            continue
        clip = value[0] if type_.sequence_axes and type_.item_shape and len(value) else value
        if clip.ndim and clip.size:
            yield media.samples_player(name, clip, type_.sample_rate)
    for name, stored in features.items():
        is_stated = name in values and types[name].encoding == "audio"
        if stored and isinstance(stored[0], bytes) and (is_stated or media.audio_format(stored[0])):
            yield media.file_player(name, stored[0])


def card(chunk: Chunk, types: Types = NO_TYPES) -> Markup:
    """Return the card for a chunk that holds a single record.

    A value that contradicts its type is shown as it is stored, below a line that says what is wrong.
    """
    (record,) = records_of(chunk)
    features = _first_values(record)
    errors: list[DataError] = []
    values = {} if record.raw is not None else typed_values(chunk, record, types, errors.append)
    shown = with_typed_values(record, values, types, full=False)
    items = [*shown.features.items(), *(shown.lists or {}).items()]
    rows = [(name, next(pieces_of(item, 60))) for name, item in items]
    if record.raw is not None:
        rows.append(("payload", show_bytes(record.raw, 200)))
    cells = [(tag("span.dim", name), tag("span", text.plain)) for name, text in rows[:MAX_FEATURES]]
    more = tag("p.dim", f"and {len(rows) - MAX_FEATURES:,} more features") if len(rows) > MAX_FEATURES else None
    location = chunk.location(0)
    return tag(
        "div.card",
        tag("h3", f"record {location.record}", title=location.path),
        (tag("p.bad", error) for error in errors[:MAX_FEATURES]),
        _pictures(features, values, types),
        islice(_players(features, values, types), MAX_PLAYERS),
        tag("div.pairs", cells),
        more,
    )
