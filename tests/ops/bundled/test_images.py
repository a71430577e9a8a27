import numpy as np
import pytest
from ops.bundled.comparing import (
    agrees,
    assert_same,
    bundled,
    generators,
    pick,
    size,
    spoil,
    values,
)

F = np.float32


def detections(rng):
    batch, anchors, classes = size(rng, 3), size(rng, 60), size(rng, 5)
    boxes = rng.uniform(-0.2, 1.2, (batch, anchors, pick(rng, 1, classes), 4)).astype(F)
    scores = rng.normal(0, 1, (batch, anchors, classes)).astype(F)
    if rng.random() < 0.5:  # equal scores, boxes without area, and overlaps right at a threshold
        boxes, scores = np.round(boxes * 4) / 4, np.round(scores * 2) / 2
    if rng.random() < 0.3:
        boxes, scores = spoil(rng, boxes), spoil(rng, scores)
    return {
        "boxes": boxes,
        "scores": scores,
        "max_output_size_per_class": pick(rng, 1, 3, 10, 100),
        "max_total_size": pick(rng, 1, 7, 40, 400),
        "iou_threshold": pick(rng, 0.0, 0.1, 0.25, 0.5, 1.0),
        "score_threshold": pick(rng, -np.inf, -np.inf, 0.0, 0.5, np.nan),
        "pad_per_class": pick(rng, False, True),
        "clip_boxes": pick(rng, False, True),
    }


def test_non_max_suppression_is_tensorflows_even_in_the_order_of_ties():
    for rng in generators(400):
        assert agrees("CombinedNonMaxSuppression", **detections(rng))


@pytest.mark.parametrize(
    "change",
    [
        {"max_output_size_per_class": 0},
        {"max_output_size_per_class": -1},
        {"max_total_size": 0},
        {"max_total_size": [1]},
        {"iou_threshold": 1.5},
        {"iou_threshold": np.nan},
        {"boxes": np.zeros((1, 4, 2, 4), F)},
        {"boxes": np.zeros((1, 4, 1, 5), F)},
        {"boxes": np.zeros((2, 4, 1, 4), F)},
        {"scores": np.zeros((1, 5, 3), F)},
    ],
)
def test_non_max_suppression_refuses(change):
    valid = detections(np.random.default_rng(0))
    valid |= {"boxes": np.zeros((1, 4, 1, 4), F), "scores": np.zeros((1, 4, 3), F)}
    assert agrees("CombinedNonMaxSuppression", **valid)
    assert not agrees("CombinedNonMaxSuppression", **valid | change)


def crops(rng):
    shape = rng.integers(1, 4), size(rng, 9), size(rng, 9), pick(rng, 0, 1, 3, 3, 8, 37)
    count = size(rng, 6)
    boxes = rng.uniform(-0.3, 1.3, (count, 4)).astype(F)
    return {
        "image": values(rng, shape, pick(rng, "float32", "float64", "uint8", "int8")),
        "boxes": pick(rng, boxes, np.round(boxes * 4) / 4, spoil(rng, boxes, 0.02)),
        "box_ind": rng.integers(0, shape[0], count, "int32") + pick(rng, *[0] * 18, -1, 1),
        "crop_size": np.int32([size(rng, 7), size(rng, 7)]),
        "method": pick(rng, "bilinear", "nearest"),
        "extrapolation_value": pick(rng, 0.0, -7.5, np.inf),
    }


def test_crop_and_resize():
    results = [agrees("CropAndResize", **crops(rng)) for rng in generators(500)]
    assert 250 < sum(results) < 480


@pytest.mark.parametrize("method", ["bilinear", "nearest"])
def test_a_box_so_large_that_its_coordinates_overflow_is_outside_the_image(method):
    # TensorFlow's kernel turns the NaN into an index.
    boxes = F([[-3e38, -3e38, 3e38, 3e38]])
    result = bundled("CropAndResize")(
        np.ones((1, 4, 4, 1), F), boxes, [0], [3, 3], method=method, extrapolation_value=5.0
    )
    assert_same(result, np.full((1, 3, 3, 1), 5, F))


