"""Compares `dedup --near 0.8` with datatrove's MinHash, both on all cores. Exits with 1 if it misses the target.

Each reads and writes its own format, uncompressed, and start-up counts for both. tfrtool is also timed on datatrove's
JSON Lines. All must remove the planted near-duplicates, and nothing else.

Usage: python near_duplicates.py PYTHON_WITH_DATATROVE [TEXTS]
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from measure import Series, in_turn

LEAST_SPEED_UP = 10
VOCABULARY = 50_000
COPY_EVERY = 10  # Each tenth text is an earlier one with a word changed, so their similarity is 0.9 or more.


def texts(count):
    """Yield texts of 200 to 800 words, as on the web: some words are far more common, and a few are not ASCII."""
    random, letters = np.random.default_rng(0), list("abcdefghijklmnopqrstuvwxyz" * 8 + "é")
    words = ["".join(random.choice(letters, random.integers(2, 9))) for _ in range(VOCABULARY)]
    forms = np.array([[word, f"{word},", f"{word}.", word.title()] for word in words], object)
    recent = []
    for number in range(count):
        if number % COPY_EVERY == COPY_EVERY - 1:
            text, recent = recent[random.integers(len(recent))], []
            text[random.integers(len(text))] = "changed"
        else:
            size = random.integers(200, 800)
            ranks = (VOCABULARY ** random.random(size)).astype(int) - 1  # Zipf's law.
            text = forms[ranks, random.choice(4, size, p=[0.8, 0.05, 0.05, 0.1])].tolist()
            recent.append(text)
        yield " ".join(text)


def write_corpus(folder, count):
    """Write a shard for each core, since datatrove gives each file to one task."""
    import tfrtool

    records = ({"id": number, "text": text} for number, text in enumerate(texts(count)))
    tfrtool.from_iterable(records).write(folder / "records/part.tfrecord", shards=os.cpu_count())
    (folder / "lines").mkdir()
    for shard in (folder / "records").glob("*.tfrecord"):
        with open(folder / "lines" / f"{shard.stem}.jsonl", "w", encoding="utf-8") as lines:
            for record in tfrtool.read(shard):
                print(json.dumps({"id": record["id"][0], "text": record["text"][0].decode()}), file=lines)


def run_datatrove(folder):
    """Run its four steps with its fastest settings. Splitting at spaces is much faster than its default of spaCy."""
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.dedup import minhash
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.writers import JsonlWriter
    from datatrove.utils.text import TextNormConfig
    from datatrove.utils.word_tokenizers import WordTokenizer

    class AtSpaces(WordTokenizer):
        word_tokenize = staticmethod(str.split)
        sent_tokenize = span_tokenize = None

    def run(name, tasks, *steps):
        workers = min(tasks, os.cpu_count())
        LocalPipelineExecutor(list(steps), tasks, workers, logging_dir=f"logs/{name}", start_method="fork").run()

    # Its default bands are meant for a similarity of about 0.8. tfrtool leaves numbers as they are, so it may too.
    config, cores = minhash.MinhashConfig(norm_config=TextNormConfig(norm_numbers=False)), os.cpu_count()
    reader, writer = JsonlReader(folder, glob_pattern="*.jsonl"), JsonlWriter("out", compression=None)
    run("sign", cores, reader, minhash.MinhashDedupSignature("signatures", config, AtSpaces()))
    buckets = minhash.MinhashDedupBuckets("signatures", "pairs", config=config, lines_to_buffer=10_000)
    run("match", config.num_buckets, buckets)
    run("cluster", 1, minhash.MinhashDedupCluster("pairs", "removals", config, lines_to_buffer=10_000))
    run("filter", cores, reader, minhash.MinhashDedupFilter("removals", lines_to_buffer=10_000), writer)


def count_kept(folder):
    import tfrtool

    return tfrtool.read(sorted((folder / "out").iterdir())).count()


def main(peer_python, count):
    os.environ["HF_HUB_OFFLINE"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    dedup = f"{sys.executable} -m tfrtool dedup --by text --near 0.8"
    commands = {
        "datatrove": f"{os.path.abspath(peer_python)} {Path(__file__).resolve()} --datatrove ../lines",
        "tfrtool": f"{dedup} ../records -o out/kept.tfrecord",
        "tfrtool, JSON Lines": f"{dedup} ../lines/*.jsonl -o out/kept.jsonl",
    }
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        write_corpus(scratch, count)
        series = {title: Series(command, scratch / title) for title, command in commands.items()}
        in_turn(list(series.values()), 3)
        removed = {title: count - count_kept(runs.folder) for title, runs in series.items()}
    planted, peer_seconds = count // COPY_EVERY, series["datatrove"].seconds
    for title, runs in series.items():
        speed = f"{runs.seconds:6.2f} s  {runs.cores:4.2f} cores  {peer_seconds / runs.seconds:5.1f} times as fast"
        print(f"{title:20} {speed}  removed {removed[title]} of {count} texts, with {planted} planted")
    print(f"target: tfrtool is at least {LEAST_SPEED_UP} times as fast")
    is_right = all(0.98 * planted <= number <= planted for number in removed.values())
    return not is_right or peer_seconds < LEAST_SPEED_UP * series["tfrtool"].seconds


if __name__ == "__main__":
    if sys.argv[1] == "--datatrove":
        run_datatrove(sys.argv[2])
    else:
        sys.exit(main(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 30_000))
