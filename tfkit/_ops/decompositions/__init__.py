"""Decompositions that come with tfkit: ops that LiteRT lacks, written in ops that it has.

Each is a function like those that `Op.register_decomposition` takes. Importing this module imports
none of them, and so neither TensorFlow nor NumPy.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])

_OPS = {
    "arithmetic": "Abs Add AddV2 ArgMax ArgMin ClipByValue Cumsum Equal EuclideanNorm FloorDiv "
    "FloorMod Greater GreaterEqual Less LessEqual Max Maximum Mean Min Minimum Mul Neg NotEqual "
    "Pow RealDiv Relu6 Sign Square Sub Sum TruncateMod",
    "bits": "BitwiseAnd BitwiseOr BitwiseXor Invert LeftShift RightShift",
    "blocks": "BatchToSpaceND SpaceToBatchND",
    "color": "AdjustContrastv2 AdjustHue AdjustSaturation HSVToRGB RGBToHSV",
    "complex_numbers": "Angle Complex Conj ConjugateTranspose Exp",
    "diagonals": "MatrixDiagPartV3 MatrixDiagV3 MatrixSetDiagV3",
    "elementary": "Acos Acosh Asin Asinh Atan Atanh Cosh Expm1 Log1p Sinh Tan",
    "elimination": "Cholesky Cross LogMatrixDeterminant MatrixDeterminant MatrixInverse "
    "MatrixSolve MatrixTriangularSolve",
    "factorizations": "Qr SelfAdjointEigV2 Svd",
    "fourier": "FFT FFT2D FFT3D IFFT IFFT2D IFFT3D IRFFT IRFFT2D IRFFT3D RFFT RFFT2D RFFT3D",
    "gamma": "Betainc Digamma Igamma Igammac Lgamma",
    "mediapipe": "Convolution2DTransposeBias MaxPoolingWithArgmax2D MaxUnpooling2D",
    "products": "BatchMatMulV2 Einsum MatMul",
    "ragged": "CTCGreedyDecoder RaggedRange RaggedTensorToTensor",
    "resizing": "ResizeArea ResizeBicubic ResizeBilinear ResizeNearestNeighbor ScaleAndTranslate",
    "scans": "Cumprod CumulativeLogsumexp",
    "searching": "HistogramFixedWidth InTopKV2 LowerBound UniqueWithCounts UpperBound",
    "segments": "Bincount DenseBincount DynamicPartition RaggedBincount SegmentMax SegmentMean "
    "SegmentMin SegmentProd SegmentSum SparseSegmentMean SparseSegmentSqrtN SparseSegmentSum "
    "TensorScatterMax TensorScatterMin TensorScatterSub UnsortedSegmentSum",
    "slicing": "ConcatV2 EnsureShape GatherNd GatherV2 Identity MirrorPad Pack Pad PadV2 "
    "ReverseV2 Roll SelectV2 ShapeN Slice Split SplitV StridedSlice Tile Transpose Unpack",
    "special": "BesselI0 BesselI0e BesselI1 BesselI1e Erf Erfc Erfinv Ndtri",
    "suppression": "CombinedNonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 "
    "NonMaxSuppressionV4 NonMaxSuppressionV5",
    "warping": "CropAndResize ImageProjectiveTransformV2 ImageProjectiveTransformV3",
    "windows": "AvgPool3D DepthwiseConv2dNative Dilation2D ExtractImagePatches "
    "ExtractVolumePatches MaxPool3D MaxPoolWithArgmax",
}
MODULES = {op: module for module, ops in _OPS.items() for op in ops.split()}

_UNCHECKED = {
    "MatrixInverse MatrixSolve": "a singular matrix gives huge numbers, inf or nan",
    "EnsureShape": "a tensor of another shape passes",
    "UnsortedSegmentSum": "a segment id out of range is ignored",
    "FloorDiv FloorMod TruncateMod": "an integer divided by zero gives an arbitrary number",
    "Bincount DenseBincount RaggedBincount": "a negative value is left uncounted",
    "SegmentMax SegmentMean SegmentMin SegmentProd SegmentSum SparseSegmentMean "
    "SparseSegmentSqrtN SparseSegmentSum": "negative or unsorted segment ids are accepted",
    "TensorScatterMax TensorScatterMin TensorScatterSub": "an index out of range is ignored",
    "DynamicPartition": "a row whose partition is out of range is dropped",
    "HistogramFixedWidth": "nan, or an empty range, gives arbitrary counts",
    "CropAndResize": "a box that is not finite gives the extrapolation value",
    "CombinedNonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 "
    "NonMaxSuppressionV5": "a threshold or a size out of range is used as it is",
    "CTCGreedyDecoder": "a sequence length past the last step counts as the last step",
    "RaggedRange": "a step of zero gives arbitrary rows",
    "RaggedTensorToTensor": "row splits or row ids that are out of order give arbitrary rows",
    "ScaleAndTranslate": "a scale that is not positive gives arbitrary pixels",
    "IRFFT IRFFT2D IRFFT3D RFFT RFFT2D RFFT3D": "an input too short for fft_length is padded",
}
# Invalid inputs that TensorFlow's kernel refuses. Builtins have no way to raise an error.
UNCHECKED = {op: outcome for ops, outcome in _UNCHECKED.items() for op in ops.split()}

_functions: dict[str, Callable[..., Any]] = {}


class Declined(Exception):
    """A decomposition can't be exact for this node. The message says why."""


def decomposes(*ops: str) -> Callable[[_Function], _Function]:
    """Marks a function as the bundled decomposition of these ops, which `MODULES` must list."""

    def register(function: _Function) -> _Function:
        _functions.update(dict.fromkeys(ops, function))
        return function

    return register


def bundled_decomposition(name: str) -> Callable[..., Any] | None:
    if name not in MODULES:
        return None
    importlib.import_module(f"{__name__}.{MODULES[name]}")
    return _functions[name]
