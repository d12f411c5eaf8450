"""What the CUDA engine does on each recording, by the emulator: `python -m tests.counts [folder]`.

These are counts, not times.
"""

import sys
from pathlib import Path

import torchnms
from benchmarks.scenes import RECORDINGS, recordings

from .emulation import COUNTERS, H100, emulator


def main(folder):
    print(f"| Input | {' | '.join(name.replace('_', ' ') for name in COUNTERS)} |")
    print("|---" * (len(COUNTERS) + 1) + "|")
    with emulator("shipped").installed(multiprocessors=H100) as machine:

        def report(name):
            print(f"| {name} | {' | '.join(f'{n:,}' for n in machine.counters.values())} |")

        for name, scene in recordings(folder).items():
            torchnms.nms(scene.boxes, scene.scores, 0.5, scene.labels)
            report(name)
        for name, head in recordings(folder, dense=True).items():
            for score in (0.25, 0.001):
                torchnms.multiclass_nms(head.boxes, head.scores, 0.5, score, 300)
                report(f"{name}, score {score}")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else RECORDINGS)
