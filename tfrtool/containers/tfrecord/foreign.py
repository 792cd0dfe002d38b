"""Recognises files that are not TFRecord files, such as archives, images and text, by their first bytes."""

import re
from typing import NamedTuple

from tfrtool.format_table import ARRAY_RECORD, FORMATS, PARQUET
from tfrtool.storage.names import UNFINISHED


class Diagnosis(NamedTuple):
    """Why some bytes can't be read as records: a short name for the cause, and a message for the user."""

    cause: str
    message: str  # What happened; then, after a semicolon, what to do.


IMAGES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "GIF": rb"GIF8[79]a",
    "WebP": rb"RIFF....WEBP",
    "TIFF": rb"II\*\0|MM\0\*",
    "BMP": rb"BM....\0\0\0\0",
}


_VARINT = rb"[\x80-\xff]{0,4}[\0-\x7f]"
_TEXT = rb"(?:[\t\n\r -~]|[\xc2-\xf4][\x80-\xbf]{1,3}){3,}[\xc2-\xf4]?\Z|\xff\xfe.\0|\xfe\xff\0"
_LEGACY_TEXT = rb"(?!%s)[\t\n\r -~\x80-\xfe]{64,}\Z" % _TEXT
_BOM_AND_SPACE = rb"(?:\xef\xbb\xbf)?\s*"
_DOWNLOAD = "if it was downloaded, the download probably failed, and the page may say why"


def _other_compression(name: str, signature: bytes, command: str) -> tuple[str, bytes, str]:
    return "other-compression", signature, f"it is compressed with {name}; read it with `{command} FILE | tfrtool ...`"


# Each entry is a cause, a regular expression for the file's first bytes, and a message. The first match is used.
_SIGNATURES = [
    (
        "unfinished",
        UNFINISHED,
        "a job was stopped while it replaced the files of this set; run that job again, unless this file lists "
        "renames that finish it",
    ),
    ("git-lfs-pointer", rb"version https://git-lfs", "it is a Git LFS pointer; fetch the data with `git lfs pull`"),
    ("archive", rb".{257}ustar", "it is a tar archive; unpack it with `tar xf`, or name it *.tar if it is WebDataset"),
    (
        "archive",
        rb"PK\x03\x04.{26}(\[Content_Types\]\.xml|_rels/|docProps/|xl/|mimetype.*spreadsheet)|\xd0\xcf\x11\xe0\xa1\xb1",
        "it is a spreadsheet or another Office document; save the sheet as CSV, and give that file",
    ),
    (
        "archive",
        rb"PK(\x03\x04|\x05\x06)",
        "it is a zip archive (as .npz and PyTorch files are); unpack it with `unzip`",
    ),
    _other_compression("zstd", rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", "zstd -dc"),
    _other_compression("bzip2", rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", "bzip2 -dc"),
    _other_compression("xz", rb"\xfd7zXZ\0", "xz -dc"),
    _other_compression("lz4", rb"\x04\x22\x4d\x18|\x02\x21\x4c\x18", "lz4 -dc"),
    _other_compression("framed snappy", rb"\xff\x06\0\0sNaPpY", "snzip -dc"),
    # Hadoop's framing has no magic number. It starts with two big-endian sizes, then a Snappy block's nonzero length.
    _other_compression("Hadoop's snappy", rb"\0(?!\0\0\0)...\0(?!\0\0\0)...(?!\0)", "hadoop fs -text"),
    ("other-format", PARQUET.first_bytes, "it is a Parquet file; convert it with `tfrtool from-parquet`"),
    ("other-format", rb"\x93NUMPY", "it is a NumPy file; convert it with numpy.load and tfrtool.from_arrays"),
    (
        "other-format",
        rb"(?!%s).{8}\0{8}@\0{7}" % ARRAY_RECORD.first_bytes,
        "it is an ArrayRecord file whose first bytes are damaged; copy it again",
    ),
    (
        "other-format",
        ARRAY_RECORD.first_bytes,
        "it is an ArrayRecord file inside a compressed one; decompress it first",
    ),
    (
        "other-format",
        rb"\x89HDF\r\n|\x80[\x02-\x05].{0,12}(\x8a|torch)",
        "it is an HDF5 file or a checkpoint; check the path",
    ),
    (
        "other-format",
        rb"\0\0.\x08.\x1a\x02\x08\x01|model_checkpoint_path:",
        "it is part of a TensorFlow checkpoint; check the path",
    ),
    *(
        ("other-format", other.first_bytes, f"it is a {other.name} file; to read it, name it *{other.suffixes[0]}")
        for other in FORMATS
        if other.module and other.first_bytes and not (other.is_text or other.is_container)
    ),
    *(("other-format", magic, f"it is a {name} image; see `tfrtool from-images`") for name, magic in IMAGES.items()),
    (
        "other-format",
        rb"RIFF....WAVE|fLaC[\x00\x80]|OggS\x00|ID3[\x02-\x04]\x00",
        "it is an audio file; see `tfrtool from-audio`",
    ),
    (
        "other-format",
        rb"[\n\x12]%s\n%s\n.{1,200}?\x12%s[\n\x12\x1a]" % (_VARINT, _VARINT, _VARINT),
        "it is a bare Example with no framing; write it with a TFRecord writer, not file.write",
    ),
    ("text", _BOM_AND_SPACE + rb"(?i:<!doctype html|<html|<head|<body)", f"it is an HTML page; {_DOWNLOAD}"),
    ("text", _BOM_AND_SPACE + rb"<(\?xml|Error>)", f"it is an XML page; {_DOWNLOAD}"),
    ("text", _BOM_AND_SPACE + rb'(\[\s*)?\{\s*"', "it is JSON text; convert it with `tfrtool from-json`"),
    ("text", rb"(?=[^\n]*[,;\t])(?:%s)" % _TEXT, "it is text, perhaps CSV; convert it with `tfrtool from-csv`"),
    ("text", _LEGACY_TEXT, "it is text in a legacy encoding; `tfrtool from-csv` and `from-lines` take --encoding"),
    ("text", _TEXT, "it is text; `tfrtool from-lines` makes a record of each line"),
]


def image_format(data: bytes) -> str | None:
    return next((name for name, magic in IMAGES.items() if re.match(magic, data, re.DOTALL)), None)


def recognise(head: bytes, path: str) -> Diagnosis | None:
    """Say what type of file this is and what to do with it, or return None if the type is not recognised.

    `head` is the file's first few hundred bytes, after any decompression.
    """
    if path == "-" and head.startswith(b'{"'):
        return Diagnosis(
            "text", "it is JSON text; give `-o -` to a tfrtool command before this one, or use `from-json`"
        )
    for cause, signature, message in _SIGNATURES:
        if re.match(signature, head, re.DOTALL):
            return Diagnosis(cause, message)
    if re.search(r"\.data-\d{5}-of-\d{5}$", path):  # A checkpoint's data file is raw tensors, with no signature.
        return Diagnosis("other-format", "by its name, it is part of a TensorFlow checkpoint; check the path")
    return None
