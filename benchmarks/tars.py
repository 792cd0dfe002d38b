"""Makes and reads the WebDataset workloads, as `python scripts.py tars FUNCTION ARGUMENTS`.

A function that reads prints its number of records, and then the seconds that its work took, not counting imports.
"""

import io
import json
import os
import random
import tarfile
import time


def make(path: str, records: str, image_bytes: str) -> None:
    """Write records that each have a class, a caption, a JSON object, and random bytes in place of a JPEG file."""
    rng = random.Random(0)
    with tarfile.open(f"{path}.partial", "w|", format=tarfile.USTAR_FORMAT) as archive:
        for number in range(int(records)):
            details = {"url": f"images/{number}.jpg", "width": rng.randrange(2000), "similarity": rng.random()}
            members = {
                "cls": b"%d" % rng.randrange(1000),
                "jpg": rng.randbytes(rng.randrange(int(image_bytes) // 2, int(image_bytes) * 3 // 2)),
                "json": json.dumps(details).encode(),
                "txt": b"a photo of the number %d" % number,
            }
            for suffix, data in members.items():
                member = tarfile.TarInfo(f"{number:09}.{suffix}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
            archive.members.clear()
    os.rename(f"{path}.partial", path)


def ours(path: str) -> None:
    """Read every record into a Python dict, with the classes and the JSON decoded."""
    import pyarrow

    import tfrtool
    import tfrtool.formats.webdataset.read

    pyarrow.array([])  # Arrow imports pandas on its first use, if that is installed.
    started = time.perf_counter()
    print(sum(1 for _ in tfrtool.read(path)), time.perf_counter() - started)


def package(path: str) -> None:
    import webdataset

    started = time.perf_counter()
    print(sum(1 for _ in webdataset.WebDataset(path, shardshuffle=False).decode()), time.perf_counter() - started)
