"""The loaders that are compared, each with the format that it reads best.

Making a loader does its imports, which are not timed. `store` writes its copy of a workload, and `batches` is timed.
"""

import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import Mock

import numpy as np
from loader_tasks import CORES, SIDE, TOKEN_LISTS, Task

Batches = Iterable[dict[str, Any]]
SHARDS = 8


class Rival:
    """A loader, set up for one task. `records` is the TFRecord file, and `path` is where its own copy goes."""

    name = ""
    tasks = ("tokens", "random", "tabular", "photos")
    modules: tuple[str, ...] = ()

    def __init__(self, task: Task, records: Path, path: Path) -> None:
        self.task, self.records, self.path = task, str(records), str(path)
        self.module, *_ = [import_module(name) for name in self.modules]

    def store(self, rows: list[bytes]) -> None:
        """Write the rows to `path`. A loader that reads the TFRecord file has nothing to write."""

    def warm_up(self) -> None:
        """Do the work that a long training run would do only once."""

    def batches(self) -> Batches:
        raise NotImplementedError


def _on_threads(work: Callable[[Any], Any], requests: Iterable[Any]) -> Iterator[Any]:
    with ThreadPoolExecutor(CORES) as pool:
        started: deque[Any] = deque()
        for request in requests:
            started.append(pool.submit(work, request))
            if len(started) > 4 * CORES:
                yield started.popleft().result()
        yield from (future.result() for future in started)


def _in_workers(task: Task, samples: Any, field: str, **options: Any) -> Batches:
    """Batches from PyTorch's DataLoader, with a worker process for each core."""
    import torch

    def collate(batch: list[dict[str, bytes]]) -> Any:
        return torch.from_numpy(task.stacked(sample[field] for sample in batch))

    loader = torch.utils.data.DataLoader(samples, task.batch_size, num_workers=CORES, collate_fn=collate, **options)
    return map(task.for_model, loader)


def _as_table(task: Task, rows: list[bytes]) -> Any:
    import pyarrow as pa

    return pa.table({"row": pa.array(rows, pa.binary(task.row.itemsize if task.row else -1))})


def _from_table(task: Task, table: Any) -> dict[str, Any]:
    if task.row is None:
        return task.batch(table["row"].to_pylist())
    column, width = table["row"].combine_chunks(), task.row.itemsize
    return task.for_model(np.frombuffer(column.buffers()[1], np.uint8, width * len(column), width * column.offset))


def _shard_bytes(rows: list[bytes]) -> int:
    return sum(map(len, rows)) // SHARDS + 1


class Tfrtool(Rival):
    name, modules = "tfrtool", ("tfrtool", "tfrtool.loader", "tfrtool.api.sources", "tfrtool.api.record_source")
    is_cached = False

    def warm_up(self) -> None:
        """Load the modules that are imported on first use, by reading a small file that has the first record."""
        small = f"{self.path}.first"
        self.module.read(self.records).take(1).write(small, force=True)
        list(self.module.Loader(self.module.read(small), 1, self.task.spec(), shuffle=True))

    def batches(self) -> Batches:
        task, tfrtool = self.task, self.module
        if task.picks:
            return map(tfrtool.open(self.records, spec=task.spec()).batch, task.requests())
        data, cache = tfrtool.read(self.records), self.path if self.is_cached else None
        return tfrtool.Loader(data, task.batch_size, task.spec(), shuffle=True, drop_remainder=False, cache=cache)


class TfrtoolCached(Tfrtool):
    """A later epoch with `cache=`. It is timed with a new loader, as after a restart."""

    name, tasks, is_cached = "tfrtool, cached", ("tokens", "tabular"), True

    def warm_up(self) -> None:
        deque(self.batches(), maxlen=0)


class MemoryMap(Rival):
    name, tasks, modules = "NumPy memory map", ("tokens", "random", "tabular"), ("numpy",)

    def store(self, rows: list[bytes]) -> None:
        Path(self.path).write_bytes(b"".join(rows))

    def batches(self) -> Batches:
        rows = np.memmap(self.path, np.uint8, "r").reshape(self.task.records, -1)
        return (self.task.for_model(rows.take(numbers, axis=0)) for numbers in self.task.requests())


