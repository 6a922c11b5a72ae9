"""What the benchmarks share: timing, peak memory, input data and a row of results."""

import argparse
import gzip
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

# Idle BLAS threads spin for a while after a product, and would slow whichever job came next.
_SETTLE_SECONDS = 0.15


class Skipped(Exception):
    """A benchmark lacks its data or its peer. The message says how to supply it."""


@dataclass(frozen=True)
class Row:
    """One figure. With neither bound it is shown for information only.

    A `goal` lies beyond the bound. It is shown, but missing it does not fail the run.
    """

    what: str
    figure: float
    unit: str = ""
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""
    digits: int = 3
    goal: float | None = None

    @property
    def met(self) -> bool:
        high_enough = self.at_least is None or self.figure >= self.at_least
        return bool(high_enough and (self.at_most is None or self.figure <= self.at_most))

    @property
    def measured(self) -> str:
        form = ",.0f" if abs(self.figure) >= 999.5 else f".{self.digits}g"
        return f"{self.figure:{form}}{self.unit}"

    @property
    def target(self) -> str:
        bounds = (("≥", self.at_least), ("≤", self.at_most))
        required = ", ".join(f"{sign} {x:g}{self.unit}" for sign, x in bounds if x is not None)
        return required if self.goal is None else f"{required}; goal {self.goal:g}{self.unit}"


def best_times(*jobs: Callable[[], object], repeats: int) -> list[float]:
    """Return each job's shortest time. The jobs take turns, so that they meet the same load."""
    times = np.empty((repeats, len(jobs)))
    for repeat, index in np.ndindex(times.shape):
        time.sleep(_SETTLE_SECONDS)
        start = time.perf_counter()
        jobs[index]()
        times[repeat, index] = time.perf_counter() - start
    return times.min(axis=0).tolist()


def seconds(ours: float, peer: float) -> str:
    return f"{ours:.3g} s against {peer:.3g} s"


def peak_bytes(job: Callable[[], object]) -> int:
    """Return the most memory that the job holds at once, its result included."""
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def unit_rows(X: np.ndarray) -> np.ndarray:
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def gaussian_rows(n: int, d: int) -> np.ndarray:
    return unit_rows(np.random.default_rng(0).standard_normal((n, d)))


def idx_training_set(folder: Path, part: str = "train") -> tuple[np.ndarray, np.ndarray]:
    """Return the uint8 rows and the labels of a folder laid out like MNIST's."""

    def read(name: str, header_bytes: int) -> np.ndarray:
        if not (folder / name).is_file():
            raise Skipped(f"{folder / name} is missing; see --help")
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8)[header_bytes:]

    labels = read(f"{part}-labels-idx1-ubyte.gz", 8)
    return read(f"{part}-images-idx3-ubyte.gz", 16).reshape(len(labels), -1), labels


def add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--repeats", type=int, default=7, help="timings of each job (default 7)")
    parser.add_argument(
        "--fashion-mnist",
        type=Path,
        default=Path("/usr/share/datasets/fashion-mnist"),
        metavar="DIR",
        help="the gzipped IDX files (default: Debian's dataset-fashion-mnist)",
    )
    parser.add_argument(
        "--uci",
        type=Path,
        metavar="DIR",
        help="NPZ files of tables X, classes y, and each split's row numbers in train and test",
    )
    parser.add_argument(
        "--cifar10-sample",
        type=Path,
        metavar="FILE",
        help="NPZ of each class's first 200 training and 100 test images: X, y, X_test, y_test",
    )
