import os

from tfrtool.cli.command import Takes, command
from tfrtool.cli.request import Request
from tfrtool.cli.terminal import say


@command(Takes.WRITING | Takes.CLUSTER)
def shuffle(request: Request) -> None:
    """Put all records in a uniformly random order.

    The order depends on --seed and the inputs alone. With no seed, it picks one and prints it. With --shards,
    each shard is a run of that order. It holds up to --memory, and spills the rest to --tmp-dir.

    \b
    Example:
      tfrtool shuffle 'train-*' --seed 1 --shards 4 -o out/mixed.tfrecord
    """
    if request.values["seed"] is None and not request.values["explain"]:
        request.values["seed"] = int.from_bytes(os.urandom(4))
        say("note", f"shuffling with --seed {request.values['seed']}")
    request.write(request.data().shuffle(), "-" if request.output is None else request.output)