class Ffcv(Rival):
    name, modules = "FFCV", ("ffcv", "ffcv.fields.decoders", "ffcv.writer", "cv2", "simplejpeg")

    def store(self, rows: list[bytes]) -> None:
        import simplejpeg

        fields = self.module.fields
        if self.task.row is None:  # FFCV takes pixels, and makes its own JPEGs of them.
            distinct = {row[:-8]: row for row in rows}
            pixels = {key: simplejpeg.decode_jpeg(row) for key, row in distinct.items()}
            field, samples = fields.RGBImageField("jpg"), [(pixels[row[:-8]],) for row in rows]
        else:
            field = fields.NDArrayField(np.dtype(np.uint8), (self.task.row.itemsize,))
            samples = [(np.frombuffer(row, np.uint8),) for row in rows]
        self.module.writer.DatasetWriter(self.path, {"row": field}, num_workers=CORES).from_indexed_dataset(samples)

    def warm_up(self) -> None:
        """FFCV compiles its pipeline during the first epoch, which takes seconds."""
        task, decoders, orders = self.task, self.module.fields.decoders, self.module.loader.OrderOption
        decoder = decoders.NDArrayDecoder() if task.row else decoders.RandomResizedCropRGBImageDecoder((SIDE, SIDE))
        order = {"indices": task.order()} if task.picks else {"order": orders.RANDOM}
        pipelines = {"row": [decoder]}
        self.loader = self.module.Loader(
            self.path, task.batch_size, CORES, pipelines=pipelines, drop_last=False, **order
        )
        deque(self.loader, maxlen=0)

    def batches(self) -> Batches:
        import cv2

        for (stacked,) in self.loader:
            if self.task.row is None:
                for image in stacked[::2]:
                    cv2.flip(image, 1, image)
            yield self.task.for_model(stacked)


class Lance(Rival):
    name, modules = "Lance", ("lance", "pandas", "simplejpeg")

    def store(self, rows: list[bytes]) -> None:
        self.module.write_dataset(_as_table(self.task, rows), self.path)

    def batches(self) -> Batches:
        task, data = self.task, self.module.dataset(self.path)

        def fetch(numbers: list[int]) -> list[dict[str, Any]]:
            table, size = data.take(numbers), task.batch_size
            return [_from_table(task, table.slice(start, size)) for start in range(0, len(table), size)]

        at_once = 64 if task.row and not task.picks else 1  # It merges the neighbouring reads of a large request.
        return (batch for fetched in _on_threads(fetch, task.requests(at_once)) for batch in fetched)


class HuggingFace(Rival):
    name, modules = "Hugging Face datasets", ("datasets", "simplejpeg")

    def store(self, rows: list[bytes]) -> None:
        self.module.Dataset(_as_table(self.task, rows)).save_to_disk(self.path)

    def batches(self) -> Batches:
        task, data = self.task, self.module.load_from_disk(self.path).with_format("arrow")
        return (map if task.row else _on_threads)(lambda numbers: _from_table(task, data[numbers]), task.requests())


class LitData(Rival):
    name, tasks, modules = "litdata", ("tokens", "tabular", "photos"), ("litdata", "litdata.streaming", "simplejpeg")

    def store(self, rows: list[bytes]) -> None:
        Path(self.path).mkdir()
        writer = self.module.streaming.Cache(self.path, chunk_bytes=_shard_bytes(rows))
        for number, row in enumerate(rows):
            writer[number] = row
        writer.done()
        writer.merge()

    def batches(self) -> Batches:
        # By default it keeps runs of records together, which is not a shuffle.
        options = {"shuffle": True, "drop_last": False, "item_shuffle_window": "full", "batch_decode": 0}
        task, data = self.task, self.module.StreamingDataset(self.path, **options)
        loader = self.module.StreamingDataLoader(
            data, batch_size=task.batch_size, num_workers=CORES, collate_fn=task.stacked
        )
        return map(task.for_model, loader)


class Streaming(Rival):
    name, tasks, modules = "MosaicML Streaming", ("tokens", "photos"), ("streaming", "torch", "simplejpeg")

    def __init__(self, task: Task, records: Path, path: Path) -> None:
        for unused in ("base.dataloader", "multimodal", "text", "vision"):  # They import packages that no job needs.
            sys.modules[f"streaming.{unused}"] = Mock()
        super().__init__(task, records, path)

    def store(self, rows: list[bytes]) -> None:
        with self.module.MDSWriter(out=self.path, columns={"row": "bytes"}, size_limit=_shard_bytes(rows)) as writer:
            for row in rows:
                writer.write({"row": row})

    def batches(self) -> Batches:
        data = self.module.StreamingDataset(local=self.path, shuffle=True, batch_size=self.task.batch_size)
        return _in_workers(self.task, data, "row")


