"""`loader.jax` on four CPU devices, in one process and in two."""

import pytest
from launching import finish, free_port, global_batches, put_data, reports, start
from support import needs_module

pytestmark = [needs_module("jax"), pytest.mark.xdist_group("jax")]

SCRIPT = """
import json, pathlib, sys
import jax, numpy as np
from jax.extend.backend import register_backend_factory
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
from jaxlib._jax import make_gloo_tcp_collectives
import tfrtool
from tfrtool import Feature, Loader

rank, processes, address = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
jax.config.update("jax_num_cpu_devices", 4 // processes)
data, spec, size, found = tfrtool.read("part*"), {"id": "int64"}, 40 // processes, {}
early = Loader(data, size, spec, shuffle=True)
if processes > 1:
    on_loopback = {"cluster_detection_method": "deactivate", "coordinator_bind_address": address}
    jax.distributed.initialize(address, processes, rank, **on_loopback)
    # By default, the processes would send their arrays to the address of the machine's name.
    gloo = make_gloo_tcp_collectives(jax._src.distributed.global_state.client, hostname="127.0.0.1")
    register_backend_factory("cpu", lambda: jax._src.xla_bridge.make_cpu_client(gloo))

square = Mesh(np.array(jax.devices()).reshape(2, 2), ("across", "within"))
rows = NamedSharding(square, P(("across", "within")))
replicated = jax.jit(lambda array: array, out_shardings=NamedSharding(square, P()))

def attempt(name, loader, sharding=rows, feature="id"):
    try:
        arrays = [batch[feature] for batch in loader.jax(sharding)]
        found[name] = [np.asarray(replicated(array)).tolist() for array in arrays]
        found[f"{name}, shards"] = [array.addressable_shards[0].data.shape for array in arrays]
    except tfrtool.UsageError as error:
        found[name] = str(error)

attempt("epoch 0", early)
attempt("epoch 1", early)
def paired(example, rng):
    return {"id": example["id"], "pair": np.array([example["id"], -example["id"]])}
for name, parts in {"model within": P("across", "within"), "model across": P("within", "across")}.items():
    attempt(name, Loader(data, size, spec, shuffle=True, transform=paired), NamedSharding(square, parts), "pair")
attempt("replicated", Loader(data, size, spec, shuffle=True), NamedSharding(square, P()))
for count in (203, 201, 48):
    attempt(f"first {count}", Loader(data.take(count), size, spec, drop_remainder=False))
attempt("no rows", Loader(data.take(41), size, drop_remainder=False, transform=paired), feature="pair")
attempt("uncounted", Loader(data.take(43).map(lambda record: record), size, spec, drop_remainder=False))
attempt("uneven", Loader(data, 3, spec, shuffle=True))
attempt("other world", Loader(data, size, spec, shuffle=True, rank=0, world_size=5))

odd = tfrtool.from_iterable([{"big": 2**40, "text": b"a", "list": [1] * (1 + number)} for number in range(4)])
for name, feature in {"big": "int64", "text": "bytes", "list": Feature("int64", [None])}.items():
    attempt(name, Loader(odd, 4 // processes, {name: feature}), feature=name)
with jax.enable_x64():
    attempt("wide", Loader(odd, 4 // processes, {"big": "int64"}), feature="big")

try:
    found["seeds"] = len(Loader(data, 5, spec, shuffle=True, seed=rank))
except tfrtool.UsageError as error:
    found["seeds"] = str(error)
pathlib.Path(f"{rank}.json").write_text(json.dumps(found))
"""


@pytest.fixture(scope="module", params=[1, 2], ids=["one process", "two processes"])
def job(request, tmp_path_factory):
    """The dataset, and each process's report."""
    folder, processes = tmp_path_factory.mktemp("jax"), request.param
    data = put_data(folder)
    (folder / "job.py").write_text(SCRIPT)
    address = f"127.0.0.1:{free_port()}"
    finish(*(start(folder, "job.py", str(rank), str(processes), address) for rank in range(processes)))
    return data, reports(folder, processes)


def test_a_loader_made_before_the_processes_meet_gives_global_batches(job):
    data, found = job
    for report in found:
        for epoch in (0, 1):
            assert list(map(sorted, report[f"epoch {epoch}"])) == global_batches(data, 40, epoch)
        assert report["epoch 0, shards"] == [[10]] * 5
        assert report["replicated"] == found[0]["epoch 0"] and report["replicated, shards"] == [[40]] * 5


@pytest.mark.parametrize("name", ["model within", "model across"])
def test_a_second_axis_may_lie_within_or_across_processes(job, name):
    _, found = job
    for report in found:
        assert report[name] == [[[id_, -id_] for id_ in batch] for batch in found[0]["epoch 0"]]
        assert report[f"{name}, shards"] == [[20, 1]] * 5


@pytest.mark.parametrize("count, rows_on_a_device", [(203, 3), (201, 1), (48, 2)])
def test_a_short_last_batch_has_just_the_remaining_examples(job, count, rows_on_a_device):
    for report in job[1]:
        assert [id_ for batch in report[f"first {count}"] for id_ in batch] == list(range(count))
        assert report[f"first {count}, shards"][-1] == [rows_on_a_device]


def test_the_results_of_a_map_can_be_evaluated(job):
    assert all(sorted(id_ for batch in report["uncounted"] for id_ in batch) == list(range(43)) for report in job[1])


def test_a_process_may_have_no_rows_of_the_last_batch(job):
    assert all(report["no rows"][1:] == [[[40, -40]]] for report in job[1])


def test_what_jax_would_change_or_cannot_hold_is_refused(job):
    for report in job[1]:
        assert "1099511627776" in report["big"] and "jax_enable_x64" in report["big"]
        assert report["wide"] == [[2**40] * 4]
        assert "JAX can't hold 'text'" in report["text"]
        assert "change the batch size" in report["uneven"] and "world_size=5" in report["other world"]


def test_processes_must_agree_on_shapes_and_seeds(job):
    _, found = job
    if len(found) == 1:
        assert found[0]["list"] == [[[1, 0, 0, 0], [1, 1, 0, 0], [1, 1, 1, 0], [1, 1, 1, 1]]]
        assert found[0]["seeds"] == 40
    else:
        assert all("max_length" in report["list"] for report in found)
        assert any("give every rank the same seed" in str(report["seeds"]) for report in found)
