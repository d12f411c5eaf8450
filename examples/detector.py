"""A pretrained open-vocabulary detector, OWL-ViT. Needs `pip install transformers`.

The first run downloads about 600 MB from Hugging Face.
"""

import argparse
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor


class Detector:
    def __init__(self, queries: list[str], name: str = "google/owlvit-base-patch32") -> None:
        from transformers import OwlViTForObjectDetection, OwlViTProcessor

        self.processor = OwlViTProcessor.from_pretrained(name)
        self.model = OwlViTForObjectDetection.from_pretrained(name).eval()
        self.queries = queries

    @torch.no_grad()
    def __call__(self, image: Image.Image) -> tuple[Tensor, Tensor]:
        """A dense head: xyxy boxes [A, 4] in the image's pixels, and scores [A, queries]."""
        output = self.model(
            **self.processor(text=[self.queries], images=image, return_tensors="pt")
        )
        centres, sides = (output.pred_boxes[0] * torch.tensor(image.size * 2)).split(2, 1)
        return torch.cat([centres - sides / 2, centres + sides / 2], 1), output.logits[0].sigmoid()


def parse_arguments(description: str | None, output: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("photograph", type=lambda path: Image.open(path).convert("RGB"))
    parser.add_argument("queries", nargs="+", help='what to look for, such as "a face"')
    parser.add_argument("--score", type=float, default=0.1)
    parser.add_argument("--output", type=Path, default=Path(output))
    return parser.parse_args()
