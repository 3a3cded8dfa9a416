"""The table and the chart. `figures` is {ports: {agent: {measure: figure}}}."""

import matplotlib
from matplotlib.figure import Figure

AGENTS = {"stock": ("stock", "#8c8c8c"), "fix": ("neutron-ovs-fix", "#1f6fb4")}


def table(figures):
    """Markdown: "stock → ours (ratio)" for each measure and size."""
    rows = [["Measure", *(f"{ports:,} ports" for ports in figures)]]
    rows.append(["---"] * len(rows[0]))
    for measure in next(iter(figures.values()))["stock"]:
        pairs = ((by["stock"][measure], by["fix"][measure]) for by in figures.values())
        rows.append(
            [measure, *(f"{a:.3g} → {b:.3g} (**{b / a:.2f}**)" for a, b in pairs)]
        )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def chart(figures, path):
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    names = ("Unplug to flows gone", "Plug to ACTIVE")
    for axes, name in zip(figure.subplots(1, 2, sharey=True), names):
        for side, (kind, (label, colour)) in zip((-0.2, 0.2), AGENTS.items()):
            medians, tails = (
                [by[kind][f"{name}, {which} (s)"] for by in figures.values()]
                for which in ("median", "95th percentile")
            )
            places = [place + side for place in range(len(figures))]
            bars = axes.bar(places, medians, 0.38, label=label, color=colour)
            axes.vlines(places, medians, tails, color="black", linewidth=1)
            for bar, median, tail in zip(bars, medians, tails):
                axes.text(
                    bar.get_center()[0], tail, f"{median:.2f}", ha="center", va="bottom"
                )
        axes.set_title(name)
        axes.set_xticks(range(len(figures)), [f"{n:,} ports" for n in figures])
        axes.spines[["top", "right"]].set_visible(False)
        axes.margins(y=0.1)
    figure.axes[0].set_ylabel("seconds: median, line to 95th percentile")
    figure.legend(
        *axes.get_legend_handles_labels(),
        loc="outside lower center",
        ncols=2,
        frameon=False,
    )
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Creator": None, "Date": None})
