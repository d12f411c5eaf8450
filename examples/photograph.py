"""Runs a pretrained detector on a photograph and draws its boxes before and after NMS."""

from detector import Detector, parse_arguments
from drawing import draw

import torchnms


def main() -> None:
    options = parse_arguments(__doc__, "photograph.png")
    boxes, scores = Detector(options.queries)(options.photograph)
    found = torchnms.multiclass_nms(boxes[None], scores[None], 0.3, options.score, 100)
    kept, kept_scores, kept_labels = (x[0, : found.counts[0]] for x in found[:3])
    for box, score, label in zip(kept.round().tolist(), kept_scores, kept_labels, strict=True):
        print(f"{options.queries[label]}: {score:.2f} at {box}")
    anchors, labels = (scores > options.score).nonzero(as_tuple=True)
    panels = {"Before": (boxes[anchors], labels), "After": (kept, kept_labels)}
    draw(panels, options.output, options.photograph)


if __name__ == "__main__":
    main()
