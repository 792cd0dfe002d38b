"""Stages and round trips through files, each with what it does to a `random_types.Model`.

Each function takes a random generator, a dataset, its model and an unused path. It returns the new dataset and model,
or None if the data has nothing that it applies to.
"""

import numpy as np
from random_types import FLOATS, INTEGERS, Kind, pick

import tfrtool


def in_steps(model):
    return [name for name in model.kinds if name.startswith("steps/")] if model.has_steps else []


def free_names(model):
    """The features that no stage or shape here relies on."""
    return [name for name in model.kinds if name not in ("id", "height", "width", "steps/t")]


def arrays_in(model, least_axes=0):
    """The features that are one array of numbers in each record, with at least so many axes."""
    return [
        name
        for name in free_names(model)
        if (kind := model.kinds[name]).dtype in (None, *INTEGERS, *FLOATS)
        and kind.encoding != "image"
        and not (kind.classes or kind.is_in_parts or (kind.lists and None in kind.item_shape))
        and kind.lists + len(kind.item_shape) >= least_axes
    ]


def array_of(value, kind):
    return np.array(value, float).reshape(len(value), *kind.item_shape) if kind.lists else np.array(value, float)


def with_feature(model, name, kind, compute):
    records = [record | {name: compute(record)} for record in model.records]
    return model._replace(kinds=model.kinds | {name: kind}, records=records)


def renamed(model, new_name):
    """The model with new names. A feature whose new name is None is left out."""

    def apply(values):
        return {new_name(name): value for name, value in values.items() if new_name(name)}

    return model._replace(kinds=apply(model.kinds), records=list(map(apply, model.records)))


def written(rng, data, model, path):
    name, options = pick(rng, [("", {}), (".gz", {}), (".array_record", {}), ("", {"shards": 2})])
    data.write(path / f"data{name}", **options)
    return tfrtool.read(pick(rng, [path, f"{path}/data*"])), model


def through_tfds(rng, data, model, path):
    tfrtool.to_tfds({"train": data}, path / "1.0.0", name="between")
    return tfrtool.read(f"{path}:train"), model._replace(kinds={n: as_written(k) for n, k in model.kinds.items()})


def as_written(kind):
    """What `to-tfds` makes of the kinds that TFDS lacks."""
    if kind.encoding == "image" and kind.item_shape[2] == 2:
        kind = kind._replace(encoding="zlib")
    if kind.encoding == "tensor" or kind.named_sizes:
        kind = kind._replace(encoding="raw", named_sizes=False)
    return kind._replace(dtype=None) if kind.dtype == "uint32" and kind.encoding else kind


def through_parquet(rng, data, model, path):
    data.to_parquet(path / "data.parquet")
    return tfrtool.from_parquet(path / "data.parquet"), model


def shuffled(rng, data, model, path):
    return data.shuffle(seed=int(rng.integers(100))), model


def filtered(rng, data, model, path):
    return data.where("id != 3"), model._replace(records=[record for record in model.records if record["id"] != 3])


def joined_with_a_copy(rng, data, model, path):
    data.write(path / "copy")
    return tfrtool.concat(data, tfrtool.read(path / "copy")), model._replace(records=model.records * 2)


def with_a_new_name(rng, data, model, path):
    if not (names := [name for name in free_names(model) if not model.kinds[name].is_in_parts]):
        return None
    old = pick(rng, names)
    new = f"{old}_{path.name}" if rng.random() < 0.5 else path.name
    return data.rename({old: new}), renamed(model, lambda name: new if name == old else name)


def selected(rng, data, model, path):
    if not any(name.startswith("group/") for name in model.kinds):
        return None
    kept = {name if "/" not in name else "steps/*" for name in model.kinds if not name.startswith("group/")}
    patterns = [f"{name}/*" if name in model.kinds and model.kinds[name].is_in_parts else name for name in kept]
    return data.select(sorted(patterns)), renamed(model, lambda name: None if name.startswith("group/") else name)


def mapped(rng, data, model, path):
    return data.map(lambda record: record), model


def mapped_as_arrays(rng, data, model, path):
    if not (names := arrays_in(model, least_axes=1)):
        return None
    name = pick(rng, names)
    after = with_feature(model, name, model.kinds[name], lambda record: record[name][::-1])
    return data.map(lambda record: record | {name: record[name][::-1]}, typed=True), after


