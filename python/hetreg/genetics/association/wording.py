"""A scan in words."""

from hetreg.errors import counted, p_text
from hetreg.genetics.association.result import ScanResult


def finding(scan: ScanResult) -> str:
    hits, tested = scan.hits().height, counted(scan.table["p_value"].count(), "tested variant")
    verb = "reaches" if hits == 1 else "reach"
    found = f"{scan.adjustment.warning()}{hits:,} of {tested} {verb} p < 5e-8 for {scan.trait}."
    if (lead := scan.strongest()) is None:
        return found
    found += f" The strongest is {lead['name']} on chromosome {lead['chromosome']} ({p_text(lead['p_value'])})"
    # The test was made after the variant was chosen, so it is quoted only where it is plain.
    if hits and (uneven := lead.get("p_heterogeneity")) is not None and uneven < 1e-3:
        found += f", whose effect differs across quantiles ({p_text(uneven)})"
    return found + "."


def details(scan: ScanResult) -> list[str]:
    factors = ", ".join(f"{factor:.2f} for {test}" for test, factor in scan.inflation.items())
    causes = "many small effects" if scan.adjustment.mixed_model else "many small effects, ancestry or relatives"
    lines = [scan.adjustment.detail(), f"Genomic inflation is {factors}. Well above 1, it points to {causes}."]
    if scan.quantiles:
        lines.append(
            "Each quantile is tested by its rank scores. p_combined joins the quantiles, and p_value joins that with "
            "the mean, allowing for the number of tests. "
            f"{counted(int(scan.table['refitted'].sum()), 'variant')} with a "
            "significant test had their quantile effects fitted exactly."
        )
    return lines
