"""`make gpu-check`: builds, tests, sanitizes and benchmarks on the GPU at hand, offline.

Writes seven files into the folder given. Each step has a time limit, and together they come to
under eight minutes. A step that fails does not stop the later ones.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import torch

ROOT = Path(__file__).absolute().parent.parent
WORK = ROOT / "build" / "gpu"
TOTAL_SECONDS = 470


@dataclass
class Step:
    name: str
    log: str
    command: list[str]
    seconds: float  # At most, and less if the total is nearly spent.
    needs_gpu: bool = True


def steps(rehearsal: bool) -> list[Step]:
    """A rehearsal runs the same commands on the CPU."""
    device = "cpu" if rehearsal else "cuda"
    python = [sys.executable, "-m"]
    install = [
        "pip",
        "install",
        "-v",
        "--no-index",
        "--no-build-isolation",
        "--no-deps",
        "--upgrade",
    ]
    install += [
        "--target",
        str(WORK / "site"),
        f"--config-settings=build-dir={WORK / 'build'}",
        ".",
    ]
    bench = [*python, "benchmarks", "--device", device, "--seconds", "0.05"]
    bench += ["--no-peers"] * rehearsal  # A GPU machine need not have the CPU's peers.
    sanitizer = shutil.which("compute-sanitizer") or str(
        Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin", "compute-sanitizer")
    )
    return [
        Step("build", "build.log", [*python, *install], 200, needs_gpu=False),
        Step("self-check", "tests.log", [*python, "torchnms"], 20),
        Step("tests", "tests.log", [*python, "pytest", "-q", "-n", "4", "--backends", device], 110),
        *(
            Step(
                tool,
                "sanitizer.log",
                [sanitizer, f"--tool={tool}", "--error-exitcode=1", *python, "tests.smoke", device],
                30,
            )
            for tool in ("memcheck", "racecheck", "synccheck", "initcheck")
        ),
        Step(
            "benchmarks",
            "benchmarks.md",
            [*bench, "--suites", "recorded", "heads", "matrices", "interfaces"],
            70,
        ),
        Step(
            "kernel times",
            "kernels.md",
            [
                *bench,
                "--kernels",
                "--no-peers",
                "--suites",
                "recorded",
                "heads",
                "scaling",
                "--match",
                "0.5$|score|^1,000,000",
            ],
            40,
        ),
        Step(
            "more benchmarks",
            "more-benchmarks.md",
            [*bench, "--suites", "scaling", "options", "variants", "rotated", "soft", "shapes"],
            120,
        ),
    ]


def run(step: Step, folder: Path, environment: dict[str, str], seconds: float) -> str:
    if not shutil.which(step.command[0]):
        return f"NOT RUN: {Path(step.command[0]).name} was not found"
    if seconds < 3:
        return "NOT RUN: no time left"
    if step.log == "sanitizer.log":  # Torch's allocator would hide an overrun.
        environment = {**environment, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    start = time.monotonic()
    with open(folder / step.log, "a") as log:
        print(f"\n## {step.name}\n", file=log, flush=True)
        process = subprocess.Popen(
            step.command, cwd=ROOT, env=environment, stdout=log, stderr=log, start_new_session=True
        )
        try:
            code = process.wait(seconds)
        except subprocess.TimeoutExpired:
            return f"FAILED: stopped after {seconds:.0f} s"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    return f"FAILED: exit status {code}" if code else f"ok, {time.monotonic() - start:.0f} s"


def main(folder: Path, rehearsal: bool) -> int:
    deadline = time.monotonic() + TOTAL_SECONDS
    has_gpu = torch.cuda.is_available()
    environment = {
        **os.environ,
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(WORK / "site"), os.getenv("PYTHONPATH")])),
        "TORCH_CUDA_ARCH_LIST": "{}.{}".format(
            *torch.cuda.get_device_capability() if has_gpu else (9, 0)
        ),
        "TQDM_DISABLE": "1",
    }
    folder.mkdir(parents=True, exist_ok=True)
    plan = steps(rehearsal)
    for step in plan:
        (folder / step.log).unlink(missing_ok=True)
    card = torch.cuda.get_device_name() if has_gpu else "no GPU"
    lines = [f"{card}; torch {torch.__version__}" + "; REHEARSAL on the CPU" * rehearsal]
    print(lines[0])
    for step in plan:
        if step.needs_gpu and not (has_gpu or rehearsal):
            outcome = "NOT RUN: torch sees no GPU"
        elif step.needs_gpu and not lines[1].startswith("build: ok"):
            outcome = "NOT RUN: the build failed"
        else:
            outcome = run(step, folder, environment, min(step.seconds, deadline - time.monotonic()))
        lines.append(f"{step.name}: {outcome}")
        print(lines[-1], flush=True)
        (folder / "summary.txt").write_text("\n".join(lines) + "\n")
    return int(not all(": ok" in line for line in lines[1:]))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).absolute(), "--rehearse" in sys.argv[2:]))
