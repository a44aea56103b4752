"""Times Quantscope's weight encoders beside the fastest peers', in one run.

usage: encoders.py BIN_FOLDER
"""

import json
import subprocess
import sys
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
from onnxruntime.capi import _pybind_state as native
from runtime_peer import Floats

SIDE = 4096
Encoder = Callable[[Floats], object]


def numpy_encoder(element: type, largest: float, block: int, power_of_two: bool) -> Encoder:
    def encode(weights: Floats) -> object:
        blocks = weights.reshape(-1, block)
        scales = np.abs(blocks).max(axis=1, keepdims=True) / np.float32(largest)
        return (blocks / (np.exp2(np.ceil(np.log2(scales))) if power_of_two else scales)).astype(element)

    return encode


def runtime_encoder(bits: int, block: int, symmetric: bool) -> Encoder:
    blocks = SIDE // block
    codes = np.zeros((SIDE, blocks, block * bits // 8), np.uint8)
    scales = np.zeros((SIDE, blocks), np.float32)
    zeros = np.zeros((SIDE, blocks * bits // 8), np.uint8)
    encode = native.quantize_matmul_4bits if bits == 4 else native.quantize_matmul_8bits
    return lambda weights: encode(codes, weights, scales, zeros, block, SIDE, SIDE, symmetric)


def openvino_encoder(element: str, largest: float, block: int) -> Encoder:
    """Scales by each block's amax, which is no more work than any of the formats' own rules."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # so that it cannot call home
    import openvino
    from openvino import opset13 as ops

    blocks = ops.parameter([SIDE * SIDE // block, block], np.float32)
    scales = ops.divide(ops.reduce_max(ops.abs(blocks), np.array([1]), True), np.float32(largest))
    codes = ops.convert(ops.divide(blocks, scales), getattr(openvino.Type, element))
    compiled = openvino.Core().compile_model(
        openvino.Model([codes, scales], [blocks]), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )
    request = compiled.create_infer_request()
    return lambda weights: request.infer([weights.reshape(-1, block)], share_inputs=True, share_outputs=True)


def main(binaries: Path) -> None:
    weights = np.random.default_rng(1).standard_normal((SIDE, SIDE), np.float32)
    packed, maxima = np.zeros(SIDE * SIDE // 2, np.uint8), np.zeros(SIDE * SIDE // 64, np.float32)
    peers: dict[str, tuple[str, Encoder]] = {
        "int8": ("ONNX Runtime", runtime_encoder(8, 256, True)),
        "uint8": ("ONNX Runtime", runtime_encoder(8, 256, False)),
        "int4": ("ONNX Runtime", runtime_encoder(4, 32, True)),
        "uint4": ("ONNX Runtime", runtime_encoder(4, 32, False)),
        "nf4": ("ONNX Runtime", lambda w: native.quantize_matmul_bnb4(packed, w, maxima, 64, 1, SIDE, SIDE)),
        "fp8-e4m3": ("NumPy", numpy_encoder(ml_dtypes.float8_e4m3fn, 448, SIDE, False)),
        "fp8-e5m2": ("NumPy", numpy_encoder(ml_dtypes.float8_e5m2, 57344, SIDE, False)),
        "mxfp8": ("NumPy", numpy_encoder(ml_dtypes.float8_e4m3fn, 448, 32, True)),
        "mxfp4": ("NumPy", numpy_encoder(ml_dtypes.float4_e2m1fn, 6, 32, True)),
        "nvfp4": ("NumPy", numpy_encoder(ml_dtypes.float4_e2m1fn, 6, 16, False)),
    }
    openvino_types = {
        "int8": ("i8", 127, SIDE),
        "uint8": ("u8", 255, SIDE),
        "int4": ("i4", 7, 32),
        "uint4": ("u4", 15, 32),
        "nf4": ("nf4", 1, 64),
        "fp8-e4m3": ("f8e4m3", 448, SIDE),
        "fp8-e5m2": ("f8e5m2", 57344, SIDE),
        "mxfp8": ("f8e4m3", 448, 32),
        "mxfp4": ("f4e2m1", 6, 32),
        "nvfp4": ("f4e2m1", 6, 16),
    }

    def rate(encode: Encoder) -> float:
        return weights.nbytes / min(timeit.repeat(partial(encode, weights), number=1, repeat=3)) / 1e9

    ours = json.loads(subprocess.check_output([binaries / "encoder_benchmark"]))
    print(f"Encoding {SIDE} x {SIDE} floats on all cores, in GB/s. Reading them runs at {ours['read']:.1f}.")
    for name, (peer, encode) in peers.items():
        first, second = rate(encode), rate(openvino_encoder(*openvino_types[name]))
        ratio = ours[name] / max(first, second)
        print(f"{name:9} {ours[name]:5.1f}   {peer:12} {first:5.2f}   OpenVINO {second:5.2f}   {ratio:5.1f}x")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
