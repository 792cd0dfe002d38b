from tfrtool.cli.command import Request, Takes, command


@command(Takes.PRINTING)
def cat(request: Request) -> None:
    """Print records, or with -o write them to one file.

    A pipe gets JSON Lines, and a terminal a view for reading. With -o, records are copied as they are, or
    written as JSON Lines where the name ends in .jsonl or .json. It streams.

    \b
    Examples:
      tfrtool cat train.tfrecord --select 'label,image/*' -n 3
      tfrtool cat 'train-*' --where 'label == 1' -o positive.tfrecord.gz
    """
    request.show(request.data())
