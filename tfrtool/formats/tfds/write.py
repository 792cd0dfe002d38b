"""Runs a plan for each split, and writes the results as a folder that TensorFlow Datasets (TFDS) loads."""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack
from typing import Any

from tfrtool.catalog.finding import Found
from tfrtool.catalog.manifest import Written
from tfrtool.catalog.stated import read_json
from tfrtool.catalog.tfds import INFO_NAME, read_folder
from tfrtool.catalog.wholeness import resolve
from tfrtool.engine.plan import Plan, require_finite
from tfrtool.engine.sources.files import Files
from tfrtool.engine.sources.picked import Picked
from tfrtool.errors import Error, UsageError
from tfrtool.formats.tfds.conversion import loadable_types
from tfrtool.formats.tfds.features import FEATURES_NAME, FeatureTree
from tfrtool.formats.tfds.info import DatasetInfo, SplitSize, check_split_name
from tfrtool.formats.tfds.survey import Survey, Surveying, datasets_in
from tfrtool.redaction import redacted
from tfrtool.run.output.format import TFRECORD, Content
from tfrtool.run.output.neighbours import StatedShards, expected_names
from tfrtool.run.output.options import Output
from tfrtool.run.output.recognising import ANYTHING
from tfrtool.run.output.replacing import Claim
from tfrtool.run.output.write_plan import WritePlan
from tfrtool.run.staging import staged
from tfrtool.storage import urls
from tfrtool.storage.inputs import Input, read_small_file
from tfrtool.storage.names import SHARD_PLACE
from tfrtool.storage.staging import Staging, Target, identity_of
from tfrtool.storage.stores import file_info
from tfrtool.types.feature_type import FeatureType, Types
from tfrtool.types.sidecars import tfds as sidecar

DEFAULT_SHARD_SIZE = 256 * 10**6


def _other_type(name: str, split: str) -> Error:
    return Error(
        f"{name!r} has another type or other classes in split {split!r} than in another split; "
        "give one set of types with --schema"
    )


def _common_types(types_by_split: Mapping[str, Types]) -> Types:
    """The types of all splits together, since a data set has one set of features."""
    common: dict[str, FeatureType] = {}
    for split, types in types_by_split.items():
        for name, type_ in types.items():
            if common.setdefault(name, type_) != type_:
                raise _other_type(name, split)
    return common


def _final_types(before_run: Types, after_run: Mapping[str, Types]) -> Types:
    """The common types, with those that are known only once a map has run. Every split must have had the latter.

    Where `set` found a narrower type in only some splits, the feature has the type that was known before the run.
    """
    wider = {
        name: type_
        for name, type_ in before_run.items()
        if len({types[name] for types in after_run.values() if name in types}) > 1
    }
    common = _common_types({split: {**types, **wider} for split, types in after_run.items()})
    for split, types in after_run.items():
        if unchecked := common.keys() - types.keys() - before_run.keys():
            raise _other_type(min(unchecked), split)
    return common


def _files_read(plan: Plan) -> Files | None:
    source = plan.source.files if isinstance(plan.source, Picked) else plan.source
    return source if isinstance(source, Files) else None


def _without_missing_splits(plans: Mapping[str, Plan]) -> Mapping[str, Plan]:
    """With `partial`, leave out each split of which metadata lists shards, and none is there, unless all are such."""

    def is_missing(plan: Plan) -> bool:
        if not (plan.options.partial and (source := _files_read(plan))):
            return False
        found = Found(source.patterns, plan.options)
        return bool(found.stated) and all(item.is_missing for item in found.inputs)

    return {split: plan for split, plan in plans.items() if not is_missing(plan)} or plans


def _input_files(plans: Iterable[Plan]) -> list[Input]:
    """The record files of the plans that read some. A missing one is an error, so that no split is written in vain."""
    inputs = []
    for plan in plans:
        if source := _files_read(plan):
            inputs += resolve(source.patterns, plan.options).inputs
    return inputs


class _Original:
    """The metadata of the TFDS folder that all the inputs are in, if there is one.

    A `features.json` given as the `schema` takes the place of that folder's.
    """

    def __init__(self, inputs: list[Input], schema: str | None) -> None:
        folders = {urls.folder_of(item.name) if item.size is not None else None for item in inputs}
        folder = folders.pop() if len(folders) == 1 else None
        self.info: dict[str, Any] = {}
        self.tree: dict[str, Any] | None = None
        self.paths = [schema] if schema else []
        if folder is not None and file_info(path := urls.join(folder, INFO_NAME)) and read_folder(path):
            self.info = read_json(path)
            self.paths.append(path)
        tree_path = schema or ("" if folder is None else urls.join(folder, FEATURES_NAME))
        self.labels_folder = os.path.dirname(tree_path)
        if os.path.basename(tree_path) == FEATURES_NAME and file_info(tree_path):
            document = read_json(tree_path)
            if isinstance(document, dict) and document.keys() & {"pythonClassName", "content"}:
                sidecar.parse(read_small_file(tree_path), tree_path, lambda _: None)  # It fails on a malformed tree.
                self.tree = document
            self.paths.append(tree_path)


