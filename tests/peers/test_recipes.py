"""The Makefiles `text.mk` and `detection.mk`, exactly as docs/recipes.md gives them, and the data that they make."""

import io
import json
import random
import re
from collections import Counter

import pytest
from doc_examples import blocks, run
from PIL import Image
from support import ROOT, gzipped, needs_module

import tfrtool

END = "<end>"
COLOURS = {"cat": (255, 0, 0), "dog": (0, 255, 0), "bird": (0, 0, 255)}


@pytest.fixture
def work(work):
    for _, code in blocks((ROOT / "docs/recipes.md").read_text()):
        if name := re.match(r"# (\w+\.(?:py|mk))\n", code):
            work.put(name[1], code)
    return work


def make(work, *arguments):
    """Build the recipe, and check that a second `make` then writes nothing."""
    code, output = run(work, "make", "-f", *arguments)
    assert code == 0, output
    times = {name: (work / name).stat().st_mtime_ns for name in work.files()}
    code, output = run(work, "make", "-f", *arguments)
    assert code == 0 and "tfrtool" not in output, output
    assert {name: (work / name).stat().st_mtime_ns for name in work.files()} == times


def assert_stops(work, makefile, cause, absent):
    """A failed check must stop the next `make` too, so it may leave no report that counts as up to date."""
    for _ in range(2):
        code, output = run(work, "make", "-f", makefile)
        assert code != 0 and cause in output, output
        assert not any((work / name).exists() for name in absent)


def json_lines(texts):
    return "".join(json.dumps({"text": text}) + "\n" for text in texts).encode()


def put_crawl(work, length):
    """Write two shards and a benchmark. Return the texts that should be kept, of `length` words each."""
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdeéñ語", k=5)) for _ in range(500)]
    *kept, question = [" ".join(rng.choices(words, k=length)) for _ in range(31)]
    quote = " ".join(rng.choices(words, k=length) + question.split()[:13])
    work.put("crawl/0.jsonl.gz", gzipped(json_lines([*kept[:15], kept[3], quote])))
    work.put("crawl/1.jsonl.gz", gzipped(json_lines([kept[0], kept[1] + " edited", *kept[15:]])))
    work.put("benchmark.jsonl", json_lines([question]))
    return kept


def small_tokenizer(texts, folder):
    from tokenizers import ByteLevelBPETokenizer

    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(texts, vocab_size=400, special_tokens=[END], show_progress=False)
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": END}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return tokenizer


@needs_module("transformers")
@needs_module("tensorflow_datasets")
@pytest.mark.xdist_group("tensorflow")
def test_the_text_recipe_gives_tfds_the_tokens_of_each_kept_text(work, monkeypatch):
    import tensorflow_datasets as tfds

    for name in ("HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"):
        monkeypatch.setenv(name, "1")
    kept = put_crawl(work, 100)
    tokenizer = small_tokenizer(kept, work / "small")
    make(work, "text.mk", "TOKENIZER=small", "LENGTH=128")

    rows = list(tfds.as_numpy(tfds.builder_from_directory(work / "corpus/1.0.0").as_dataset(split="train")))
    assert {row["tokens"].shape for row in rows} == {(128,)}
    tokens = [token for row in rows for token in row["tokens"][row["tokens_segment_ids"] > 0].tolist()]
    *texts, rest = tokenizer.decode(tokens, skip_special_tokens=False).split(END)
    assert (texts, rest) == (kept, "")
    assert [len(work.payloads(name)) for name in ("copies.tfrecord", "quotes.tfrecord")] == [3, 1]


@pytest.mark.slow
def test_the_text_recipe_stops_at_texts_that_are_too_short(work):
    put_crawl(work, 20)
    assert_stops(work, "text.mk", "count() >= 10 is false", ["checked.xml", "corpus"])


def put_voc(work, scenes, boxes):
    """Write two frames of each scene, in which each box is filled with its class's colour. Return their sizes."""
    rng, sizes = random.Random(0), {}
    for scene in range(scenes):
        for frame in range(2):
            name, size = f"scene{scene}_{frame}.jpg", rng.choice([(800, 600), (480, 640), (400, 300)])
            picture, objects = Image.new("RGB", size), ""
            for column, label in enumerate(["cat", "bird" if scene % 4 == 0 else "dog"][:boxes]):
                left, top = column * size[0] // 2 + rng.randrange(50), rng.randrange(150)
                corners = {"xmin": left, "ymin": top, "xmax": left + rng.randrange(60, 140), "ymax": top + 100}
                picture.paste(COLOURS[label], tuple(corners.values()))
                box = "".join(f"<{key}>{value}</{key}>" for key, value in corners.items())
                objects += f"<object><name>{label}</name><bndbox>{box}</bndbox></object>"
            picture.save(file := io.BytesIO(), "JPEG", comment=name)
            work.put(f"VOC/JPEGImages/{name}", file.getvalue())
            stated = f"<filename>{name}</filename><size><width>{size[0]}</width><height>{size[1]}</height></size>"
            work.put(f"VOC/Annotations/{name[:-4]}.xml", f"<annotation>{stated}{objects}</annotation>")
            sizes[name] = size
    return sizes


def assert_boxes_frame_their_colours(record, picture):
    corners = zip(*(record[f"image/object/bbox/{name}"] for name in ("xmin", "ymin", "xmax", "ymax")), strict=True)
    for label, box in zip(record["image/object/class/text"], corners, strict=True):
        assert min(box) >= 0 and max(box) <= 1
        channel = picture.getchannel(COLOURS[label.decode()].index(255))
        painted = channel.point(lambda value: 255 * (value > 128)).getbbox()
        assert [part * side for part, side in zip(box, picture.size * 2, strict=True)] == pytest.approx(painted, abs=2)


@pytest.mark.slow
def test_the_detection_recipe_gives_small_images_in_balanced_splits_that_share_no_scene(work):
    sizes = put_voc(work, scenes=20, boxes=2)
    make(work, "detection.mk")

    resized = {(800, 600): (512, 384), (480, 640): (384, 512), (400, 300): (400, 300)}
    names, classes = {"train": [], "val": []}, {"train": Counter(), "val": Counter()}
    for part in names:
        for record in tfrtool.read(work / f"splits/voc-{part}.tfrecord"):
            name, picture = record["image/filename"][0].decode(), Image.open(io.BytesIO(record["image/encoded"][0]))
            assert picture.size == resized[sizes[name]] == (*record["image/width"], *record["image/height"])
            assert_boxes_frame_their_colours(record, picture)
            names[part].append(name)
            classes[part].update(record["image/object/class/text"])
    assert sorted(names["train"] + names["val"]) == sorted(sizes)
    assert not {name.split("_")[0] for name in names["train"]} & {name.split("_")[0] for name in names["val"]}
    assert classes == {"train": {b"cat": 32, b"dog": 24, b"bird": 8}, "val": {b"cat": 8, b"dog": 6, b"bird": 2}}


@pytest.mark.slow
def test_the_detection_recipe_stops_at_images_without_boxes(work):
    put_voc(work, scenes=1, boxes=0)
    assert_stops(work, "detection.mk", "< 0.1 is false", ["voc.xml", "splits", "splits.json"])
