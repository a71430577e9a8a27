import numpy as np
import pytest
import tensorflow as tf
from ops.decompositions.harness import F, declines, draw, first_in_ci

SHAPES = [(2, 7, 9, 3), (1, 4, 5, 1), (1, 16, 6, 2), (0, 7, 9, 3)]
CLOSE = {"atol": 3e-6}


def images(name, shapes=SHAPES, **options):
    return [{name: draw(*shape, **options)} for shape in shapes]


@pytest.mark.parametrize("padding", first_in_ci(["SAME", "VALID"]))
@pytest.mark.parametrize("op", ["MaxPool3D", "AvgPool3D"])
def test_pooling_volumes(agrees, op, padding):
    volumes = images("input", [(2, 5, 6, 7, 2), (1, 3, 2, 4, 1), (3, 5, 6, 7, 2)])
    agrees(op, volumes, ksize=[1, 3, 2, 4, 1], strides=[1, 2, 3, 1, 1], padding=padding, **CLOSE)


def test_pooling_with_channels_first(agrees):
    def reference(input, **_):
        y = tf.nn.max_pool3d(np.moveaxis(input, 1, -1), [2, 3, 1], [1, 2, 2], "SAME")
        return np.moveaxis(y, -1, 1)

    options = {"ksize": [1, 1, 2, 3, 1], "strides": [1, 1, 1, 2, 2], "padding": "SAME"}
    volumes = images("input", [(2, 3, 4, 5, 6)])
    agrees("MaxPool3D", volumes, reference=reference, data_format="NCDHW", **options)


@pytest.mark.parametrize("padding", first_in_ci(["SAME", "VALID"]))
def test_windows(agrees, padding):
    options = {"strides": [1, 2, 1, 1], "padding": padding}
    rates = [1, 1, 2, 1]
    agrees("ExtractImagePatches", images("images"), ksizes=[1, 3, 2, 1], rates=rates, **options)
    ties = images("input", SHAPES[:3], style="halves")
    ties[1]["input"].flat[[0, 1, 7, 13]] = -np.inf, -np.inf, np.nan, np.inf
    with_batch = {"include_batch_in_index": padding == "SAME"}
    agrees("MaxPoolWithArgmax", ties, ksize=[1, 3, 2, 1], **with_batch, **options)
    samples = [{"input": draw(*s), "filter": draw(k, 2, s[3])} for s in SHAPES for k in (4, 1)]
    agrees("Dilation2D", samples, rates=rates, **options)


def test_patches_of_large_integers(agrees):
    sample = {"images": draw(1, 4, 4, 2, dtype="int64") + 2**50}
    agrees(
        "ExtractImagePatches",
        [sample],
        ksizes=[1, 2, 2, 1],
        strides=[1] * 4,
        rates=[1] * 4,
        padding="SAME",
    )


@pytest.mark.parametrize("padding", first_in_ci(["SAME", "VALID", "EXPLICIT"]))
def test_depthwise_convolution(agrees, padding):
    samples = [
        {"input": draw(*s), "filter": draw(3, k, s[3], k)} for s in SHAPES[:3] for k in (2, 1)
    ]
    amounts = [0, 0, 1, 2, 0, 3, 0, 0] if padding == "EXPLICIT" else []
    options = {"strides": [1, 2, 2, 1], "padding": padding, "explicit_paddings": amounts}
    agrees("DepthwiseConv2dNative", samples, **options, **CLOSE)


@pytest.mark.parametrize("size", first_in_ci([[5, 11], [1, 301]]))
@pytest.mark.parametrize(
    ("corners", "centers"), first_in_ci([(True, False), (False, False), (False, True)])
)
def test_resizing(agrees, size, corners, centers):
    samples = images("images", [*SHAPES, (1, 1, 1, 1), (1, 3, 777, 1)])
    options = {"size": size, "align_corners": corners, **CLOSE}
    agrees("ResizeBicubic", samples, half_pixel_centers=centers, **options)
    if not centers:
        agrees("ResizeArea", samples, **options)


def test_resizing_bytes_to_a_computed_size(agrees):
    x = draw(1, 6, 5, 3, dtype="uint8")
    agrees("ResizeArea", [{"images": x, "size": np.int32(s)} for s in ([4, 9], [2, 1])], **CLOSE)


