"""Times common commands on real TFRecord files, each repeated to the size of the synthetic tabular workload."""

import gzip
import re
import tempfile
from pathlib import Path

from measure import TFRTOOL, Series, in_turn
from workloads import CORPUS, NEEDS_CORPUS, argument_parser, workload

FILES = {
    "taxi": "tfx/taxi/data_tfrecord-00000-of-00012.gz",
    "adult": "ydf/adult_test.recordio.gz",
    "lingvo": "lingvo/wmt14_ende_wpm_32k_test.tfrecord",
}
COMMANDS = ["verify", "cat", "to-csv", "to-parquet -o out", "stats", "split --shards 8 -o out", "shuffle -o out"]
COMMANDS += ["compress --level 1 -o out"]


def repeated(source: Path, target: Path, size: int) -> Path:
    """Write the source file to `target`, uncompressed, as many times as makes about `size` bytes."""
    data = gzip.decompress(source.read_bytes()) if source.suffix == ".gz" else source.read_bytes()
    with target.open("wb") as file:
        file.writelines([data] * round(size / len(data)))
    return target


def main(data: Path, pattern: str) -> None:
    if not CORPUS:
        print(f"Left out: {NEEDS_CORPUS}")
        return
    print(f"| Command | tabular | {' | '.join(FILES)} |\n|---|{'--:|' * (len(FILES) + 1)}")
    with tempfile.TemporaryDirectory(dir=data) as folder:
        scratch, tabular = Path(folder), workload(data, "tabular.tfrecord")
        paths = [repeated(CORPUS / path, scratch / name, tabular.stat().st_size) for name, path in FILES.items()]
        for command in filter(re.compile(pattern).search, COMMANDS):
            series = [Series(f"{TFRTOOL} {command} {path}", scratch / "run") for path in (tabular, *paths)]
            in_turn(series, 3)
            times = " | ".join(f"{one.seconds:.2f} s" for one in series)
            print(f"| `{command.removesuffix(' -o out')}` | {times} |", flush=True)


if __name__ == "__main__":
    main(**vars(argument_parser(__doc__).parse_args()))
