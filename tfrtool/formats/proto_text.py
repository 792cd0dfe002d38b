"""Prints records in protobuf's text format."""

import json
from base64 import b64encode

from google.protobuf import text_format

from tfrtool import kernel
from tfrtool.formats.messages import Named, field_tree
from tfrtool.kernel.messages import message_class
from tfrtool.kernel.values import Payload
from tfrtool.records.chunk import Chunk


def render(chunk: Chunk, named: Named | None) -> list[str]:
    """Return each record of the chunk in protobuf's text format, followed by a blank line.

    Features are sorted by name. A payload that is not an Example or SequenceExample is printed as the message type
    `named`, if given, or else by field number. One that is not a message at all becomes a comment with its base64.
    """
    texts = []
    types = kernel.classify(chunk.frames, chunk.payload)[0]
    for type_, payload in zip(types, kernel.unframe(chunk.frames, b""), strict=True):
        if type_ == Payload.RAW:
            lines = named.as_lines(payload) if named else field_tree(payload)
            comment = f"# {json.dumps({'base64': b64encode(payload).decode()})}"
            texts.append("".join(line + "\n" for line in ([comment] if lines is None else lines)) + "\n")
            continue
        message = message_class("Example" if type_ == Payload.EXAMPLE else "SequenceExample").FromString(payload)
        for _, section in message.ListFields():
            for _, entries in section.ListFields():
                entries.sort(key=lambda entry: entry.key)
        texts.append(text_format.MessageToString(message, as_utf8=True) + "\n")
    return texts
