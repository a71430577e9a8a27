import numpy as np
import pytest
from ops.decompositions.harness import F, draw, first_in_ci


def detections(n, style="unit", seed=0):
    """The style "halves" gives equal scores, boxes without area, and overlaps at a threshold."""
    return {"boxes": draw(n, 4, style=style, seed=seed), "scores": draw(n, style=style, seed=seed)}


def limits(most, iou, score):
    return {"max_output_size": np.int32(most), "iou_threshold": F(iou), "score_threshold": F(score)}


SAMPLES = [
    detections(n, style) | limits(*values)
    for n, style in [(40, "unit"), (60, "halves"), (30, "mixed"), (1, "unit"), (0, "unit")]
    for values in [(10, 0.25, -np.inf), (100, 0.5, 0.5), (3, 0, 0), (0, 1, 0), (5, 0.5, 99)]
]


def test_plain(agrees):
    spoiled = SAMPLES[0] | {"scores": np.resize(F([np.nan, np.inf, 1, -np.inf]), 40)}
    agrees("NonMaxSuppressionV3", [*SAMPLES, spoiled, SAMPLES[0] | limits(2**31 - 1, 0.5, 0)])
    agrees("NonMaxSuppressionV2", [detections(20, "mixed")], max_output_size=9, iou_threshold=0.1)


def test_padded(agrees):
    agrees("NonMaxSuppressionV4", SAMPLES, pad_to_max_output_size=True)


@pytest.mark.parametrize("padded", first_in_ci([False, True]))
def test_soft(agrees, padded):
    samples = [sample | {"soft_nms_sigma": F(sigma)} for sample in SAMPLES for sigma in (0.37, 0)]
    agrees("NonMaxSuppressionV5", samples, pad_to_max_output_size=padded)


@pytest.mark.parametrize("switch", first_in_ci([False, True]))
def test_combined(agrees, switch):
    samples = [
        {
            "boxes": draw(batch, n, kinds, 4, style="unit") * F(1.4) - F(0.2),
            "scores": draw(batch, n, classes),
            "max_output_size_per_class": np.int32(per_class),
            "max_total_size": np.int32(most),
            "iou_threshold": F(iou),
            "score_threshold": F(score),
        }
        for batch, n, kinds, classes in [
            (3, 30, 1, 4),
            (2, 9, 3, 3),
            (1, 1, 1, 1),
            (2, 0, 1, 2),
            (0, 5, 1, 2),
        ]
        for per_class, most, iou, score in [
            (3, 7, 0.3, 0),
            (50, 40, 0.1, -np.inf),
            (2, 30, 0.5, 1),
            (9, 20, 1, -2),
        ]
    ]
    agrees("CombinedNonMaxSuppression", samples, pad_per_class=switch, clip_boxes=not switch)
