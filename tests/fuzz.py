"""The long differential run: `python -m tests.fuzz`. A failure names the seed that repeats it."""

import argparse
import faulthandler
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch
from tqdm import tqdm

from .cases import FUNCTIONS, check, draw_case
from .emulation import BACKENDS, using

CHUNK = 700


def run_chunk(backend, stop, start):
    torch.set_num_threads(1)
    has_limits = "-" in backend
    failures = []
    multiprocessors = 1 + start // CHUNK % 9
    with using(backend, start, multiprocessors):
        for seed in range(start, min(start + CHUNK, stop)):
            faulthandler.dump_traceback_later(300, exit=True)  # A hang ends the run.
            function = FUNCTIONS[seed % len(FUNCTIONS)]
            largest = (
                1500 if seed % 499 == 0 else 300 if seed % (3 if has_limits else 31) == 0 else 36
            )
            try:
                check(
                    function,
                    "cuda" if backend == "cuda" else "cpu",
                    **draw_case(function, seed, largest),
                )
            except Exception:
                failures.append(f"{function}: --first {seed} --cases 1\n{traceback.format_exc(-2)}")
    faulthandler.cancel_dump_traceback_later()
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1_000_000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--backend", default="cpu", choices=BACKENDS)
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    stop = options.first + options.cases
    starts, failed = range(options.first, stop, CHUNK), 0
    with ProcessPoolExecutor(options.jobs) as pool:
        chunks = pool.map(partial(run_chunk, options.backend, stop), starts)
        for failures in tqdm(chunks, total=len(starts), disable=None):
            failed += len(failures)
            for failure in failures:
                tqdm.write(failure)
    print(f"{options.cases - failed} passed, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
