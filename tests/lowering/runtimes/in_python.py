"""`in_python.py RUNTIME JOBS.json` runs each file on its inputs, and prints the outputs as JSON."""

import json
import sys

import numpy as np


def tflite_runtime(path):
    from tflite_runtime.interpreter import Interpreter

    signature = Interpreter(path).get_signature_runner()
    return lambda x: signature(x=x)["y"]


def micro(path):
    from tflite_micro import runtime

    interpreter = runtime.Interpreter.from_file(path, arena_size=1 << 22)

    def run(x):
        interpreter.set_input(x, 0)
        interpreter.invoke()
        return interpreter.get_output(0)

    return run


def compiled_model(path):
    from ai_edge_litert.compiled_model import CompiledModel

    model = CompiledModel.from_file(path)
    inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)

    def run(x):
        inputs[0].write(x)
        model.run_by_index(0, inputs, outputs)
        shape = outputs[0].get_tensor_details()["shape"]
        return outputs[0].read(int(np.prod(shape)), np.float32)

    return run


results = []
with open(sys.argv[2]) as jobs:
    for job in json.load(jobs):
        run = globals()[sys.argv[1]](job["path"])
        arrays = (np.array(x["values"], np.float32).reshape(x["shape"]) for x in job["inputs"])
        results.append([np.ravel(run(x)).tolist() for x in arrays])
print(json.dumps(results))
