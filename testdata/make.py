"""Writes the sample files beside this script. All their content is made up, from a fixed seed."""

import random
from pathlib import Path

import tfrtool

HERE = Path(__file__).parent
GOOD = ["crisp", "warm", "quick", "café-grade", "sturdy"]
BAD = ["soggy", "late", "noisy", "flimsy"]
THINGS = ["kettle", "lamp", "toast", "bicycle bell", "umbrella"]
WORDS = sorted({word for phrase in GOOD + BAD + THINGS for word in phrase.split()} | {"and"})


def reviews(count):
    rng = random.Random(1)
    for number in range(count):
        label = int(rng.random() < 0.4)
        text = " and ".join(rng.sample(GOOD if label else BAD, rng.randint(1, 3))) + " " + rng.choice(THINGS)
        review = {"id": number, "user": f"u{number // 5:02}", "label": label, "text": text}
        review["tokens"] = [WORDS.index(word) + 1 for word in text.split()]
        yield review | ({"score": round(rng.uniform(0.5, 1) - 0.5 * (not label), 2)} if number % 7 != 3 else {})


def visits(count):
    rng = random.Random(2)
    for number in range(count):
        steps = range(rng.randint(1, 5))
        lists = {"page": [rng.choice(THINGS) for _ in steps], "seconds": [rng.randint(1, 900) / 10 for _ in steps]}
        yield {"context": {"user": f"u{number:02}"}, "feature_lists": lists}


if __name__ == "__main__":
    tfrtool.from_iterable(reviews(100)).write(HERE / "train.tfrecord")
    tfrtool.from_iterable(visits(20)).write(HERE / "visits.tfrecord.gz")
