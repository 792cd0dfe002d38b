"""`Loader`, which streams batches to a training loop, divides them among ranks, and resumes where it stopped.

An epoch is one sequence of examples, whatever the number of ranks. `selection` says which examples there are, and
`order` in what order. `counted` fetches a rank's batches by position, `streams` makes them after a map or pack, and
`arrays` decodes them, unless `array_cache` has them decoded. `epochs` puts those together. `progress` follows the
position, `state` saves it, and `ranks` finds the process's rank. `pytorch` and `jax_arrays` adapt to the frameworks.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tfrtool.api.dataset import Dataset
from tfrtool.arguments import integer, is_number, wrong_type
from tfrtool.engine.stage import at_least
from tfrtool.errors import UsageError
from tfrtool.loader import ranks
from tfrtool.loader.epochs import Epochs
from tfrtool.loader.progress import Progress
from tfrtool.loader.settings import Settings
from tfrtool.storage.cache import Cache
from tfrtool.wording import parse_size

if TYPE_CHECKING:
    from tfrtool.types.spec import Spec

MAX_STREAMS = 1 << 16


class Loader:
    """Streams batches of a dataset to a training loop, as dicts of NumPy arrays. Each iteration gives one epoch.

    `spec` is as in `Dataset.numpy`. Without one, the first 1,000 records of each input, or its first 16 MB, decide how
    an untyped feature is batched. It is a plain array if it has one value each, or lists of one length after `pack` or
    in at least 100 records. Otherwise it is a `Ragged`, as it is for a pipe, and with a warning in a later batch that
    doesn't fit.

    `shuffle=True` gives each epoch a random order of its own. A number does the same, and says how many examples may
    be held in memory where they can't be read one by one, as after `explode`. Give every rank the same `seed`.

    `rank` and `world_size` default to those of PyTorch's or JAX's process group, or else to torchrun's `RANK` and
    `WORLD_SIZE`, at the time when the loader is used. The ranks get different examples, and each gets `len(loader)`
    batches. Their batches of one step hold the same examples together for any `world_size`, as long as
    `batch_size * world_size` is the same.

    `drop_remainder` says whether to leave out the examples that don't fill such a step. By default they are left out
    when shuffling. Otherwise one rank gets them as a short batch, and several ranks must be told.

    `batches` fixes the number of batches in an epoch, for which the data is read again if need be. Several ranks need
    it after `map` or `pack`. Those steps run in `streams` independent streams, and `world_size` must divide that
    number. The default is the least multiple of 8 that it divides, and a loaded state keeps its own number. Each stream
    gives an equal share of the `batches`, and one that runs out starts again.

    `transform(example, rng)` is called on threads with each decoded example and a NumPy generator, and returns a dict
    that has the same keys each time. `rng` depends only on the seed, the epoch and the example, and differs for each
    copy that `repeat` or `explode` makes. Results of one shape are stacked. Others are padded where the spec pads that
    name, or else kept in an array of objects. A `Ragged` feature that is passed on stays one.

    Remote and compressed files are read through a temporary folder, or through the folder `cache`, which is kept. If
    the spec has fixed shapes, `cache` also gets the decoded arrays, which makes later epochs faster. Arrays that are
    damaged, or whose file has changed, are made again. `cache_size` limits its size, in bytes or as in "20GB".
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int,
        spec: Spec | None = None,
        shuffle: bool | int = False,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        drop_remainder: bool | None = None,
        batches: int | None = None,
        *,
        streams: int | None = None,
        transform: Callable[[dict[str, Any], Any], Mapping[str, Any]] | None = None,
        cache: str | os.PathLike[str] | None = None,
        cache_size: int | str | None = None,
    ) -> None:
        if not isinstance(dataset, Dataset):
            raise wrong_type("a loader's first argument", "a Dataset, such as tfrtool.read(path)", dataset)
        if drop_remainder is not None and not is_number(drop_remainder):
            raise wrong_type("drop_remainder", "True or False", drop_remainder)
        if cache is not None and not isinstance(cache, str | os.PathLike):
            raise wrong_type("cache", "the path of a folder", cache)
        if streams is not None and at_least(1, "the number of streams", streams) > MAX_STREAMS:
            raise UsageError(f"the number of streams must be at most {MAX_STREAMS:,}, not {streams:,}")
        ranks.check(rank, world_size)
        settings = Settings(
            at_least(1, "the batch size", batch_size),
            shuffle if isinstance(shuffle, bool) else at_least(0, "the number of records to shuffle", shuffle),
            integer("the seed", seed),
            rank,
            world_size,
            None if drop_remainder is None else bool(drop_remainder),
            None if batches is None else at_least(0, "the number of batches", batches),
            None if streams is None else int(streams),
        )
        files = Cache(
            None if cache is None else os.fspath(cache), None if cache_size is None else parse_size(cache_size)
        )
        self._progress = Progress(Epochs(dataset.plan, spec, settings, transform, files))

    def __repr__(self) -> str:
        epochs = self._progress.epochs
        given = (f"{name}={value}" for name, value in epochs.settings._asdict().items() if value is not None)
        return f"<Loader: {epochs.plan.label}; {', '.join(given)}>"

    def __len__(self) -> int:
        """The number of batches that each rank gets in the whole of this epoch. It is an error if that is unknown."""
        epochs = self._progress.epochs
        return epochs.length(self.epoch, epochs.ranks())

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Give the epoch's batches from its start or, the first time after `load_state_dict`, from that state."""
        return self._progress.start()

    @property
    def epoch(self) -> int:
        """The current epoch, from 0. When shuffling, it goes up by one as the last batch of a pass is given."""
        return self._progress.epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch, which decides the order and varies the dataset's random steps. Call it on every rank.

        Setting the epoch of a state that was just loaded keeps that state's position.
        """
        self._progress.set_epoch(at_least(0, "the epoch", epoch))

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was given, as a small dict that can be stored as JSON."""
        return self._progress.state()

    def load_state_dict(self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        """Make the next iteration give exactly the batches that remained.

        Any rank's state will do, on any number of ranks with the same `batch_size * world_size`. After `map` or `pack`,
        give a list of all ranks' states, or the epoch so far is run again. A state from other files, steps or settings
        is refused.
        """
        self._progress.load(state)

    def torch(self) -> Any:
        """The loader as a PyTorch `IterableDataset` of tensors, for a `DataLoader` with `batch_size=None`.

        Bytes, and arrays whose shapes differ, become lists. Strings such as "S8" stay NumPy arrays.

        Workers divide the rank's batches, and follow the epoch. After `map` or `pack`, one worker does all the work.
        `StatefulDataLoader` can save and resume them. If you leave a pass in its last few batches, the workers may have
        finished it or not, so call `set_epoch` before the next.
        """
        try:
            from tfrtool.loader.pytorch import TorchBatches
        except ModuleNotFoundError as error:
            raise UsageError(f"loader.torch() needs PyTorch, which can't be imported: {error}") from None
        return TorchBatches(self._progress)

    def jax(self, sharding: Any) -> Any:
        """The loader's batches as dicts of global JAX arrays, whose rows are divided among devices by `sharding`.

        If the sharding can't divide a short last batch, every device gets all of it. Integers too large for 32 bits are
        an error unless `jax_enable_x64` is on. Bytes are an error, and with several processes so are lists that have no
        `max_length`.
        """
        try:
            from tfrtool.loader.jax_arrays import GlobalBatches
        except ModuleNotFoundError as error:
            raise UsageError(f"loader.jax() needs JAX, which can't be imported: {error}") from None
        return GlobalBatches(self._progress, sharding)
