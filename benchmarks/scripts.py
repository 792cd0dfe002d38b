"""The Python that some jobs run."""

import sys
import time


def spin(record: dict) -> dict:
    """About 0.2 ms of pure Python."""
    return record | {"sum": sum(number * number for number in range(5000))}


def numpy_batches(path: str) -> None:
    """As the peer does, it prints its seconds with the imports left out."""
    import tfrtool
    import tfrtool.features.dense

    started = time.perf_counter()
    spec = {f"num_{c}": tfrtool.Feature("float", default=float("nan")) for c in range(13)}
    spec |= {f"cat_{c}": tfrtool.Feature("bytes", default="") for c in range(26)}
    spec |= {name: tfrtool.Feature("int64") for name in ("id", "label")}
    count = sum(len(batch["id"]) for batch in tfrtool.read(path).batch(1024).numpy(spec))
    print(count, time.perf_counter() - started)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
