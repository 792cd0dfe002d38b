import click

from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import FEATURE, FIRST, NAMES, N, Parsed, whole
from tfrtool.cli.request import Request
from tfrtool.cli.stacking import Stacking, stacking_options
from tfrtool.errors import UsageError

_NUMBERS = Parsed("N,N,...", lambda text: [whole(number) for number in text.split(",") if number.strip()])
_LENGTH = Parsed("longest|LENGTH", lambda text: "longest" if text.lower() == "longest" else whole(text))


@command(Takes.PRINTING | Takes.REMAINDER)
@click.option("--size", type=N, help="Records in a batch.")
@click.option("--pad-to", type=_LENGTH, help="Pad lists to the batch's longest, or to a length that none may pass.")
@click.option("--pad-value", metavar="VALUE", help="What to pad with. The default is 0, or no bytes.")
@click.option("--pad-features", type=NAMES, help="Which to pad. By default, all that are not always one value.")
@click.option("--bucket-by", type=FEATURE, help="Batch records of like length in this feature, padded.")
@click.option("--boundaries", type=_NUMBERS, help="The lengths at which a new bucket starts.")
@click.option("--sizes", type=_NUMBERS, help="Records in a batch, for each bucket: one more than the boundaries.")
@click.option("--pad-to-boundary", is_flag=True, help="Pad to the bucket's boundary minus 1.")
@FIRST
@stacking_options
def batch(
    request: Request,
    size: int | None,
    pad_to: int | str | None,
    pad_value: str | None,
    pad_features: list[str] | None,
    bucket_by: str | None,
    boundaries: list[int] | None,
    sizes: list[int] | None,
    pad_to_boundary: bool,
    first: int | None,
    stacking: Stacking,
) -> None:
    """Make a record of each batch of records, padded or bucketed.

    A batch is written as a window is. --drop-remainder leaves out short ones. It holds a batch for each bucket.

    \b
    Examples:
      tfrtool batch train.tfrecord --size 32 --pad-to longest
      tfrtool batch train.tfrecord --bucket-by tokens --boundaries 4,8 \\
          --sizes 32,16,8 -o batches.tfrecord
    """
    data, features, drop = request.data(), pad_features or (), request.drop_remainder
    if bucket_by is not None:
        if sizes is None or size is not None or pad_to not in (None, "longest"):
            raise UsageError("--bucket-by takes --boundaries, --sizes and --pad-to-boundary, not --size and --pad-to")
        data = data.bucket_by_length(
            bucket_by,
            boundaries or [],
            sizes,
            pad_to_boundary=pad_to_boundary,
            value=pad_value,
            features=features,
            drop_remainder=drop,
        )
    elif size is None or boundaries or sizes or pad_to_boundary:
        raise UsageError("give either --size, or --bucket-by with --boundaries and --sizes")
    elif pad_to is not None or pad_value is not None or features:
        length = pad_to if isinstance(pad_to, int) else None
        data = data.padded_batch(size, length, value=pad_value, features=features, drop_remainder=drop)
    else:
        data = data.batch(size, drop_remainder=drop)
    request.show(stacking.of(data), first=first)
