"""The loader under PyTorch's DataLoader, torchdata's StatefulDataLoader, torchrun and mp.spawn."""

import json
import signal
import time
from itertools import islice

import pytest
from launching import finish, global_batches, joined, put_data, reports, start, torchrun
from support import needs_module

import tfrtool
from tfrtool import Feature, Loader

pytestmark = [
    needs_module("torch"),
    pytest.mark.xdist_group("torch"),
    pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:'set_vital' is deprecated"),
]

SPEC = {"id": "int64"}


@pytest.fixture
def data(tmp_path):
    return put_data(tmp_path)


def batches_of(loader):
    return [batch["id"].tolist() for batch in loader]


def test_values_become_tensors():
    import torch

    records = [{"id": 1, "text": b"a", "list": [1.5]}, {"id": 2, "text": b"b", "list": [2.5, 3.5]}]
    spec = {"id": "int64", "text": "bytes", "list": Feature("float", None)}
    (batch,) = Loader(tfrtool.from_iterable(records), 2, spec).torch()
    assert batch["id"].dtype == torch.int64 and batch["id"].add_(1).tolist() == [2, 3]
    assert batch["text"] == [b"a", b"b"]
    assert isinstance(batch["list"].values, torch.Tensor) and batch["list"].tolist() == [[1.5], [2.5, 3.5]]


def test_tensors_that_are_held_keep_their_values():
    from torch.utils.data import DataLoader

    records = [{"tokens": [number] * 600, "text": str(number)} for number in range(40)]
    loader = Loader(tfrtool.from_iterable(records), 2, {"tokens": Feature("int64", [600]), "text": "S2"})
    held = [(batch["tokens"][:, -1], batch["text"]) for batch in DataLoader(loader.torch(), batch_size=None)]
    for batch in loader.torch():
        batch["tokens"].zero_()
    assert [number for tokens, _ in held for number in tokens.tolist()] == list(range(40))
    assert held[5][1].dtype == "S2" and held[5][1].tolist() == [b"10", b"11"]


STEPS = {
    "plain": lambda data: data,
    "filtered": lambda data: data.where("id % 5 > 0"),
    "mapped": lambda data: data.map(lambda record: record),
}


def epoch_of(data, epoch, batch_size=8, **options):
    loader = Loader(data, batch_size, SPEC, True, **options)
    loader.set_epoch(epoch)
    return batches_of(loader)


@pytest.mark.parametrize(
    "context, is_persistent, steps",
    [("fork", False, "plain"), ("fork", True, "filtered"), ("fork", False, "mapped"), ("spawn", True, "plain")],
)
def test_workers_keep_the_order_and_follow_the_epoch(data, context, is_persistent, steps):
    from torch.utils.data import DataLoader

    data = STEPS[steps](data)
    loader = Loader(data, 8, SPEC, True)
    workers = {"num_workers": 2, "multiprocessing_context": context, "persistent_workers": is_persistent}
    torch_loader = DataLoader(loader.torch(), batch_size=None, **workers)
    next(iter(torch_loader))  # A look at the first batch does not use up an epoch.
    assert [batches_of(torch_loader) for _ in range(2)] == [epoch_of(data, 0), epoch_of(data, 1)]
    assert loader.epoch == 2
    for holder in (loader, torch_loader.dataset):
        with pytest.raises(tfrtool.UsageError, match="StatefulDataLoader"):
            holder.state_dict()
    loader.set_epoch(7)
    assert batches_of(torch_loader) == epoch_of(data, 7)
    assert batches_of(islice(loader, 3)) == epoch_of(data, 8)[:3]
    loader.load_state_dict(loader.state_dict())
    assert batches_of(torch_loader) == epoch_of(data, 8)[3:]
    assert batches_of(torch_loader) == epoch_of(data, 9)


def test_more_workers_than_batches_agree_on_the_epoch(data):
    from torch.utils.data import DataLoader

    torch_loader = DataLoader(Loader(data, 100, SPEC, True).torch(), batch_size=None, num_workers=3)
    assert [batches_of(torch_loader) for _ in range(4)] == [epoch_of(data, epoch, 100) for epoch in range(4)]


def test_a_persistent_worker_may_start_after_its_first_pass_was_abandoned(data):
    from torch.utils.data import DataLoader

    dataset = Loader(data, 8, SPEC, True).torch()
    slow = {"worker_init_fn": time.sleep, "multiprocessing_context": "fork"}  # Worker 1 waits for a second.
    torch_loader = DataLoader(dataset, batch_size=None, num_workers=2, persistent_workers=True, **slow)
    next(iter(torch_loader))
    assert [batches_of(torch_loader) for _ in range(2)] == [epoch_of(data, 0), epoch_of(data, 1)]


def stateful(data, workers, state=None, epoch=None, batch_size=8, **options):
    from torchdata.stateful_dataloader import StatefulDataLoader

    loader = Loader(data, batch_size, SPEC, True, **options)
    made = StatefulDataLoader(loader.torch(), batch_size=None, num_workers=workers)
    if state:
        made.load_state_dict(state)
    if epoch is not None:
        loader.set_epoch(epoch)
    return made