@pytest.mark.parametrize(
    "kernel",
    first_in_ci(
        [
            "lanczos1",
            "lanczos3",
            "lanczos5",
            "gaussian",
            "box",
            "triangle",
            "keyscubic",
            "mitchellcubic",
        ]
    ),
)
def test_scaling_and_translating(agrees, kernel):
    moves = [([0.7, 1.3], [0, 0]), ([2, 0.25], [1.5, -1]), ([0.1, 1], [0, 9])]
    samples = [
        {"images": draw(*shape), "scale": F(scale), "translation": F(shift)}
        for shape in SHAPES
        for scale, shift in moves
    ]
    options = {"kernel_type": kernel, "antialias": kernel not in ("lanczos5", "keyscubic")}
    agrees("ScaleAndTranslate", samples, size=[5, 8], **options, **CLOSE)


@pytest.mark.parametrize(
    ("method", "size"),
    first_in_ci([("bilinear", [4, 7]), ("nearest", [5, 4]), ("bilinear", [1, 2])]),
)
def test_crops(agrees, method, size):
    boxes = np.concatenate(
        [draw(9, 4, style="unit") * 1.4 - 0.2, draw(40, 4, style="halves") / 3, [[0, 0, 1, 1]]]
    )
    samples = [
        {
            "image": draw(*shape),
            "boxes": F(boxes[:n]),
            "box_ind": np.arange(n, dtype="i") % shape[0],
        }
        for shape in SHAPES[:3]
        for n in (50, 0)
    ]
    agrees(
        "CropAndResize", samples, crop_size=size, method=method, extrapolation_value=7.0, **CLOSE
    )


@pytest.mark.parametrize("fill", first_in_ci(["CONSTANT", "REFLECT", "WRAP", "NEAREST"]))
@pytest.mark.parametrize("interpolation", first_in_ci(["NEAREST", "BILINEAR"]))
def test_projective_transforms(agrees, interpolation, fill):
    transforms = [
        draw(2, 8) * F([1, 1, 9, 1, 1, 9, 0.01, 0.01]),
        F([[1, 0, -2.5, 0, -1, 0.5, 0, 0]]),
        F([[3, 0, -20, 0, 4, -14, 0, 0], [1, 0, 0, 0, 1, 0, -0.25, 0]]),
    ]
    samples = [{"images": draw(2, *s[1:]), "transforms": t} for s in SHAPES for t in transforms]
    options = {"output_shape": [8, 13], "interpolation": interpolation, "fill_mode": fill}
    agrees("ImageProjectiveTransformV3", samples, fill_value=3.0, atol=2e-5, **options)


def test_transforming_integers(agrees):
    sample = {
        "images": draw(1, 5, 5, 1, dtype="uint8"),
        "transforms": F([[1, 0, 0.5, 0, 1, -1, 0, 0]]),
    }
    options = {"output_shape": [5, 5], "interpolation": "BILINEAR"}
    agrees("ImageProjectiveTransformV2", [sample], **options)
    wide = sample | {"images": draw(1, 5, 5, 1, dtype="int64")}
    declines("ImageProjectiveTransformV2", r"2\*\*24", wide, **options)


def test_colors(agrees):
    styles = "unit", "halves", "mixed", "zeros", "large"
    samples = [{"images": draw(2, 5, 9, 3, style=style)} for style in styles]
    samples.append({"images": draw(0, 2, 2, 3)})
    agrees("RGBToHSV", samples, **CLOSE)
    agrees("HSVToRGB", samples[:3], **CLOSE)
    for op, name, values in (
        ("AdjustHue", "delta", [0.1, -0.7]),
        ("AdjustSaturation", "scale", [1.5, 0.2, 0]),
        ("AdjustContrastv2", "contrast_factor", [1.5]),
    ):
        agrees(op, [sample | {name: F(v)} for sample in samples for v in values], **CLOSE)


@pytest.mark.parametrize("padding", first_in_ci(["SAME", "VALID"]))
def test_patches_of_volumes(agrees, padding):
    options = {"ksizes": [1, 3, 2, 2, 1], "strides": [1, 2, 1, 3, 1], "padding": padding}
    agrees("ExtractVolumePatches", images("input", [(2, 5, 4, 7, 2)]), **options)


@pytest.mark.parametrize(
    ("corners", "centers"), first_in_ci([(False, False), (True, False), (False, True)])
)
def test_resizing_integers(agrees, corners, centers):
    options = {"size": [13, 3], "align_corners": corners, "half_pixel_centers": centers}
    agrees("ResizeNearestNeighbor", images("images", SHAPES[:3], dtype="int64"), **options)
    agrees("ResizeBilinear", images("images", SHAPES[:3], dtype="uint8"), **options, **CLOSE)
