"""Writes the models and samples that the commands are timed on. They have real models' shapes and random weights.

usage: models.py FOLDER
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image

RANDOM = np.random.default_rng(1)
MORE = 10  # the larger set of samples over the smaller


class Graph:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def constant(self, values: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(values), name := f"c{len(self.constants)}"))
        return name

    def weights(self, deviation: float, *shape: int) -> str:
        return self.constant(RANDOM.standard_normal(shape, np.float32) * np.float32(deviation))

    def add(self, op: str, *inputs: str, **attributes: object) -> str:
        name = f"{op}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def conv(self, x: str, inputs: int, outputs: int, side: int, stride: int = 1, gain: float = 2) -> str:
        filters = self.weights((gain / inputs / side**2) ** 0.5, outputs, inputs, side, side)
        return self.add("Conv", x, filters, self.weights(0.1, outputs), strides=[stride] * 2, pads=[side // 2] * 4)

    def linear(self, x: str, inputs: int, outputs: int) -> str:
        product = self.add("MatMul", x, self.weights(inputs**-0.5, inputs, outputs))
        return self.add("Add", product, self.weights(0.1, outputs))

    def normalised(self, x: str, width: int) -> str:
        return self.add("LayerNormalization", x, self.constant(np.ones(width, np.float32)), self.weights(0.1, width))

    def save(self, file: Path, fed: tuple[str, int, list[int]], output: str, shape: list[int]) -> None:
        self.nodes[-1].output[0] = output
        ends = [helper.make_tensor_value_info(*value) for value in (fed, (output, onnx.TensorProto.FLOAT, shape))]
        graph = helper.make_graph(self.nodes, file.stem, ends[:1], ends[1:], self.constants)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9), file)


def write_resnet50(file: Path) -> None:
    graph = Graph()
    x = graph.add("Relu", graph.conv("image", 3, channels := 64, 7, 2))
    x = graph.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            y = graph.add("Relu", graph.conv(x, channels, width, 1))
            y = graph.add("Relu", graph.conv(y, width, width, 3, stride))
            shortcut = x if block > 0 else graph.conv(x, channels, 4 * width, 1, stride, gain=1)
            x = graph.add("Relu", graph.add("Add", graph.conv(y, width, channels := 4 * width, 1, gain=0.2), shortcut))
    x = graph.add("Flatten", graph.add("GlobalAveragePool", x))
    graph.add("Gemm", x, graph.weights(0.02, 1000, channels), graph.weights(0.1, 1000), transB=1)
    graph.save(file, ("image", onnx.TensorProto.FLOAT, [1, 3, 224, 224]), "scores", [1, 1000])


def attention(graph: Graph, x: str, width: int, tokens: int, is_causal: bool) -> str:
    heads = 12

    def by_head(*order: int) -> str:
        split = graph.add("Reshape", graph.linear(x, width, width), graph.constant([1, tokens, heads, -1]))
        return graph.add("Transpose", split, perm=order)

    scores = graph.add("MatMul", by_head(0, 2, 1, 3), by_head(0, 2, 3, 1))
    scores = graph.add("Mul", scores, graph.constant(np.array([(width / heads) ** -0.5], np.float32)))
    if is_causal:
        scores = graph.add(
            "Where", graph.constant(np.tri(tokens, dtype=bool)), scores, graph.constant(np.float32(-1e4))
        )
    mixed = graph.add("MatMul", graph.add("Softmax", scores), by_head(0, 2, 1, 3))
    joined = graph.add("Reshape", graph.add("Transpose", mixed, perm=[0, 2, 1, 3]), graph.constant([1, tokens, width]))
    return graph.linear(joined, width, width)


def write_transformer(file: Path, layers: int, width: int, words: int, tokens: int, predicts: bool) -> None:
    graph = Graph()
    table = RANDOM.standard_normal((words, width), np.float32) * np.float32(0.05)
    x = graph.add("Add", graph.add("Gather", graph.constant(table), "input_ids"), graph.weights(0.05, tokens, width))
    for _ in range(layers):
        x = graph.add("Add", x, attention(graph, graph.normalised(x, width), width, tokens, predicts))
        wide = graph.add("Gelu", graph.linear(graph.normalised(x, width), width, 4 * width))
        x = graph.add("Add", x, graph.linear(wide, 4 * width, width))
    x = graph.normalised(x, width)
    if predicts:
        graph.add("MatMul", x, graph.constant(table.T.copy()))
    fed = ("input_ids", onnx.TensorProto.INT64, [1, tokens])
    graph.save(file, fed, "logits" if predicts else "states", [1, tokens, words if predicts else width])


def write_chain(file: Path, layers: int) -> None:
    graph = Graph()
    x = "image"
    for _ in range(layers):
        x = graph.add("Relu", graph.conv(x, 32, 32, 3, gain=1))
    graph.save(file, ("image", onnx.TensorProto.FLOAT, [1, 32, 16, 16]), "features", [1, 32, 16, 16])


def write_samples(folder: Path, name: str, samples: Any) -> None:
    np.savez(folder / "few.npz", **{name: samples[: len(samples) // MORE]})
    np.savez(folder / "many.npz", **{name: samples})


def write_photos(folder: Path, count: int) -> None:
    """Smooth noise of a photo's size, which takes a photo's time to decode."""
    folder.mkdir(exist_ok=True)
    for index in range(count):
        coarse = Image.fromarray(RANDOM.integers(0, 256, (94, 125, 3), np.uint8))
        coarse.resize((500, 375)).save(folder / f"{index}.jpg", quality=90)


def main(root: Path) -> None:
    for name in ("resnet50", "encoder", "language_model", "chains"):
        (root / name).mkdir(parents=True, exist_ok=True)
    write_resnet50(root / "resnet50/model.onnx")
    write_samples(root / "resnet50", "image", RANDOM.standard_normal((32 * MORE, 3, 224, 224), np.float32))
    write_photos(root / "resnet50/photos", 32 * MORE)
    write_transformer(root / "encoder/model.onnx", layers=6, width=384, words=30522, tokens=128, predicts=False)
    write_samples(root / "encoder", "input_ids", RANDOM.integers(0, 30522, (32 * MORE, 128)))
    write_transformer(root / "language_model/model.onnx", layers=12, width=768, words=50257, tokens=64, predicts=True)
    write_samples(root / "language_model", "input_ids", RANDOM.integers(0, 50257, (8 * MORE, 64)))
    for layers in (300, 300 * MORE):
        write_chain(root / f"chains/{layers}.onnx", layers)
    np.savez(root / "chains/samples.npz", image=RANDOM.standard_normal((16, 32, 16, 16), np.float32))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