class WebDataset(Rival):
    name, tasks, modules = "WebDataset", ("tokens", "photos"), ("webdataset", "torch", "simplejpeg")

    def store(self, rows: list[bytes]) -> None:
        Path(self.path).mkdir()
        with self.module.ShardWriter(f"{self.path}/%d.tar", maxcount=len(rows) // SHARDS, verbose=0) as writer:
            for number, row in enumerate(rows):
                writer.write({"__key__": f"{number}", "bin": row})

    def batches(self) -> Batches:
        shards = [str(shard) for shard in sorted(Path(self.path).iterdir())]
        data = self.module.WebDataset(shards, shardshuffle=SHARDS).shuffle(10_000, initial=10_000)
        return _in_workers(self.task, data, "bin")


class Grain(Rival):
    name, modules = "Grain", ("grain", "simplejpeg")

    def store(self, rows: list[bytes]) -> None:
        from array_record.python.array_record_module import ArrayRecordWriter

        writer = ArrayRecordWriter(self.path, "group_size:1,uncompressed")
        for row in rows:
            writer.write(row)
        writer.close()

    def batches(self) -> Batches:
        task, grain = self.task, self.module
        source = grain.sources.ArrayRecordDataSource(self.path)
        requests = grain.MapDataset.source(list(task.requests()))
        fetched = requests.map(lambda numbers: task.batch(source.__getitems__(numbers)))
        return fetched.to_iter_dataset(grain.ReadOptions(CORES, 4 * CORES))


class Spdl(Rival):
    name, tasks, modules = "SPDL", ("photos",), ("spdl.pipeline", "simplejpeg")

    def store(self, rows: list[bytes]) -> None:
        Path(self.path).mkdir()
        for number, row in enumerate(rows):
            Path(self.path, f"{number}.jpg").write_bytes(row)

    def batches(self) -> Batches:
        def fetch(numbers: list[int]) -> dict[str, Any]:
            return self.task.batch([Path(self.path, f"{number}.jpg").read_bytes() for number in numbers])

        builder = self.module.PipelineBuilder().add_source(self.task.requests()).pipe(fetch, concurrency=CORES)
        pipeline = builder.add_sink(4).build(num_threads=CORES)
        with pipeline.auto_stop():
            yield from pipeline


class Dali(Rival):
    """It reads the TFRecord file, with an index. It can't read the tabular one, whose records lack some features."""

    name, tasks, modules = "DALI", ("tokens", "photos"), ("nvidia.dali", "nvidia.dali.tfrecord")

    def store(self, rows: list[bytes]) -> None:
        indexer = Path(sys.executable).with_name("tfrecord2idx")
        subprocess.run([sys.executable, indexer, self.records, self.path], check=True)

    def batches(self) -> Batches:
        task, steps, kinds = self.task, self.module.fn, self.module.tfrecord
        if task.row:
            shapes = {"id": []} | {name: [128] for name in TOKEN_LISTS}
            features = {name: kinds.FixedLenFeature(shape, kinds.int64, 0) for name, shape in shapes.items()}
        else:
            features = {"image/encoded": kinds.FixedLenFeature([], kinds.string, "")}
        with self.module.Pipeline(task.batch_size, CORES, device_id=None) as pipeline:
            shuffling = {"random_shuffle": True, "initial_fill": min(task.records, 10_000)}
            read = steps.readers.tfrecord(path=self.records, index_path=self.path, features=features, **shuffling)
            if task.row is None:
                region = steps.decoders.image_random_crop(read["image/encoded"], device="cpu")
                square = steps.resize(region, size=[SIDE, SIDE], antialias=False)
                read = {"image/encoded": steps.flip(square, horizontal=steps.random.coin_flip())}
            pipeline.set_outputs(*(read[name] for name in features))
        for left in range(task.records, 0, -task.batch_size):
            yield {name: output.as_array()[:left] for name, output in zip(features, pipeline.run(), strict=True)}


class RustFrecord(Rival):
    """It reads the TFRecord file in order, so shuffling needs all the records in memory."""

    name, tasks, modules = "rustfrecord", ("tokens",), ("torch", "rustfrecord")

    def batches(self) -> Batches:
        from rustfrecord import Reader

        names = list(self.task.row.names)
        records = list(Reader(self.records, compressed=False, features=names))
        for numbers in self.task.requests():
            yield {name: np.stack([records[number][name] for number in numbers]) for name in names}


RIVALS = {rival.name: rival for rival in [Tfrtool, TfrtoolCached, *Rival.__subclasses__()[1:]]}
