"""Writes an index beside each input."""

from contextlib import closing

from tfrtool.catalog.wholeness import require_whole_files
from tfrtool.containers import TFRECORD
from tfrtool.containers.tfrecord.index import SUFFIXES, lines_of
from tfrtool.engine.sources.files import FileReader, Files
from tfrtool.errors import Error, UsageError
from tfrtool.job import InputRule, Job, Options
from tfrtool.run.output.format import check_name
from tfrtool.run.output.neighbours import Indexes
from tfrtool.run.output.own_output import earlier_indexes
from tfrtool.run.output.recognising import INDEX
from tfrtool.run.output.replacing import Claim
from tfrtool.storage.staging import Staging


def write_indexes(source: Files, path: str | None, force: bool, sync: bool, options: Options) -> None:
    check_name(path, "an index", can_compress=False)
    with Job(options._replace(input_rule=InputRule.WHOLE)) as job, Staging(sync) as staging:
        reader = FileReader(source.replace(own_output=earlier_indexes), job, repeated=False)
        require_whole_files(reader.inputs, "index")
        staging.protect([item.identity for item in reader.inputs], "an index")
        if path is not None and len(reader.inputs) > 1:
            raise UsageError("-o names one index; without it, each input gets its own")
        paths = [item.name + SUFFIXES[0] if path is None else path for item in reader.inputs]
        for item, name in zip(reader.inputs, paths, strict=True):
            if path is None and item.size is None:
                raise UsageError(f"{item.path} is a pipe, and has no name to give an index; use -o FILE")
            staging.check(name)
        claim = Claim(staging, INDEX, force, reader.inputs, Indexes())
        claim.copies({name: item.name for item, name in zip(reader.inputs, paths, strict=True)})
        claim.check(paths)
        for index, (item, name) in enumerate(zip(reader.inputs, paths, strict=True)):
            target = staging.create(name)
            with closing(reader.one(index)) as chunks:
                for chunk in chunks:
                    if item.compression != "none" or item.container != TFRECORD.name:
                        break
                    target.write(lines_of(chunk))
            if item.container != TFRECORD.name:
                raise Error(f"{item.path} is an ArrayRecord file, which holds its own index")
            if item.compression != "none":
                raise Error(f"{item.path} is compressed, so nothing can seek in it; `tfrtool compress -d` it first")
            target.close()
        claim.stake(paths)
        staging.commit()
