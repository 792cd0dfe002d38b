"""The loader inside Lightning, accelerate and Hugging Face's Trainer. Jobs start slowly, so tests share them."""

import pytest
from launching import finish, global_batches, joined, put_data, reports, start, torchrun
from support import needs_module

pytestmark = pytest.mark.xdist_group("trainers")

LIGHTNING = """
import json, pathlib, sys
import lightning, torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader
import tfrtool

devices, found = int(sys.argv[1]), {}

class Model(lightning.LightningModule):
    def __init__(self, name):
        super().__init__()
        self.layer, self.seen = torch.nn.Linear(1, 1), found.setdefault(name, [])
    def training_step(self, batch):
        self.seen.append(batch["id"].tolist())
        return self.layer(batch["id"][:, None].float()).mean()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.001)

def batches(data=tfrtool.read("part*")):
    return tfrtool.Loader(data, 40 // devices, {"id": "int64"}, shuffle=True).torch()

def fit(name, data, checkpoint=None, every=None, epochs=3, **options):
    saving = [ModelCheckpoint(name, "{step}", save_top_k=-1, every_n_train_steps=every)]
    trainer = lightning.Trainer(
        accelerator="cpu", devices=devices, strategy="ddp" if devices > 1 else "auto", max_epochs=epochs,
        callbacks=saving, logger=False, enable_progress_bar=False, enable_model_summary=False, **options,
    )
    trainer.fit(Model(name), data, ckpt_path=checkpoint)
    pathlib.Path(f"{trainer.global_rank}.json").write_text(json.dumps(found))

if devices == 2:
    fit("wrapped", DataLoader(batches(), batch_size=None))
    workers = {"num_workers": 2, "persistent_workers": True}
    fit("limited", DataLoader(batches(), batch_size=None, **workers), limit_train_batches=2)
    fit("direct", batches(), every=1)
    fit("stateful", StatefulDataLoader(batches(), batch_size=None, num_workers=2), every=1, epochs=1)
else:
    fit("wrapped again", DataLoader(batches(), batch_size=None, num_workers=2), "wrapped/step=10.ckpt")
    for step in (7, 10):
        fit(f"from {step}", batches(), f"direct/step={step}.ckpt")
    for step in (3, 5):
        stateful = StatefulDataLoader(batches(), batch_size=None, num_workers=2)
        fit(f"stateful from {step}", stateful, f"stateful/step={step}.ckpt")
    mapped = tfrtool.read("part*").map(lambda record: record)
    fit("mapped", batches(mapped), every=1, epochs=1)
    fit("mapped again", batches(mapped), "mapped/step=2.ckpt", epochs=1)
"""


@pytest.fixture(scope="module")
def lightning(tmp_path_factory):
    """Three epochs' expected batches, and the reports of a job on two ranks and of one that resumes it on one."""
    folder = tmp_path_factory.mktemp("lightning")
    data = put_data(folder)
    (folder / "train.py").write_text(LIGHTNING)
    finish(start(folder, "train.py", "2"))
    first = reports(folder, 2)
    finish(start(folder, "train.py", "1"))
    return [batch for epoch in range(3) for batch in global_batches(data, 40, epoch)], first, reports(folder, 1)


@needs_module("lightning")
@needs_module("torchdata")
class TestLightning:
    def test_ddp_divides_a_loader_made_before_it_and_each_epoch_is_new(self, lightning):
        expected, found, _ = lightning
        assert joined(found, "wrapped") == joined(found, "direct") == expected
        assert len({id_ for batch in expected[:5] for id_ in batch}) == 200 and len(set(map(tuple, expected))) == 15

    def test_an_epoch_that_is_cut_short_is_new_too(self, lightning):
        expected, found, _ = lightning
        assert joined(found, "limited") == expected[:2] + expected[5:7] + expected[10:12]

    def test_a_checkpoint_resumes_on_another_number_of_ranks(self, lightning):
        expected, _, found = lightning
        assert joined(found, "from 7") == expected[7:]
        assert joined(found, "from 10") == joined(found, "wrapped again") == expected[10:]
        assert joined(found, "stateful from 3") == expected[3:] and joined(found, "stateful from 5") == expected[5:]

    def test_the_batch_that_it_reads_ahead_is_not_lost(self, lightning):
        (found,) = lightning[2]
        assert found["mapped again"] == found["mapped"][2:] != []