def test_the_last_pixel_of_an_image_too_wide_for_a_float_index():
    image = np.zeros((1, 1, 2**24 + 4, 1), "uint8")
    image[0, 0, -1] = 9
    assert bundled("CropAndResize")(image, F([[0, 1, 0, 1]]), [0], [1, 1]).item() == 9


def window(rng, most):
    return [1, *(int(n) for n in rng.integers(1, most + 1, 2)), 1]


def image(rng, *dtypes):
    shape = size(rng, 3), size(rng, 10), size(rng, 10), pick(rng, size(rng, 4), size(rng, 40))
    return values(rng, shape, pick(rng, *dtypes))


def test_max_pool_with_argmax():
    results = [
        agrees(
            "MaxPoolWithArgmax",
            input=image(rng, "float32", "float64", "uint8"),
            ksize=window(rng, 5),
            strides=window(rng, 4),
            padding=pick(rng, "SAME", "VALID"),
            Targmax=pick(rng, "int32", "int64"),
            include_batch_in_index=pick(rng, False, True),
        )
        for rng in generators(400)
    ]
    assert 250 < sum(results) < 390


@pytest.mark.parametrize(
    ("ksize", "strides", "accepted"),
    [
        ([1, 2**31 - 1, 2, 1], [1, 1, 1, 1], True),
        ([1, 2, 2, 1], [1, 2**31 - 1, 1, 1], True),
        ([1, 1, 1, 2], [1, 2, 2, 2], True),
        ([1, 1, 1, 1], [1, 1, 1, -1], True),
        ([1, 1, 1, 2], [1, 1, 1, 1], False),
        ([1, 1, 1, 3], [1, 1, 1, 3], False),
        ([1, 2, 1, 2], [1, 1, 1, 2], False),
        ([1, 1, 1, 0], [1, 1, 1, 0], False),
        ([2, 1, 1, 1], [1, 1, 1, 1], False),
        ([1, 1, 1, 1], [2, 1, 1, 1], False),
        ([1, 0, 1, 1], [1, 1, 1, 1], False),
        ([1, 1, 1, 1], [1, 1, 0, 1], False),
        ([1, 2**31, 1, 1], [1, 1, 1, 1], False),
        ([1, 1, 1, 1, 1], [1, 1, 1, 1], False),
    ],
)
def test_unusual_pooling_windows(ksize, strides, accepted):
    x = np.arange(24, dtype=F).reshape(1, 3, 2, 4)
    attrs = {"ksize": ksize, "strides": strides, "padding": "SAME"}
    assert agrees("MaxPoolWithArgmax", input=x, **attrs) == accepted


def test_extract_image_patches():
    results = [
        agrees(
            "ExtractImagePatches",
            images=image(rng, "float32", "float16", "uint8", "int64", "complex128"),
            ksizes=window(rng, 4),
            strides=window(rng, 4),
            rates=window(rng, pick(rng, 1, 3)),
            padding=pick(rng, "SAME", "VALID"),
        )
        for rng in generators(400)
    ]
    assert 250 < sum(results) < 390


@pytest.mark.parametrize("attr", ["ksizes", "strides", "rates"])
@pytest.mark.parametrize("value", [[2, 1, 1, 1], [1, 1, 1, 2], [1, 0, 1, 1], [1, 1, 2**31, 1]])
def test_extract_image_patches_refuses(attr, value):
    attrs = dict.fromkeys(["ksizes", "strides", "rates"], [1] * 4) | {attr: value}
    x = np.ones((1, 4, 4, 2), F)
    assert not agrees("ExtractImagePatches", images=x, padding="SAME", **attrs)


def test_inputs_large_enough_for_several_threads():
    rng = np.random.default_rng(0)
    image = rng.normal(size=(2, 61, 47, 9)).astype("f")
    window = {"strides": [1, 2, 1, 1], "padding": "SAME"}
    assert agrees("ExtractImagePatches", images=image, ksizes=[1, 3, 3, 1], rates=[1] * 4, **window)
    assert agrees("Erf", x=image, atol=1e-6)
