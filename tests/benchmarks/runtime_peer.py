"""ONNX Runtime's documented workflows, each as a process that can be timed.

usage: runtime_peer.py analyze | minmax | percentile | entropy | int4 | infer  MODEL.onnx DATA.npz OUT
"""

import logging
import sys
from collections.abc import Iterator

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnxruntime import quantization
from onnxruntime.quantization import qdq_loss_debug as debug

Floats = NDArray[np.float32]


class Samples(quantization.CalibrationDataReader):
    def __init__(self, file: str) -> None:
        arrays = dict(np.load(file))
        count = len(next(iter(arrays.values())))
        self.left = iter([{name: array[i : i + 1] for name, array in arrays.items()} for i in range(count)])

    def get_next(self) -> dict[str, Floats] | None:
        return next(self.left, None)

    def __iter__(self) -> Iterator[dict[str, Floats]]:
        return self.left


def quantize(model: str, data: str, method: str, out: str) -> None:
    methods = {known.name.lower(): known for known in quantization.CalibrationMethod}
    settings = {"activation_type": quantization.QuantType.QUInt8, "calibrate_method": methods[method]}
    try:
        quantization.quantize_static(model, out, Samples(data), per_channel=True, **settings)
    except ValueError:  # it cannot do so for a bias with two axes
        quantization.quantize_static(model, out, Samples(data), **settings)


def analyze(model: str, data: str, out: str) -> None:
    quantize(model, data, "minmax", out)
    debug.compute_weight_error(debug.create_weight_matching(model, out))
    activations = []
    for source in (out, model):
        debug.modify_model_output_intermediate_tensors(source, out + ".probed.onnx")
        activations.append(debug.collect_activations(out + ".probed.onnx", Samples(data)))
    debug.compute_activation_error(debug.create_activation_matching(*activations))


def quantize_to_int4(model: str, out: str) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer  # slow, so only for this job

    quantizer = MatMulNBitsQuantizer(onnx.load(model), block_size=32, is_symmetric=True)
    quantizer.process()
    quantizer.model.save_model_to_file(out)


def infer(model: str, data: str, out: str) -> None:
    session = onnxruntime.InferenceSession(model)
    np.savez(out, *zip(*(session.run(None, sample) for sample in Samples(data)), strict=True))


def main(job: str, model: str, data: str, out: str) -> None:
    logging.disable(logging.WARNING)
    if job == "analyze":
        analyze(model, data, out)
    elif job == "int4":
        quantize_to_int4(model, out)
    elif job == "infer":
        infer(model, data, out)
    else:
        quantize(model, data, job, out)


if __name__ == "__main__":
    main(*sys.argv[1:])
