""".tflite files, as far as `tfkit show` reads them."""

from pathlib import Path

import flatbuffers
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from tfkit._display import to_text
from tfkit._formats.tflite.reader import TfliteFile
from tfkit._models.backends.tflite import LiteBackend
from tfkit._models.card import model_card
from tfkit._spec.protos import message_class


def _table(kind: str, **fields: object) -> object:
    table = getattr(schema, f"{kind}T")()
    vars(table).update(fields)
    return table


def _model(**extra: object) -> bytes:
    quantization = _table("QuantizationParameters", scale=[0.5], zeroPoint=[1])
    tensors = [
        _table("Tensor", name="x", shape=[1, 2], shapeSignature=[-1, 2], hasRank=True),
        _table("Tensor", name="y", shape=[], quantization=quantization, isVariable=True),
    ]
    options = list(flexbuffers.Dumps({"gain": 2.5, "mode": "a"}))
    loop = {"builtinOptionsType": schema.BuiltinOptions.WhileOptions}
    loop["builtinOptions"] = _table("WhileOptions")
    operators = [
        _table("Operator", inputs=[0, -1], outputs=[1], customOptions=options),
        _table("Operator", opcodeIndex=1, inputs=[0], outputs=[1], **loop),
        *(_table("Operator", opcodeIndex=i, inputs=[0], outputs=[0]) for i in range(2, 6)),
    ]
    stated = message_class("SignatureDef")()
    stated.inputs["a"].name, stated.inputs["a"].dtype = "x:0", 1
    text = stated.SerializeToString().decode()
    model = _table(
        "Model",
        version=3,
        operatorCodes=[
            _table("OperatorCode", builtinCode=32, customCode="Unknown"),
            _table("OperatorCode", builtinCode=119),
            _table("OperatorCode", builtinCode=32, customCode="TFLite_Detection_PostProcess"),
            *(_table("OperatorCode", builtinCode=code) for code in (142, 143, 144)),  # variables
        ],
        subgraphs=[
            _table("SubGraph", tensors=tensors, inputs=[0], outputs=[1], operators=operators)
        ],
        buffers=[_table("Buffer"), _table("Buffer", data=list(flexbuffers.Dumps({"s": text})))],
        **extra,
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")  # type: ignore[attr-defined]
    return bytes(builder.Output())


def seeds() -> list[bytes]:
    ports = [_table("TensorMap", name="a")]
    return [
        _model(),
        _model(
            signatureDefs=[_table("SignatureDef", signatureKey="s", inputs=ports, outputs=ports)]
        ),
        _model(metadata=[_table("Metadata", name="signature_defs_metadata", buffer=1)]),
    ]


def run(data: bytes) -> None:
    file = TfliteFile(data)
    for signature in file.signatures.values():
        file.operators_from(signature.subgraph)
    to_text(model_card(LiteBackend(Path(), file, trust_code=False, tensorflow_fallback=True)))
