"""saved_model.pb and saved_model.pbtxt; the first byte says which."""

from pathlib import Path

from tfkit._display import to_text
from tfkit._formats.saved_model.reader import SavedModelFile, read_graphs, text_to_binary
from tfkit._models.backends.saved_model import SavedModelBackend
from tfkit._models.card import model_card, model_data

TF1 = b"""meta_graphs {
meta_info_def { tags: "serve" tensorflow_version: "1.15" }
graph_def {
  node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_STRING } }
         attr { key: "shape" value { shape { dim { size: -1 } } } } }
  node { name: "k" op: "Const" attr { key: "value" value { tensor { string_val: "a" } } } }
  node { name: "p" op: "ParseExample" input: ["x", "k", "k", "k"]
         attr { key: "Tdense" value { list { type: DT_FLOAT } } }
         attr { key: "dense_shapes" value { list { shape { dim { size: 2 } } } } } }
  node { name: "y" op: "Neg" input: "p" attr { key: "T" value { type: DT_FLOAT } } }
}
signature_def { key: "s" value {
  inputs { key: "x" value { name: "x:0" dtype: DT_STRING } }
  inputs { key: "c" value { dtype: DT_FLOAT coo_sparse { values_tensor_name: "y:0" } } }
  outputs { key: "y" value { name: "y" dtype: DT_INT32 } }
  outputs { key: "r" value { composite_tensor { type_spec { type_spec_class: RAGGED_TENSOR_SPEC }
    components { name: "y:0" dtype: DT_FLOAT } components { name: "k:0" dtype: DT_INT64 } } } }
} } }"""
TF2 = b"""meta_graphs {
graph_def {
  node { name: "c" op: "PartitionedCall" input: "x" attr { key: "f" value { func { name: "f" } } } }
  library { function { signature { name: "f" input_arg { name: "a" } }
    node_def { name: "p" op: "ParseExampleV2" input: ["a", "a", "a", "a", "a"] }
    node_def { name: "q" op: "Addons>Unknown" } } }
}
signature_def { key: "s" value {
  inputs { key: "x" value { name: "x:0" dtype: DT_STRING tensor_shape { dim { size: -1 } } } }
  inputs { key: "x_1" value { name: "z:0" dtype: DT_INT64 tensor_shape { dim { size: -1 } } } }
  defaults { key: "x_1" value { dtype: DT_INT64 } }
} }
object_graph_def {
  nodes { children { node_id: 1 local_name: "signatures" } children { node_id: 3 local_name: "v" } }
  nodes { children { node_id: 2 local_name: "s" } }
  nodes { bare_concrete_function { concrete_function_name: "f" argument_keywords: "x" } }
  nodes { }
  concrete_functions { key: "f" value { bound_inputs: [3] } }
} }"""


def seeds() -> list[bytes]:
    return [seed for text in (TF1, TF2) for seed in (b"t" + text, b"b" + text_to_binary(text))]


def run(data: bytes) -> None:
    binary = text_to_binary(data[1:]) if data[:1] == b"t" else data[1:]
    file = SavedModelFile(Path("saved_model.pb"), read_graphs(binary), (0, 0))
    backends = [SavedModelBackend(Path(), file, graph, trust_code=False) for graph in file.graphs]
    model_data(backends)
    for backend in backends:
        to_text(model_card(backend))
