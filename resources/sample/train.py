"""Trains the bundled sample on Fashion-MNIST and writes it beside this script.

Needs torch, onnx, numpy and Debian's dataset-fashion-mnist.
"""

import gzip
from pathlib import Path

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

DATASET = Path("/usr/share/datasets/fashion-mnist")
HERE = Path(__file__).parent
EPOCHS = 4
BATCH = 128
BUNDLED_SAMPLES = 400


def read_split(name: str) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Returns images scaled to 0..1 as [N, 1, 28, 28], and their classes."""
    pixels = gzip.decompress((DATASET / f"{name}-images-idx3-ubyte.gz").read_bytes())
    classes = gzip.decompress((DATASET / f"{name}-labels-idx1-ubyte.gz").read_bytes())
    images = np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 1, 28, 28)
    labels = np.frombuffer(classes, np.uint8, offset=8)
    return images.astype(np.float32) / np.float32(255), labels.astype(np.int64)


def normalised_conv(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return [conv, nn.BatchNorm2d(outputs)]


class InvertedResidual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        wide = 3 * channels
        self.expand = nn.Sequential(*normalised_conv(channels, wide, 1), nn.ReLU6())
        self.depthwise = nn.Sequential(*normalised_conv(wide, wide, 3, groups=wide), nn.ReLU6())
        self.project = nn.Sequential(*normalised_conv(wide, channels, 1))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.project(self.depthwise(self.expand(x)))


class FashionNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(*normalised_conv(1, 16, 3, stride=2), nn.ReLU())
        self.block1 = InvertedResidual(16)
        self.reduce = nn.Sequential(*normalised_conv(16, 32, 3), nn.ReLU(), nn.MaxPool2d(2))
        self.block2 = InvertedResidual(32)
        self.head = nn.Sequential(*normalised_conv(32, 64, 3), nn.ReLU())
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.classifier = nn.Linear(64, 10)

    def forward(self, x: Tensor) -> Tensor:
        features = self.head(self.block2(self.reduce(self.block1(self.stem(x)))))
        return self.classifier(self.pool(features).flatten(1))


def train(images: Tensor, labels: Tensor) -> FashionNet:
    net = FashionNet()
    optimiser = torch.optim.AdamW(net.parameters(), weight_decay=0.02)
    steps = len(images) // BATCH
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=EPOCHS * steps)
    for epoch in range(EPOCHS):
        for rows in torch.randperm(len(images))[: steps * BATCH].view(steps, BATCH):
            loss = nn.functional.cross_entropy(net(images[rows]), labels[rows])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
        print(f"epoch {epoch + 1}: loss {loss.item():.3f}", flush=True)
    net.eval()
    return net


def export(net: FashionNet, path: Path) -> None:
    torch.onnx.export(
        net,
        (torch.zeros(1, 1, 28, 28),),
        str(path),
        input_names=["image"],
        output_names=["logits"],
        dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=13,
        dynamo=False,
    )
    model = onnx.load(path)
    for node in model.graph.node:  # "/block1/expand/expand.0/Conv" becomes "block1/expand/Conv"
        node.name = "/".join(part for part in node.name.split("/") if part and "." not in part)
    onnx.save(model, path)


def main() -> None:
    torch.manual_seed(0)
    net = train(*map(torch.from_numpy, read_split("train")))
    images, labels = read_split("t10k")
    with torch.no_grad():
        predicted = torch.cat([net(rows).argmax(1) for rows in torch.from_numpy(images).split(500)])
    print(f"test accuracy {100 * np.mean(predicted.numpy() == labels):.1f}%")

    export(net, HERE / "fashion.onnx")
    np.savez_compressed(HERE / "fashion.npz", image=images[:BUNDLED_SAMPLES])
    rows = (f"{index},{label}\n" for index, label in enumerate(labels[:BUNDLED_SAMPLES]))
    (HERE / "fashion_labels.csv").write_text("index,label\n" + "".join(rows))


if __name__ == "__main__":
    main()
