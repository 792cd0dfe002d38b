"""Times reading from an S3 server on this machine, SeaweedFS's `weed`. For Ray, see cluster.py."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from measure import TFRTOOL, once
from workloads import argument_parser, workload

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from servers import s3_server


def main(data: Path) -> None:
    if not shutil.which("weed"):
        print("Left out: it needs SeaweedFS's `weed` on the PATH")
        return
    tabular = workload(data, "tabular.tfrecord")
    os.environ |= {"AWS_EC2_METADATA_DISABLED": "true"}
    with tempfile.TemporaryDirectory(dir=data) as folder:
        scratch = Path(folder)

        def seconds(arguments: str) -> float:
            return once(f"{TFRTOOL} {arguments}", scratch / "run").seconds

        with s3_server(scratch) as store:
            os.environ |= store.environment
            seconds(f"cat {tabular} -n 225000 --shards 200 -o {store.url}/part")
            undelayed = seconds(f"verify {store.url} -j 2")
            store.delay = 0.03
            start = seconds(f"verify {store.url}/part-00000-of-00200")
            many, one = (seconds(f"verify {store.url} -j {jobs}") for jobs in (2, 1))
        print(f"verify of 200 shards of 1 MB: {many:.1f} s; one at a time {one:.1f} s; start-up {start:.1f} s")
        print(f"  {one / many:.1f}x faster, or {(one - start) / (many - start):.1f}x without start-up (target 8x)")
        print(f"  with no delay at all, which shows what the processors allow: {undelayed:.1f} s")


if __name__ == "__main__":
    main(argument_parser(__doc__).parse_args().data)
