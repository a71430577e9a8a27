""".tflite files, as far as `tfkit lower` rewrites them without running anything."""

from ai_edge_litert.schema_py_generated import BuiltinOperator

from tfkit._lowering.editable import EditableModel, make
from tfkit._lowering.graph import Graph
from tfkit._lowering.rewriting import rewrite


def _flex(graph: Graph, op: str, inputs: list[int], *outputs: int) -> int:
    code = graph.model.opcode(BuiltinOperator.CUSTOM, 1, f"FlexTensorList{op}".encode())
    graph.append(make("Operator", opcodeIndex=code, inputs=inputs, outputs=list(outputs)))
    return outputs[0]


def _loop(reader: str) -> bytes:
    """Writes `x` to each item of a list."""
    model = EditableModel()
    main, condition, body = (Graph(model, model.add_subgraph(b"")) for _ in range(3))
    kinds = [("int32", ()), ("variant", ()), ("float32", (-1, 2))]
    for graph in (condition, body):
        graph.inputs += [graph.tensor(*kind) for kind in kinds]
    condition.outputs.append(
        condition.op("LESS", [condition.inputs[0], condition.constant(99)], ())
    )
    index, items, x = body.inputs
    written = _flex(body, "SetItem", [items, index, x], body.tensor("variant", ()))
    body.outputs += [body.arithmetic("ADD", index, body.constant(1)), written, x]

    main.inputs.append(main.tensor(*kinds[2]))
    shape = main.constant([-1, 2])
    items = _flex(main, "Reserve", [shape, main.constant(99)], main.tensor("variant", ()))
    results = [main.tensor(*kind) for kind in kinds]
    given = [main.constant(0), items, *main.inputs]
    main.node("WHILE", given, results, condSubgraphIndex=1, bodySubgraphIndex=2)
    main.outputs.append(main.tensor("float32", (-1, 2) if reader == "Concat" else (99, -1, 2)))
    if reader == "Concat":
        _flex(main, reader, results[1:2], main.outputs[0], main.tensor("int64", (99,)))
    else:
        _flex(main, reader, [results[1], shape], main.outputs[0])
    return model.pack()


def seeds() -> list[bytes]:
    return [_loop("Stack"), _loop("Concat")]


def run(data: bytes) -> None:
    rewrite(data)
