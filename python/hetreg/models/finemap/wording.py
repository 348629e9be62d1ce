"""Signals in words."""

from typing import Any

from hetreg.errors import counted
from hetreg.models.finemap.result import Signals


def finding(signals: Signals) -> str:
    leads, warning = signals.leads(), signals.adjustment.warning() if signals.adjustment else ""
    if not leads.height:
        where = f"quantile {signals.quantiles[0]:g}" if len(signals.quantiles) == 1 else "any of the quantiles"
        return f"{warning}No signal for {signals.response} stands out from chance at {where}."
    counts = dict(leads["quantile"].value_counts().rows())
    if len(signals.quantiles) <= 3:
        first, *rest = signals.quantiles
        found = f"{counted(counts.get(first, 0), 'independent signal')} at quantile {first:g}"
        found += "".join(
            f"{' and' if level == rest[-1] else ','} {counts.get(level, 0)} at {level:g}" for level in rest
        )
    else:
        found = (
            f"up to {counted(max(counts.values()), 'independent signal')} at each of {len(signals.quantiles)} quantiles"
        )
    least = signals.linked.filter("member").sort("p_value", maintain_order=True)["signal"][0]
    return f"{warning}{signals.response} has {found}. {_strongest(leads.row(least - 1, named=True), signals)}"


def _strongest(lead: dict[str, Any], signals: Signals) -> str:
    place, unit = "", ""
    if signals.adjustment is not None:
        place = f", on chromosome {lead['chromosome']}" + (
            f" at {lead['position'] / 1e6:.1f} Mb," if lead["position"] else ","
        )
        unit = f" for each {lead['allele1']} allele"
    cause = (
        lead["term"] if lead["size"] == 1 else f"one of {counted(lead['size'], signals.noun)}, led by {lead['term']}"
    )
    interval = "" if lead["lower"] is None else f" ({lead['lower']:.3g} to {lead['upper']:.3g})"
    return (
        f"The strongest{place} points to {cause}, whose effect on quantile {lead['quantile']:g} is "
        f"{lead['estimate']:+.3g}{interval}{unit}."
    )


def details(signals: Signals) -> list[str]:
    lines = [
        f"Signals come from a sum of single effects on the quantile's score. If a signal is real, its set holds the "
        f"cause with a probability of {signals.level:.0%} or more. Signals that are probably chance are left out."
    ]
    if signals.adjustment is not None:
        lines.append(signals.adjustment.detail())
    if signals.enrichment and signals.table.height:
        least, most = (f"{pick(signals.enrichment.values()):,.0f}" for pick in (min, max))
        times = least if least == most else f"{least} to {most}"
        leads = signals.leads()
        inside = int(leads["in_prior"].sum())
        lines.append(
            f"{inside:,} of {counted(leads.height, 'signal')} {'lies' if inside == 1 else 'lie'} among the prior's "
            f"{signals.noun}s, which were given {times} times the prior probability of others."
        )
    if not signals.is_complete:
        lines.append(
            "The search stopped at its limit of 30 signals on one chromosome or table, so weaker ones may be left."
        )
    return lines
