"""Times Quantscope beside the Python tools that do the same jobs, in one run.

usage: peers.py BIN_FOLDER encoders | commands [MODEL.onnx DATA.npz]
"""

import json
import logging
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from numpy.typing import NDArray
from onnxruntime import quantization
from onnxruntime.capi import _pybind_state as native
from onnxruntime.quantization import qdq_loss_debug as debug

SIDE = 4096
Floats = NDArray[np.float32]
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
    import openvino  # slow to import, so not for the timed commands
    from openvino import opset13 as ops

    blocks = ops.parameter([SIDE * SIDE // block, block], np.float32)
    scales = ops.divide(ops.reduce_max(ops.abs(blocks), np.array([1]), True), np.float32(largest))
    codes = ops.convert(ops.divide(blocks, scales), getattr(openvino.Type, element))
    compiled = openvino.Core().compile_model(
        openvino.Model([codes, scales], [blocks]), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )
    request = compiled.create_infer_request()
    return lambda weights: request.infer([weights.reshape(-1, block)], share_inputs=True, share_outputs=True)


def time_encoders(binaries: Path) -> None:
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


class Samples(quantization.CalibrationDataReader):
    def __init__(self, file: str) -> None:
        arrays = dict(np.load(file))
        count = len(next(iter(arrays.values())))
        self.left = iter([{name: array[i : i + 1] for name, array in arrays.items()} for i in range(count)])

    def get_next(self) -> dict[str, Floats] | None:
        return next(self.left, None)

    def __iter__(self) -> Iterator[dict[str, Floats]]:
        return self.left


def run_runtime(job: str, model: str, data: str, out: str) -> None:
    """One of ONNX Runtime's documented workflows."""
    logging.disable(logging.WARNING)
    if job == "int4":
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer  # slow, so only for this job

        quantizer = MatMulNBitsQuantizer(onnx.load(model), block_size=32, is_symmetric=True)
        quantizer.process()
        quantizer.model.save_model_to_file(out)
        return
    method = quantization.CalibrationMethod["Percentile" if job == "percentile" else "MinMax"]
    settings = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8, "calibrate_method": method}
    quantization.quantize_static(model, out, Samples(data), **settings)
    if job == "analyze":
        debug.compute_weight_error(debug.create_weight_matching(model, out))
        activations = []
        for source in (out, model):
            debug.modify_model_output_intermediate_tensors(source, out + ".probed.onnx")
            activations.append(debug.collect_activations(out + ".probed.onnx", Samples(data)))
        debug.compute_activation_error(debug.create_activation_matching(*activations))


def measure(command: list[str]) -> tuple[float, float]:
    """Seconds, and peak megabytes. Both are NaN for a command that fails."""
    start = time.perf_counter()
    # A direct child would inherit this process's peak memory.
    result = subprocess.run(["/usr/bin/time", "-f", "\n%M", *command], capture_output=True, check=False)
    seconds = time.perf_counter() - start
    return (seconds, int(result.stderr.split()[-1]) / 1024) if result.returncode == 0 else (np.nan, np.nan)


def time_commands(binaries: Path, model: str, data: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        out = f"{folder}/out.onnx"
        jobs = {
            "analyze": ["analyze", model, "--data", data, "--calibration", "minmax"],
            "minmax": ["quantize", model, "--data", data, "--calibration", "minmax", "-o", out],
            "percentile": ["quantize", model, "--data", data, "--calibration", "percentile", "-o", out],
            "int4": ["quantize", model, "--weights", "int4", "-o", out],
        }
        print(f"{Path(model).name}, whole processes: Quantscope, ONNX Runtime, and the ratios")
        for job, arguments in jobs.items():
            seconds, megabytes = measure([str(binaries / "quantscope"), *arguments, "--tune", "none"])
            peer_seconds, peer_megabytes = measure([sys.executable, __file__, "-", "runtime", job, model, data, out])
            print(
                f"{job:10} {seconds:6.2f} s {megabytes:6.0f} MB   {peer_seconds:6.2f} s {peer_megabytes:6.0f} MB"
                f"   {peer_seconds / seconds:5.1f}x faster, {peer_megabytes / megabytes:5.1f}x smaller",
                flush=True,
            )


def main(binaries: str, part: str, *arguments: str) -> None:
    sample = [str(Path(binaries).parent / "share/quantscope" / name) for name in ("fashion.onnx", "fashion.npz")]
    if part == "encoders":
        time_encoders(Path(binaries))
    elif part == "commands":
        time_commands(Path(binaries), *(arguments or sample))
    else:
        run_runtime(*arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
