"""Times each command as a whole process, beside ONNX Runtime's workflow for the same job where it has one.

usage: commands.py BIN_FOLDER MODELS_FOLDER | MODEL.onnx DATA.npz
"""

import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

UNTUNED = ["--tune", "none"]
SHORT_SECONDS = 10
MOST_SECONDS = 200


@dataclass
class Job:
    name: str
    arguments: list[str]
    peer: tuple[str, ...] = ()  # the arguments of runtime_peer.py


def run_once(command: tuple[str, ...]) -> tuple[float, float] | None:
    """Seconds and peak megabytes, or None for a command that fails or runs out of time."""
    start = time.perf_counter()
    # A direct child would inherit this process's peak memory.
    timed = ["/usr/bin/time", "-f", "\n%M", "timeout", str(MOST_SECONDS), *command]
    result = subprocess.run(timed, capture_output=True, check=False)
    seconds = time.perf_counter() - start
    return (seconds, int(result.stderr.split()[-1]) / 1024) if result.returncode == 0 else None


@cache  # two jobs may have the same peer
def measure(*command: str) -> tuple[float, float] | None:
    """A short command gets the better of two runs, since a virtual machine is slow to give it fresh memory."""
    first = run_once(command)
    return min(first, run_once(command) or first) if first and first[0] < SHORT_SECONDS else first


def report(binaries: Path, title: str, jobs: list[Job]) -> None:
    def shown(cost: tuple[float, float] | None) -> str:
        return f"{cost[0]:7.2f} s {cost[1]:6.0f} MB" if cost else f"{'failed or too slow':>19}"

    print(f"{title:36}{'Quantscope':>19}{'ONNX Runtime':>22}")
    for job in jobs:
        ours = measure(str(binaries / "quantscope"), *job.arguments)
        line = f"  {job.name:34}{shown(ours)}"
        if job.peer:
            peer = measure(sys.executable, "-B", str(Path(__file__).with_name("runtime_peer.py")), *job.peer)
            line += f"   {shown(peer)}"
            if ours and peer:
                line += f"   {peer[0] / ours[0]:5.1f}x faster, {peer[1] / ours[1]:5.1f}x smaller"
        print(line, flush=True)


def analysis(model: str, data: str, *options: str) -> list[str]:
    return ["analyze", model, "--data", data, "--calibration", "minmax", *UNTUNED, *options]


def export(model: str, data: str, method: str, folder: str) -> Job:
    arguments = ["quantize", model, "--data", data, "--calibration", method, *UNTUNED, "-o", f"{folder}/ours.onnx"]
    return Job(f"quantize, {method}", arguments, (method, model, data, f"{folder}/peer.onnx"))


def every_command(model: str, data: str, folder: str) -> list[Job]:
    ours, peer, outputs = (f"{folder}/{name}" for name in ("ours.onnx", "peer.onnx", "outputs.npz"))
    return [
        Job("analyze, untuned", analysis(model, data), ("analyze", model, data, peer)),
        Job("analyze, tuned", ["analyze", model, "--data", data], ("analyze", model, data, peer)),
        *(export(model, data, method, folder) for method in ("minmax", "percentile", "entropy")),
        Job("validate", ["validate", model, ours, "--data", data, "--max-saturated", "0"]),
        Job("infer", ["infer", ours, "--data", data, "-o", outputs], ("infer", ours, data, outputs)),
        Job("quantize, int4", ["quantize", model, "--weights", "int4", "-o", ours], ("int4", model, data, peer)),
        Job("formats", ["formats", model]),
    ]


def time_all(binaries: Path, models: Path, folder: str) -> None:
    sample = [str(binaries.parent / "share/quantscope" / name) for name in ("fashion.onnx", "fashion.npz")]
    report(
        binaries, "The bundled sample", [*every_command(sample[0], sample[1], folder), Job("selftest", ["selftest"])]
    )
    for source in sorted(models.glob("*/model.onnx"), reverse=True):
        model, few, many, photos = map(str, (source, *map(source.with_name, ("few.npz", "many.npz", "photos"))))
        report(binaries, f"{source.parent.name}, few samples", every_command(model, few, folder))
        # The peer's other workflows hold every activation of every sample, which would not fit in memory.
        jobs = [Job("analyze, untuned", analysis(model, many)), export(model, many, "minmax", folder)]
        report(binaries, f"{source.parent.name}, ten times as many", jobs)
        if Path(photos).exists():
            arguments = analysis(model, photos, "--preset", "imagenet")
            jobs = [
                Job("analyze, untuned, 32", [*arguments, "--samples", "32"]),
                Job("analyze, untuned, all", arguments),
            ]
            report(binaries, f"{source.parent.name}, JPEG files", jobs)
    samples = str(models / "chains/samples.npz")
    chains = sorted(models.glob("chains/*.onnx"))
    report(
        binaries,
        "Chains of convolutions",
        [Job(f"analyze, untuned, {c.stem}", analysis(str(c), samples)) for c in chains],
    )


def main(binaries: str, source: str, data: str = "") -> None:
    with tempfile.TemporaryDirectory() as folder:
        if data:
            report(Path(binaries), Path(source).name, every_command(source, data, folder))
        else:
            time_all(Path(binaries), Path(source), folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
