"""Ops that come with tfkit. They are written with the public API, to copy and change."""

MODULES = {
    "Cholesky": "cholesky",
    "CombinedNonMaxSuppression": "combined_non_max_suppression",
    "CropAndResize": "crop_and_resize",
    "Erf": "erf",
    "ExtractImagePatches": "extract_image_patches",
    "IRFFT": "irfft",
    "LinearFilter": "linear_filter",
    "MatrixInverse": "matrix_inverse",
    "MatrixSolve": "matrix_solve",
    "MaxPoolWithArgmax": "max_pool_with_argmax",
    "SimpleOperation": "simple_operation",
    "StringLower": "string_lower",
    "StringSplitV2": "string_split_v2",
    "TemplatizedOperation": "templatized_operation",
}
_GROUPS = {
    "lists.batches": "TensorListConcatV2 TensorListGather TensorListScatterIntoExistingList "
    "TensorListScatterV2 TensorListSplit",
    "lists.sizes": "EmptyTensorList TensorListElementShape TensorListLength TensorListPopBack "
    "TensorListPushBack TensorListResize",
    "lists.steps": "TensorListFromTensor TensorListGetItem TensorListReserve TensorListSetItem "
    "TensorListStack",
    "ragged.counts": "Bincount DenseBincount RaggedBincount",
    "ragged.padding": "RaggedTensorToTensor",
    "tables.lookup": "HashTableV2 LookupTableFindV2 LookupTableImportV2 LookupTableSizeV2",
    "text.hashing": "SparseCross StringToHashBucketFast StringToHashBucketStrong",
    "text.joining": "ReduceJoin StringJoin StringNGrams",
    "text.numbers": "AsString StringToNumber",
    "text.regex": "StaticRegexFullMatch StaticRegexReplace",
    "text.slicing": "StringLength StringStrip Substr",
    "text.unicode": "UnicodeDecode UnicodeEncode",
}
MODULES |= {name: module for module, names in _GROUPS.items() for name in names.split()}
