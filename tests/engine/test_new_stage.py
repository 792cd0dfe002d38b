"""A stage that the package doesn't know is treated by its declared mode alone."""

import numpy as np
import pytest

import tfrtool
from tfrtool.engine.stage import Mode, Stage


class Unchanged(Stage):
    label = "unchanged"

    def __init__(self, mode, looks_ahead=False):
        self.mode, self.looks_ahead = mode, looks_ahead

    def apply(self, chunk, stats):
        return chunk

    def stream(self, context):
        return context.upstream


@pytest.fixture
def data(work):
    return tfrtool.read([work.write(f"in{n}", [{"id": 6 * n + at} for at in range(6)]) for n in range(2)])


def test_the_loader_counts_through_a_stage_that_gives_one_for_one(data):
    spec = {"id": tfrtool.Feature("int64")}
    stepped = data.then(Unchanged(Mode.ONE_FOR_ONE, looks_ahead=True))
    ranks = [tfrtool.Loader(stepped, spec=spec, batch_size=3, rank=rank, world_size=2) for rank in (0, 1)]
    assert [len(loader) for loader in ranks] == [2, 2]
    assert sorted(np.concatenate([batch["id"] for loader in ranks for batch in loader])) == list(range(12))
    assert len(tfrtool.Loader(data.then(Unchanged(Mode.ITEMS)), spec=spec, batch_size=3, rank=0, world_size=2)) == 2


@pytest.mark.parametrize("mode", [Mode.FILTER, Mode.ITEMS, Mode.PER_FILE])
def test_files_go_one_by_one_through_a_stage_that_allows_it(work, data, mode):
    data.then(Unchanged(mode)).write(f"{work.path}/out/", skip_existing=True)
    assert tfrtool.read(f"{work.path}/out/in1").count() == 6


@pytest.mark.parametrize("stage", [Unchanged(Mode.SEQUENTIAL), Unchanged(Mode.ONE_FOR_ONE, looks_ahead=True)])
def test_a_stage_that_needs_earlier_files_is_not_run_file_by_file(work, data, stage):
    with pytest.raises(tfrtool.UsageError, match="can't run `unchanged`"):
        data.then(stage).write(f"{work.path}/out/", skip_existing=True)
