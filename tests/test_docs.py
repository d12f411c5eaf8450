"""The manual's snippets, the examples and the benchmark's own checks."""

import re

import pytest
import torch

import torchnms
from benchmarks import harness, nms_suites, report
from benchmarks.checks import WrongResult, check_greedy
from benchmarks.scenes import ordinary

from .emulation import ROOT
from .processes import run_code, run_python

SNIPPETS = re.compile(r"```python\n(.*?)```", re.S)
PAGES = [
    pytest.param(
        p, marks=[pytest.mark.slow] if "torch.compile(" in p.read_text() else [], id=p.name
    )
    for p in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if SNIPPETS.search(p.read_text())
]


@pytest.mark.parametrize("page", PAGES)
def test_snippets_run(page, tmp_path):
    """From a file, where TorchScript can find their source."""
    code = "\n".join(SNIPPETS.findall(page.read_text()))
    script = tmp_path / "page.py"
    script.write_text(f"import os\nos.chdir({str(tmp_path)!r})\n{code}\nprint('reached the end')")
    assert "reached the end" in run_python(script)


def test_demo(tmp_path):
    output = run_python("examples/demo.py", "--output", tmp_path / "demo.png")
    assert output.count("keeps 1089") == 2
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")


def test_sliced_example_joins_an_object_that_slices_cut():
    code = """
        import sys, torch
        sys.path.insert(0, "examples")
        from PIL import Image
        from sliced import detect_in_slices, merge

        def detect(part):
            box = torch.tensor([part.getbbox()]).float()
            return box, (box[:, 2:] - box[:, :2]).prod(1, keepdim=True)

        image = Image.new("L", (1500, 1000))
        image.paste(255, (600, 300, 900, 800))
        pieces = detect_in_slices(detect, image, 0.5)
        print(len(pieces[0]), merge(*pieces)[0].tolist())
    """
    assert run_code(code).strip() == "6 [[600.0, 300.0, 900.0, 800.0]]"


def test_the_benchmark_refuses_wrong_results():
    scene = ordinary(500)
    keep = torchnms.nms(scene.boxes, scene.scores, 0.5)
    for wrong in (keep[:-1], keep.flip(0), torchnms.nms(scene.boxes, scene.scores, 0.6)):
        with pytest.raises(WrongResult):
            check_greedy(scene, wrong, 0.5)


def test_the_benchmark_notes_a_peer_that_differs(set_threads):
    case = nms_suites.nms_case("small", ordinary(100))
    case.peers = {"lazy": lambda scene: lambda: torch.arange(3)}
    assert "lazy gives another result" in report.table("title", [harness.run(case, "cpu", 0.001)])
