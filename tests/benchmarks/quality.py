"""Scores Quantscope's default exports beside other quantizers', all in stock ONNX Runtime.

usage: quality.py BIN_FOLDER int8 | int4 MODEL.onnx CALIBRATE.npz EVALUATE.npz
"""

import contextlib
import io
import logging
import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime.quantization import matmul_nbits_quantizer as nbits
from onnxruntime.quantization.shape_inference import quant_pre_process
from runtime_peer import Floats, Samples, quantize

Quantizer = Callable[[str], object]


def session(model: str, threads: int = 0, exact_sums: bool = True) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # The peers' weights saturate on AVX2. They are scored as they would be with VNNI; ours need no such help.
    options.add_session_config_entry("session.x64quantprecision", str(int(exact_sums)))
    return onnxruntime.InferenceSession(model, options)


def outputs(model: str, data: str) -> list[Floats]:
    is_ours = any(entry.key == "quantscope.recipe" for entry in onnx.load(model).metadata_props)
    run = session(model, exact_sums=not is_ours).run
    return [np.stack(output) for output in zip(*(run(None, sample) for sample in Samples(data)), strict=True)]


def milliseconds(model: str, data: str) -> float:
    run = partial(session(model, 1, False).run, None, Samples(data).get_next())
    return 1000 * min(timeit.repeat(run, number=1, repeat=30))


def folded(model: str, folder: str) -> str:
    """The peers want opset 13, no weights among the inputs, and constants folded."""
    proto = onnx.load(model)
    weights = {tensor.name for tensor in proto.graph.initializer}
    for value in [value for value in proto.graph.input if value.name in weights]:
        proto.graph.input.remove(value)
    proto.ir_version = max(proto.ir_version, 7)
    if all(opset.version < 13 for opset in proto.opset_import if not opset.domain):
        proto = onnx.version_converter.convert_version(proto, 13)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = result = f"{folder}/folded.onnx"
    onnxruntime.InferenceSession(proto.SerializeToString(), options)
    quant_pre_process(result, result, skip_symbolic_shape=True)
    return result


def with_nncf(model: str, data: str, out: str) -> None:
    os.environ["NNCF_CI"] = "1"  # so that it does not call home
    import nncf

    samples = list(Samples(data).left)
    full_range = nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.DISABLE)
    settings = {"subset_size": len(samples), "preset": nncf.QuantizationPreset.MIXED, "advanced_parameters": full_range}
    onnx.save(nncf.quantize(onnx.load(model), nncf.Dataset(samples), **settings), out)


def with_plain_products(model: str, folder: str) -> str:
    """ONNX Runtime's 4-bit quantizer passes over Gemm, so each becomes a MatMul and an Add. It needs named nodes."""
    proto = onnx.load(model)
    nodes = []
    for node in proto.graph.node:
        if node.op_type != "Gemm" or any(field.i for field in node.attribute) or len(node.input) < 3:
            nodes.append(node)
            continue
        nodes.append(onnx.helper.make_node("MatMul", node.input[:2], [node.name], node.name))
        nodes.append(onnx.helper.make_node("Add", [node.name, node.input[2]], node.output, f"{node.name}/bias"))
    proto.graph.ClearField("node")
    proto.graph.node.extend(nodes)
    onnx.save(proto, result := f"{folder}/plain.onnx")
    return result


def with_runtime_int4(model: str, method: Callable[[], object], out: str) -> None:
    """Its head and embeddings stay float, which favours it."""
    head = [node.name for node in onnx.load(model).graph.node if node.op_type == "MatMul"][-1]
    quantizer = nbits.MatMulNBitsQuantizer(model, block_size=32, nodes_to_exclude=[head], algo_config=method())
    quantizer.process()
    onnx.save(quantizer.model.model, out)


def int8_scorer(model: str, data: str) -> Callable[[str], str]:
    expected = outputs(model, data)

    def score(quantized: str) -> str:
        found = outputs(quantized, data)
        ratios = [
            np.square(a, dtype=float).sum() / np.square(a - b).sum() for a, b in zip(expected, found, strict=True)
        ]
        top = [output[0].reshape(len(output[0]), -1).argmax(1) for output in (expected, found)]
        changed = f"{100 * np.mean(top[0] != top[1]):5.1f}% change their largest output"
        return f"{np.mean(10 * np.log10(ratios)):5.1f} dB {milliseconds(quantized, data):7.2f} ms {changed}"

    return score


def int4_scorer(model: str, data: str) -> Callable[[str], str]:
    following = np.load(data)["input_ids"][:, 1:, None]

    def predictions(file: str) -> Floats:
        logits = outputs(file, data)[0][:, 0, :-1]
        logits -= logits.max(-1, keepdims=True)
        logits -= np.log(np.exp(logits).sum(-1, keepdims=True))
        return logits

    expected = predictions(model)

    def score(quantized: str) -> str:
        found = predictions(quantized)
        before, after = (np.exp(-np.take_along_axis(logs, following, -1).mean()) for logs in (expected, found))
        divergence = (np.exp(expected) * (expected - found)).sum(-1).mean()
        return f"perplexity {before:.2f} {after - before:+.2f}, KL divergence {divergence:.4f}"

    return score


def main(binaries: str, kind: str, model: str, calibrate: str, evaluate: str) -> None:
    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(3)

    def ours(*options: str) -> Quantizer:
        command = [f"{binaries}/quantscope", "quantize", model, "--data", calibrate, "--weights", kind, *options]
        return lambda out: subprocess.run([*command, "-o", out], capture_output=True, check=True)

    with tempfile.TemporaryDirectory() as folder:
        quantizers: dict[str, Quantizer] = {"Quantscope": ours()}
        if kind == "int8":
            source = folded(model, folder)
            for method in ("minmax", "percentile"):
                quantizers[f"ONNX Runtime {method}"] = partial(quantize, source, calibrate, method)
            quantizers["NNCF"] = partial(with_nncf, source, calibrate)
        else:
            source = with_plain_products(model, folder)
            quantizers["Quantscope, --tune none"] = ours("--tune", "none")
            methods: dict[str, Callable[[], object]] = {
                "default": partial(nbits.DefaultWeightOnlyQuantConfig, block_size=32),
                "k-quant": nbits.KQuantWeightOnlyQuantConfig,
                "HQQ": partial(nbits.HQQWeightOnlyQuantConfig, block_size=32),
                "GPTQ": lambda: nbits.GPTQWeightOnlyQuantConfig(Samples(calibrate), block_size=32),
            }
            for name, settings in methods.items():
                quantizers[f"ONNX Runtime {name}"] = partial(with_runtime_int4, source, settings)

        score = (int8_scorer if kind == "int8" else int4_scorer)(model, evaluate)
        out = f"{folder}/quantized.onnx"
        print(Path(model).name)
        for name, quantizer in quantizers.items():
            start = timeit.default_timer()
            try:
                with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                    quantizer(out)
                result = f"{timeit.default_timer() - start:6.1f} s {Path(out).stat().st_size // 1024:7} kB {score(out)}"
            except Exception as error:  # a peer that fails is a result too
                result = f"failed: {error!s:.100}"
            print(f"  {name:24} {result}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
