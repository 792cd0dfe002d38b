"""The source that `tfrtool.open` gives goes straight into PyTorch's DataLoader and into Grain."""

import pytest
from support import needs_module

import tfrtool

pytestmark = pytest.mark.xdist_group("torch")
SPEC = {"id": "int64", "pair": tfrtool.Feature("float", [2]), "name": "bytes"}


@pytest.fixture
def paths(work):
    records = [{"id": number, "pair": [0.5, float(number)], "name": f"n{number}"} for number in range(20)]
    return [work.write("a", records[:7]), work.write("b", records[7:])]


@needs_module("torch")
@pytest.mark.parametrize(("start", "workers"), [("fork", 2), ("spawn", 1)])
def test_dataloader_workers_give_every_record_once(paths, start, workers):
    from torch.utils.data import DataLoader

    source = tfrtool.open(paths, spec=SPEC)
    batches = list(DataLoader(source, 8, shuffle=True, num_workers=workers, multiprocessing_context=start))
    assert sorted(number for batch in batches for number in batch["id"].tolist()) == list(range(20))
    for batch in batches:
        assert batch["pair"][:, 1].tolist() == batch["id"].tolist()
        assert list(batch["name"]) == [b"n%d" % number for number in batch["id"].tolist()]


@needs_module("grain")
def test_grain_restores_a_checkpoint_on_a_source_that_was_opened_anew(paths):
    import grain

    def records():
        sampler = grain.samplers.IndexSampler(20, shuffle=True, num_epochs=1, seed=1)
        return iter(grain.DataLoader(data_source=tfrtool.open(paths, spec=SPEC), sampler=sampler))

    first, second = records(), records()
    seen = [next(first)["id"] for _ in range(6)]
    second.set_state(first.get_state())
    assert sorted(seen + [record["id"] for record in second]) == list(range(20))
