"""Results as a Markdown table."""

from collections.abc import Iterator

from benchmarks.harness import Result

HEADER = (
    "| Work | Who | Wall (s) | CPU (s) | Peak (MB) | Ratio | Target | Notes |\n"
    "| --- | --- | ---: | ---: | ---: | ---: | --- | --- |"
)
LEGEND = "Times are medians. A ratio is the first line's wall time ÷ this line's. Its target holds at scale 1."
_PEAK_BYTES = 1e9


def lines(result: Result) -> Iterator[str]:
    first = result.typical(0)
    for place, contender in enumerate(result.contenders):
        own = result.typical(place)
        ratio, target = first.wall / own.wall, contender.target
        verdict = f"at most {target}: {'met' if ratio <= target else 'missed'}" if target else ""
        # Never "met", since some cases do not see every process.
        if not place and own.peak_bytes >= _PEAK_BYTES:
            verdict = "under 1 GB: missed"
        cells = (
            "" if place else result.work,
            contender.name,
            f"{own.wall:.3f}",
            f"{own.cpu:.3f}",
            f"{own.peak_bytes / 1e6:,.0f}",
            f"{ratio:.2f}" if place else "",
            verdict,
            own.note,
        )
        yield f"| {' | '.join(cells)} |"
