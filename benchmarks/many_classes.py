"""How `prototype` grows with the seen classes: python benchmarks/many_classes.py 2000 20000

Each size is fitted, calibration included, in a process of its own, on three random vectors of 384 values a class.
"""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from zsltool import ZeroShotClassifier

ATTRIBUTES, WIDTH, IMAGES = 100, 384, 3


def measure(seen: int) -> str:
    random = np.random.default_rng(0)
    descriptions = random.random((seen + seen // 10, ATTRIBUTES), np.float32)
    labels = np.repeat(np.arange(seen), IMAGES)
    looks = (descriptions - 0.5) @ random.standard_normal((ATTRIBUTES, WIDTH), np.float32)
    vectors = looks[labels] + 3 * random.standard_normal((len(labels), WIDTH), np.float32)
    started = time.process_time()
    ZeroShotClassifier(dict(enumerate(descriptions))).fit(vectors, labels)
    seconds, peak = time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return f"{seen} seen classes: {seconds:.1f} CPU-seconds, {peak / 1e6:.2f} GB"


if __name__ == "__main__":
    for size in sys.argv[1:]:
        with ProcessPoolExecutor(1) as process:
            print(process.submit(measure, int(size)).result(), flush=True)
