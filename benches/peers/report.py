"""The table of ratios and the chart."""

from dataclasses import dataclass
from pathlib import Path

OURS = ("portable", "fused")
TITLES = {
    "pixel_shuffle_2": "Pixel shuffle, r = 2",
    "pixel_shuffle_4": "Pixel shuffle, r = 4",
    "pixel_unshuffle_2": "Pixel unshuffle, r = 2",
    "whiten_512": "Whitening, batch 512",
    "whiten_128": "Whitening, batch 128",
    "dlrm_lookup_16384": "DLRM lookup and interaction",
    "dlrm_lookup_int8_16384": "The same, int8 tables",
    "dlrm_16384": "DLRM, batch 16,384",
    "dlrm_256": "DLRM, batch 256",
    "yolo_nms_0.25_1": "YOLO NMS, 1 image",
    "yolo_nms_0.25_32": "YOLO NMS, 32 images",
    "yolo_nms_0.001_1": "YOLO NMS at 0.001, 1 image",
    "yolo_nms_0.001_32": "YOLO NMS at 0.001, 32 images",
}
#: Held against ONNX on the same release.
MODELS = {
    "resnet18_exported_1": "ResNet-18, batch 1",
    "resnet18_exported_32": "ResNet-18, batch 32",
    "bert_exported_1": "BERT-base, batch 1",
    "bert_exported_32": "BERT-base, batch 32",
}
#: Sizes that nothing was tuned for. They have no PyTorch peer.
UNTUNED = {
    "pixel_shuffle_3": "Pixel shuffle [2, 27, 359, 639], r = 3",
    "pixel_shuffle_8": "Pixel shuffle [16, 192, 60, 80], r = 8",
    "pixel_unshuffle_16": "Pixel unshuffle [32, 3, 224, 224], r = 16",
    "whiten_short": "Whitening [1024, 3, 1000], 127 taps",
    "whiten_long": "Whitening [16, 2, 65536], 4,095 taps",
    "whiten_circular": "Circular whitening [64, 2, 6656]",
    "dlrm_lookup_narrow": "8,192 lookups in 8 tables of width 16",
    "dlrm_lookup_many": "4,096 lookups in 60 tables of width 64",
    "dlrm_lookup_odd": "4,096 lookups in 13 tables of width 36",
    "dlrm_1": "DLRM, batch 1",
    "dlrm_2048": "DLRM, batch 2,048",
    "yolo_nms_one_class_0.25_8": "YOLO NMS [8, 6300, 6]",
    "yolo_nms_many_classes_0.25_2": "YOLO NMS [2, 10647, 605]",
    "yolo_nms_per_class": "YOLO NMS [4, 8400, 85], 200 candidates a class",
}
WAYS = {"by_hand": "by hand", "efficient_nms": "EfficientNMS_TRT", "batched_nms": "BatchedNMS_TRT"}

#: Microseconds by workload and way.
Times = dict[str, dict[str, float]]


@dataclass
class Row:
    """A workload's best time in each way, over the releases that ran it."""

    title: str
    times: dict[str, float]

    def best_peer(self) -> tuple[str, float | None]:
        peers = [(WAYS.get(way, way), time) for way, time in self.times.items() if way not in (*OURS, "floor")]
        return min(peers, key=lambda peer: peer[1], default=("", None))

    def speedup(self, way: str) -> float:
        """How many times as fast as the best peer it is, or 0 if either was not timed."""
        return (self.best_peer()[1] or 0) / self.times.get(way, float("inf"))


def rows_of(results: list[Times]) -> list[Row]:
    rows = {name: Row(title, {}) for name, title in (TITLES | UNTUNED).items()}
    for times in results:
        for name, ways in times.items():
            for way, time in ways.items() if name in rows else ():
                rows[name].times[way] = min(time, rows[name].times.get(way, time))
    return [row for row in rows.values() if row.times]


def microseconds(time: float | None) -> str:
    return "" if time is None else f"{time:,.{int(time < 100)}f}"


def markdown(columns: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(line)} |\n" for line in [columns, ["---"] * len(columns), *rows])


def table(rows: list[Row]) -> str:
    columns = ["Workload", "Floor", "By hand", "Best peer", "Portable", "Fused", "Peer ÷ portable", "Peer ÷ fused"]
    lines = []
    for row in rows:
        peer, peer_time = row.best_peer()
        floor, by_hand, *ours = (microseconds(row.times.get(way)) for way in ("floor", "by_hand", *OURS))
        ratios = [f"{row.speedup(way):.2f}" if row.speedup(way) else "" for way in OURS]
        lines.append([row.title, floor, by_hand, f"{microseconds(peer_time)} {peer}", *ours, *ratios])
    return markdown(columns, lines)


def models_table(results: dict[str, Times]) -> str:
    columns = ["Model, f16", "Release", "ONNX", "Default", "Fast math", "ONNX ÷ default", "ONNX ÷ fast math"]
    lines = []
    for source, times in results.items():
        for name in (name for name in MODELS if name in times):
            onnx, *ours = (times[name].get(way) for way in ("onnx", "portable", "fast_math"))
            ratios = [f"{onnx / time:.2f}" if onnx and time else "" for time in ours]
            lines.append([MODELS[name], source, *map(microseconds, [onnx, *ours]), *ratios])
    return markdown(columns, lines)


def chart(rows: list[Row], card: str, path: Path) -> None:
    # Each of PyTorch's worker processes imports this module too.
    import matplotlib.pyplot as plt

    rows = [row for row in reversed(rows) if row.speedup("fused") and row.title in TITLES.values()]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "trtsmith", "font.family": "sans-serif"})
    figure, axes = plt.subplots(figsize=(8.5, 1.2 + 0.3 * len(rows)), gridspec_kw={"left": 0.32, "right": 0.98})
    ratios = [row.speedup("fused") for row in rows]
    bars = axes.barh([row.title for row in rows], [ratio - 1 for ratio in ratios], 0.7, 1, color="#3b75af")
    axes.bar_label(bars, [f"{ratio:.1f}× {row.best_peer()[0]}" for ratio, row in zip(ratios, rows)], padding=4)
    axes.set(xscale="log", xlabel="Times as fast as the fastest peer, on a logarithmic scale")
    axes.set_xticks(ticks := [1, 2, 5, 10, 20, 50, 100], [f"{tick}×" for tick in ticks])
    axes.set_xlim(min([1, *ratios]), 8 * max(ratios, default=1))
    axes.set_title(f"Fused kernels inside a TensorRT plan, {card}", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
