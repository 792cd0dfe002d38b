"""Draws the report's card for each sample record: its feature values, and its images with their bounding boxes."""

import io
from base64 import b64encode
from collections.abc import Iterable
from itertools import islice
from typing import Any

from tfrtool.checks.images import boxes_of, pillow
from tfrtool.checks.page.markup import Markup, tag
from tfrtool.errors import UsageError
from tfrtool.formats.display import Feature, Record, records_of, show_bytes, show_steps, show_values
from tfrtool.records.chunk import Chunk
from tfrtool.records.foreign import image_format

MAX_IMAGES, MAX_BOXES, MAX_FEATURES, THUMBNAIL_PIXELS = 4, 100, 40, 360
MAX_VALUES = 1000  # Images, boxes and labels are looked for among this many values of each feature.


def _boxes(features: dict[str, list[Any]]) -> list[Markup]:
    """Return a record's bounding boxes as HTML elements to lay over its image, with class labels where it has them."""
    drawn = []
    for prefix, corners in boxes_of(features):
        parent = prefix.rstrip("/_").rpartition("/")[0]
        names = (
            f"{start}{name}" for start in (parent + "/", prefix, "") for name in ("class/text", "class/label", "label")
        )
        labels = next((features[name] for name in names if len(features.get(name, ())) == len(corners[0])), None)
        for at, box in enumerate(list(zip(*corners, strict=False))[:MAX_BOXES]):
            left, top, right, bottom = (100 * min(max(value, 0), 1) for value in box)
            text = labels and (
                labels[at].decode(errors="replace")[:40] if isinstance(labels[at], bytes) else labels[at]
            )
            style = f"left:{left:.1f}%;top:{top:.1f}%;width:{right - left:.1f}%;height:{bottom - top:.1f}%"
            drawn.append(tag("div.box", tag("span", text) if labels else None, style=style))
    return drawn


def _thumbnail(name: str, data: bytes, boxes: list[Markup]) -> Markup:
    """Return a small copy of an image, embedded in the HTML, or a line that says why it can't be shown."""
    try:
        with pillow().open(io.BytesIO(data)) as image:
            image.thumbnail((THUMBNAIL_PIXELS, THUMBNAIL_PIXELS))
            image.convert("RGB").save(saved := io.BytesIO(), "JPEG", quality=85)
            width = max(image.width, 112)
    except UsageError as missing:
        return tag("p.dim", missing)
    except Exception:  # Pillow's decoders raise many different exception types.
        return tag("p.bad", f"{name} can't be decoded")
    source = "data:image/jpeg;base64," + b64encode(saved.getvalue()).decode()
    return tag("div.picture", tag("img", src=source, alt=name, title=name, width=width), boxes)


def _first_values(record: Record) -> dict[str, list[Any]]:
    """Return the first values of each feature as Python objects. A feature list has its steps concatenated."""
    if record.raw is not None:
        return {"payload": [record.raw]}
    parts: dict[str, Iterable[Feature]] = {name: steps.features for name, steps in (record.lists or {}).items()}
    parts |= {name: [feature] for name, feature in record.features.items()}
    parsers = {"int64": int, "float": float, "bytes": bytes}
    return {
        name: list(islice((parsers[step.kind](value) for step in steps for value in step.values), MAX_VALUES))
        for name, steps in parts.items()
    }


def card(chunk: Chunk) -> Markup:
    """Return the card for a chunk that holds a single record. Bounding boxes are drawn on its first image only."""
    (record,) = records_of(chunk)
    features = _first_values(record)
    images = [
        (name, v) for name, values in features.items() for v in values if isinstance(v, bytes) and image_format(v)
    ]
    pictures = [_thumbnail(*image, [] if at else _boxes(features)) for at, image in enumerate(images[:MAX_IMAGES])]
    rows = [(name, show_values(feature, 60)) for name, feature in record.features.items()]
    rows += [(name, show_steps(steps, 60)) for name, steps in (record.lists or {}).items()]
    if record.raw is not None:
        rows.append(("payload", show_bytes(record.raw, 200)))
    cells = [(tag("span.dim", name), tag("span", text.plain)) for name, text in rows[:MAX_FEATURES]]
    more = tag("p.dim", f"and {len(rows) - MAX_FEATURES:,} more features") if len(rows) > MAX_FEATURES else None
    location = chunk.location(0)
    return tag(
        "div.card", tag("h3", f"record {location.record}", title=location.path), pictures, tag("div.pairs", cells), more
    )