def computed(rng, data, model, path):
    """Arithmetic in place, which keeps the shape."""
    if not (names := arrays_in(model)):
        return None
    name = pick(rng, names)
    kind = model.kinds[name]
    choices = [("{} * 2", lambda x: x * 2), ("clip({}, 0, 1)", lambda x: x.clip(0, 1)), ("{} / 2", lambda x: x / 2)]
    choices += [("{} - 20", lambda x: x - 20)] if kind.dtype != "uint64" else []
    if kind.item_shape and kind.item_shape[-1]:
        row = list(range(kind.item_shape[-1]))
        choices.append((f"{{}} + {row}", lambda x: x + row))
    text, compute = pick(rng, choices)
    after = with_feature(model, name, kind._replace(dtype=None), lambda r: compute(array_of(r[name], kind)))
    return data.set(name, text.format(f"`{name}`")), after


def sliced(rng, data, model, path):
    """A new feature from a part of another. It stays among the steps if it still has their axis."""
    if not (names := arrays_in(model, least_axes=2)):
        return None
    name = pick(rng, names)
    kind, stays = model.kinds[name], f"steps/{path.name}" if name in in_steps(model) else path.name
    shape = (None,) * kind.lists + kind.item_shape
    text, compute, new, new_shape = pick(rng, [
        ("{}[:, -1]", lambda x: x[:, -1], stays, shape[:1] + shape[2:]),
        ("{}[:, ::-1]", lambda x: x[:, ::-1], stays, shape),
        ("sum({}, axis=1)", lambda x: x.sum(1), stays, shape[:1] + shape[2:]),
        ("{}[::2]", lambda x: x[::2], path.name, (None, *shape[1:])),
        ("len({})", lambda x: np.array(len(x)), path.name, ()),
    ])  # fmt: skip
    if new_shape.count(None) > 1 or shape.count(None) > 1:
        return None
    lists = kind.lists if new_shape else 0
    new_kind = Kind(None, new_shape[lists:], lists=lists)
    after = with_feature(model, new, new_kind, lambda record: compute(array_of(record[name], kind)))
    return data.set(new, text.format(f"`{name}`")), after


def relabelled(rng, data, model, path):
    if not (names := [name for name, kind in model.kinds.items() if kind.classes and kind.lists < 2]):
        return None
    name = pick(rng, names)
    after = with_feature(model, name, model.kinds[name], lambda r: np.where(np.equal(r[name], 2), 0, r[name]))
    return data.set(name, f"0 if `{name}` == 2 else `{name}`"), after


def with_fewer_steps(rng, data, model, path):
    if not (names := in_steps(model)):
        return None
    text, keeps = "`steps/t` != 1", lambda record, at: record["steps/t"][at] != 1
    if arrays := sorted(set(arrays_in(model, least_axes=2)) & set(names)):
        name = pick(rng, arrays)
        text = f"any(`{name}` > 1) or `steps/t` == 0"
        keeps = lambda record, at: (record[name][at] > 1).any() or record["steps/t"][at] == 0  # noqa: E731
    records = [
        record | {name: [step for at, step in enumerate(record[name]) if keeps(record, at)] for name in names}
        for record in model.records
    ]
    return data.keep_items("steps", text), model._replace(records=records)


def exploded(rng, data, model, path):
    if not (names := in_steps(model)):
        return None
    kinds = model.kinds | {name: model.kinds[name]._replace(lists=model.kinds[name].lists - 1) for name in names}
    records = [
        record | {name: record[name][at] for name in names}
        for record in model.records
        for at in range(len(record["steps/t"]))
    ]
    return data.explode("steps"), model._replace(kinds=kinds, records=records, has_steps=False)


def with_neighbours(rng, data, model, path):
    """Each step with the one before it and the two after it. At the ends, the first or last step is repeated."""
    if not (names := in_steps(model)):
        return None
    records = []
    for record in model.records:
        for at in range(count := len(record["steps/t"])):
            around = np.arange(at - 1, at + 3)
            steps = {name: [record[name][near] for near in around.clip(0, count - 1)] for name in names}
            records.append(record | steps | {"steps/mask": list((around >= 0) & (around < count))})
    kinds = model.kinds | {"steps/mask": Kind("bool", lists=1)}
    return data.explode("steps", history=1, future=2), model._replace(kinds=kinds, records=records, has_steps=False)


STEPS = [
    written, written, through_tfds, through_parquet, shuffled, filtered, joined_with_a_copy, with_a_new_name, selected,
    mapped, mapped_as_arrays, computed, computed, sliced, sliced, relabelled, with_fewer_steps, exploded,
    with_neighbours,
]  # fmt: skip