HUGGING_FACE = """
import json, pathlib
import torch
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader
from transformers import Trainer, TrainingArguments
import tfrtool

found = {}

def loader(**options):
    return tfrtool.Loader(tfrtool.read("part*"), 20, {"id": "int64"}, shuffle=True, **options)

def attempt(name, function):
    try:
        found[name] = function()
    except tfrtool.UsageError as error:
        found[name] = str(error)

def two_epochs(batches):
    return [batch["id"].tolist() for _ in range(2) for batch in batches]

def prepared(loader, dispatch, batch_size=None):
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(dispatch_batches=dispatch))
    return accelerator.prepare(DataLoader(loader.torch(), batch_size=batch_size))

early = loader()
for dispatch in (None, True, False):
    attempt(f"dispatch {dispatch}", lambda: two_epochs(prepared(loader(), dispatch)))
attempt("batched", lambda: two_epochs(prepared(loader(), False, batch_size=1)))
attempt("left out", lambda: two_epochs(DataLoader(early.torch(), batch_size=None)))
whole = tfrtool.Loader(tfrtool.read("part*"), 20, {"id": "int64"}, world_size=1, batches=4)
attempt("whole", lambda: two_epochs(prepared(whole, True)))

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.seen = torch.nn.Linear(1, 1), []
    def forward(self, id):
        self.seen.append(id.tolist())
        return {"loss": self.layer(id[..., None].float()).mean(), "ids": id}

def trainer(model, **options):
    arguments = TrainingArguments(
        "out", use_cpu=True, ddp_backend="gloo", num_train_epochs=3, save_steps=1, report_to=[], disable_tqdm=True
    )
    return Trainer(model, arguments, **options)

def train(is_fixed, checkpoint=None):
    model, made = Model(), loader()
    training = trainer(model, train_dataset=made.torch())
    if is_fixed:
        training.get_train_dataloader = made.torch
    training.train(checkpoint)
    return model.seen

attempt("trainer", lambda: train(False))
attempt("fixed", lambda: train(True))
for step in (7, 10):
    attempt(f"from {step}", lambda: train(True, f"out/checkpoint-{step}"))
attempt("evaluated", lambda: trainer(Model()).predict(loader().torch()))
source = tfrtool.open("part*", spec={"id": "int64"})
attempt("opened", lambda: trainer(Model()).predict(source).predictions[1].tolist())
pathlib.Path(f"{torch.distributed.get_rank()}.json").write_text(json.dumps(found))
torch.distributed.destroy_process_group()
"""


@pytest.fixture(scope="module")
def hugging_face(tmp_path_factory):
    """Three epochs' expected batches, and the reports of a job on two ranks."""
    folder = tmp_path_factory.mktemp("hugging-face")
    data = put_data(folder)
    (folder / "train.py").write_text(HUGGING_FACE)
    finish(torchrun(folder, 2, "train.py"))
    return [batch for epoch in range(3) for batch in global_batches(data, 40, epoch)], reports(folder, 2)


@needs_module("accelerate")
@needs_module("transformers")
class TestHuggingFace:
    def test_prepare_is_refused_on_every_rank_and_the_fix_works(self, hugging_face):
        expected, found = hugging_face
        for report in found:
            for dispatch in (None, True, False):
                assert "leave the DataLoader out of accelerator.prepare" in report[f"dispatch {dispatch}"]
            assert "batch_size=None" in report["batched"]
        assert joined(found, "left out") == expected[:10]

    def test_accelerate_may_divide_a_loader_of_all_the_data(self, hugging_face):
        assert joined(hugging_face[1], "whole") == [list(range(40)), list(range(40, 80))] * 2

    def test_trainer_is_refused_and_the_fix_works(self, hugging_face):
        expected, found = hugging_face
        assert all("trainer.get_train_dataloader = loader.torch" in report["trainer"] for report in found)
        assert joined(found, "fixed") == expected

    def test_trainer_resumes_in_the_right_epoch(self, hugging_face):
        expected, found = hugging_face
        assert joined(found, "from 7") == expected[7:] and joined(found, "from 10") == expected[10:]

    def test_evaluation_is_refused_and_the_fix_works(self, hugging_face):
        for report in hugging_face[1]:
            assert "tfrtool.open" in report["evaluated"] and report["opened"] == list(range(203))