@needs_module("torchdata")
@pytest.mark.parametrize("workers, steps", [(0, "plain"), (2, "filtered"), (2, "mapped")])
def test_a_stateful_dataloader_resumes(data, workers, steps):
    data = STEPS[steps](data)
    first = stateful(data, workers, epoch=3)
    states = [first.state_dict() for _ in first]
    whole = epoch_of(data, 3)
    for done, epoch in [(1, 3), (11, None), (len(whole), 3)]:
        resumed = stateful(data, workers, states[done - 1], epoch)
        assert [batches_of(resumed), batches_of(resumed)] == [whole[done:], epoch_of(data, 4)]
    assert batches_of(stateful(data, workers, first.state_dict())) == epoch_of(data, 4)
    assert batches_of(stateful(data, workers, first.state_dict(), 9)) == epoch_of(data, 9)


@needs_module("torchdata")
@pytest.mark.parametrize("steps", ["filtered", "mapped"])
def test_a_stateful_dataloader_resumes_on_another_number_of_ranks(data, steps):
    data = STEPS[steps](data)
    first = stateful(data, 2, batch_size=8, rank=1, world_size=2, batches=9)
    state = [first.state_dict() for _ in first][4]
    ranks = [stateful(data, 2, state, batch_size=4, rank=rank, world_size=4, batches=9) for rank in range(4)]
    found = joined([{"rest": batches_of(rank)} for rank in ranks], "rest")
    assert found == [sorted(batch) for batch in epoch_of(data, 0, 16, batches=9)[5:]]


TRAINING = """
import json, os, signal
import torch, torch.distributed as dist
import tfrtool

ranks = int(os.environ["WORLD_SIZE"])
loader = tfrtool.Loader(tfrtool.read("part*"), 24 // ranks, {"id": "int64"}, shuffle=True)
dist.init_process_group("gloo")
is_resumed = os.path.exists("state.json")
if is_resumed:
    loader.load_state_dict(json.load(open("state.json")))
for epoch in range(loader.epoch, 2):
    for number, batch in enumerate(torch.utils.data.DataLoader(loader.torch(), batch_size=None)):
        parts = [torch.empty_like(batch["id"]) for _ in range(ranks)]
        dist.all_gather(parts, batch["id"])  # This would stall if the ranks had different numbers of batches.
        if dist.get_rank() == 1:
            with open("steps.jsonl", "a") as steps, open("state.json", "w") as state:
                print(json.dumps(sorted(torch.cat(parts).tolist())), file=steps)
                json.dump(loader.state_dict(), state)
            if not is_resumed and number == 4:
                os.kill(os.getpid(), signal.SIGKILL)
dist.destroy_process_group()
"""


def test_torchrun_is_killed_and_resumed_on_another_number_of_ranks(data, tmp_path):
    (tmp_path / "train.py").write_text(TRAINING)

    def steps():
        return [json.loads(line) for line in (tmp_path / "steps.jsonl").read_text().splitlines()]

    output = finish(torchrun(tmp_path, 2, "train.py"), succeeds=False)
    assert signal.SIGKILL.name in output and len(steps()) == 5, output
    finish(torchrun(tmp_path, 3, "train.py"))
    assert steps() == global_batches(data, 24, 0) + global_batches(data, 24, 1)
    assert len({id_ for step in steps()[:8] for id_ in step}) == 192


SPAWNING = """
import json, os, pathlib
import torch, torch.distributed as dist
import tfrtool

def loader(batch_size=8, **options):
    return tfrtool.Loader(tfrtool.read("part*"), batch_size, {"id": "int64"}, shuffle=True, **options)

def ids(dataset, **workers):
    try:
        return [batch["id"].tolist() for batch in torch.utils.data.DataLoader(dataset, batch_size=None, **workers)]
    except tfrtool.UsageError as error:
        return str(error)

def work(rank, early, state):
    own_seeds = [loader(size, seed=rank) for size in (5, 6)]
    resumed = loader()
    resumed.load_state_dict(state)
    os.environ.update(RANK="0", WORLD_SIZE="3")  # The process group counts for more.
    dist.init_process_group("gloo", pathlib.Path("rendezvous").absolute().as_uri(), rank=rank, world_size=2)
    found = {"plain": ids(early), "resumed": ids(resumed.torch())}
    for context in ("fork", "spawn"):
        found[context] = ids(early, num_workers=1, multiprocessing_context=context)
    found["alone"] = ids(loader(7, seed=5).torch()) if rank == 0 else None
    found["two seeds"] = [ids(loader(9, seed=seed).torch()) for seed in (1, 2)]
    found["own seed"] = ids(own_seeds[0].torch())
    found["own seed in workers"] = ids(own_seeds[1].torch(), num_workers=2, multiprocessing_context="fork")
    pathlib.Path(f"{rank}.json").write_text(json.dumps(found))
    dist.barrier()
    dist.destroy_process_group()

if __name__ == "__main__":
    whole = loader(16)
    next(iter(whole))
    torch.multiprocessing.spawn(work, (loader().torch(), whole.state_dict()), nprocs=2)
"""


def test_a_loader_may_be_made_before_the_ranks_are_spawned_and_they_compare_seeds(data, tmp_path):
    (tmp_path / "train.py").write_text(SPAWNING)
    finish(start(tmp_path, "train.py"))
    found = reports(tmp_path, 2)
    for epoch, name in enumerate(["plain", "fork", "spawn"]):
        assert joined(found, name) == global_batches(data, 16, epoch)
    assert joined(found, "resumed") == global_batches(data, 16, 0)[1:]
    assert len(found[0]["alone"]) == 203 // 14
    assert [len(batches) for report in found for batches in report["two seeds"]] == [203 // 18] * 4
    for name in ("own seed", "own seed in workers"):
        assert any("give every rank the same seed" in report[name] for report in found)
