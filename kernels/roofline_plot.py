"""Draws a benchmark's workloads under the ceilings that were measured with them."""

import io
from statistics import median

from matplotlib import rc_context
from matplotlib.figure import Figure

from tilewright.kernels.bench_report import Bench

_MARKERS = "osD^v"


def roofline_svg(report: Bench) -> str | None:
    """None if nothing was timed that does arithmetic."""
    points: dict[str, list[tuple[float, float]]] = {}
    for each, workload in report.timed():
        if workload.flops and workload.time:
            rate = workload.flops / workload.time.microseconds / 1e6
            points.setdefault(each.contract, []).append((workload.flops / workload.bytes, rate))
    if not points:
        return None
    profiles = [each.profile for each in report.kernels if each.profile]
    bandwidth = median(each.ceiling_gigabytes_per_second for each in profiles if each.ceiling_gigabytes_per_second)
    tflops = median(each.ceiling_tflops for each in profiles if each.ceiling_tflops)
    ridge, spread = tflops * 1e3 / bandwidth, [x for found in points.values() for x, _ in found]
    edges = [min(*spread, ridge) / 2, ridge, max(*spread, ridge) * 2]

    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "roofline", "text.parse_math": False}):
        figure, text = Figure(figsize=(11, 6), layout="constrained"), io.StringIO()
        axes = figure.add_subplot(xscale="log", yscale="log", xlabel="FLOPs for each byte", ylabel="TFLOP/s")
        axes.set_title(f"{report.device}: a copy reaches {bandwidth:.0f} GB/s, and a product {tflops:.3g} TFLOP/s")
        axes.plot(edges, [min(x * bandwidth / 1e3, tflops) for x in edges], color="black", linewidth=1)
        for place, (name, found) in enumerate(points.items()):
            marker = _MARKERS[place // 10 % len(_MARKERS)]
            intensities, rates = zip(*found, strict=True)
            axes.scatter(intensities, rates, label=name, s=22, marker=marker, color=f"C{place % 10}")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter("")
        figure.legend(loc="outside right upper", fontsize=8, ncols=1 + (len(points) > 24), frameon=False)
        figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()
