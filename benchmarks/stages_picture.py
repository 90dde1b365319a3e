"""Draws docs/stages.svg: one tile of the GEMM on an H100, with one stage and with four."""

from dataclasses import replace

from benchmarks.calibration import KERNELS, gemm, model
from tilemlir.performance.picture import as_picture


def with_stages(stages: int) -> str:
    text, loop_end = (KERNELS / "gemm_relu.mlir").read_text(), "!a, !b, !acc\n    }"
    assert text.count(loop_end) == 1
    return text.replace(loop_end, f"{loop_end} {{tile.stages = {stages}}}")


def main() -> None:
    titles = {1: "One stage: loads and gemms take turns", 4: "Four stages: the loads run ahead"}
    timelines = [
        replace(model(with_stages(stages), "sm_90a").analyse(gemm(128, 256, 384)).timelines[0], title=title)
        for stages, title in titles.items()
    ]
    (KERNELS.parents[1] / "docs" / "stages.svg").write_text(as_picture(timelines, to_compare=True), encoding="utf-8")


if __name__ == "__main__":
    main()