def _stated_shards(folder: str, force: bool) -> list[str]:
    """The shards of a data set that is already in the folder."""
    if (info := file_info(folder)) and not info.is_folder:
        raise UsageError(f"{redacted(folder)} is a file; a TFDS data set needs a folder")
    if not file_info(path := urls.join(folder, INFO_NAME)):
        return []
    if not (older := read_folder(path)) and not force:
        raise UsageError(f"{redacted(path)} is not from TensorFlow Datasets; --force replaces it")
    return [file for split in older.splits.values() for file in split.files] if older else []


def _stage_text(staging: Staging, path: str, text: str) -> Target:
    target = staging.create(path)
    target.write(text.encode())
    target.close()
    return target


def _top_keys(tree: Mapping[str, Any]) -> Collection[str]:
    """The keys of an example, for a root feature that is a FeaturesDict or a Translation."""
    translation = tree.get("translation", {})
    if translation.get("variableLanguagesPerExample"):
        return "language", "translation"
    return translation.get("languages") or tree.get("featuresDict", {}).get("features", {})  # type: ignore[no-any-return]


def write_tfds(
    plans: Mapping[str, Plan], output: Output, name: str | None, container: str, episodes: str | None
) -> list[Written]:
    """Write each plan as a split in the folder `output.path`, and return the shards, whose `part` is their split.

    Each input is read once. No file appears before all splits and the metadata are complete, and `dataset_info.json`
    appears last. `episodes` names a group of features that becomes an RLDS Dataset.
    """
    folder = output.path
    if not folder or folder == "-" or SHARD_PLACE in folder:
        raise UsageError("a TFDS data set needs a folder, as in -o out/my_data/1.0.0")
    if not plans:
        raise UsageError("a TFDS data set needs at least one split")
    output.check(has_parts=False)
    for split, plan in plans.items():
        check_split_name(split)
        require_finite(plan.properties, "writing a file")
    if not output.is_sharded:
        output = output._replace(shard_size=DEFAULT_SHARD_SIZE)
    plans = _without_missing_splits({split: plan.searching_once() for split, plan in plans.items()})
    options = next(iter(plans.values())).options
    inputs, is_array_record = _input_files(plans.values()), container == "array-record"
    types = {} if output.stored else _common_types({split: plan.types() for split, plan in plans.items()})
    surveying = Surveying(types, episodes, is_array_record, output.stored)
    original = _Original(inputs, options.schema)
    info = DatasetInfo(folder, name, container, original.info)
    protected = {*(item.identity for item in inputs), *map(identity_of, original.paths)} - {None}
    if protected & {identity_of(urls.join(folder, file)) for file in (INFO_NAME, FEATURES_NAME)}:
        raise UsageError(f"{redacted(folder)} holds the input's own metadata; write to another folder")
    scope = StatedShards(folder, _stated_shards(folder, output.force))
    recipe = "" if output.shards else f"{[plan.label for plan in plans.values()]} {output._replace(force=False)}"

    written: list[Written] = []
    sizes, types_by_split, survey = {}, {}, Survey()
    with Staging(output.sync) as staging, ExitStack() as runs:
        staging.protect(protected, "a conversion")
        claim = Claim(staging, TFRECORD.name, output.force, inputs, scope, recipe)
        claim.check(expected_names([info.shard_template(split) for split in plans], output))
        for split, plan in plans.items():
            split_output = output._replace(path=info.shard_template(split))
            write_plan = WritePlan(plan.then(surveying), split_output, Content(is_imported=True), None)
            shards, execution = runs.enter_context(staged(write_plan, staging))
            types_by_split[split] = {} if output.stored else execution.types()
            if (found := execution.stage_stats[-1].summary) is None:
                raise Error(f"split {split!r} has no records, so TFDS would refuse to read it; leave that split out")
            survey.merge(found)
            sizes[split] = SplitSize([shard.records for shard in shards], found.payload_bytes)
            written += [shard._replace(part=split) for shard in shards]

        types = _final_types(types, types_by_split)
        datasets = datasets_in(types, episodes)
        types = loadable_types(types, datasets, is_array_record)
        features = FeatureTree(types, datasets, survey, original.labels_folder, is_array_record, options.reporter.warn)
        if episodes is not None:
            features.require_dataset(episodes)
        tree = features.build(None if output.stored else original.tree)
        document = info.document(sizes, _top_keys(tree), is_in_order=(output.shards or 1) == 1)
        texts = {FEATURES_NAME: json.dumps(tree, indent=2)}
        texts |= {file: "\n".join(classes) for file, classes in features.labels.items() if classes}
        texts[INFO_NAME] = json.dumps(document, indent=2)
        claim.stake([shard.path for shard in written])
        for file, text in texts.items():
            target = _stage_text(staging, urls.join(folder, file), text + "\n")
            Claim(staging, ANYTHING, output.force, inputs).stake([target.path])
        # TFDS would take class names from such a file, though the feature has none now.
        unused_labels = [urls.join(folder, file) for file, classes in features.labels.items() if not classes]
        staging.claims.append(lambda: list(filter(file_info, unused_labels)))
        staging.commit(last=target)
    return written
