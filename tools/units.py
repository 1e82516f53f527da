"""Quantities as the model reads them."""

PREFIXES = ("", "k", "M", "G", "T")


def format_time(microseconds: float) -> str:
    return f"{microseconds:.1f} us" if microseconds < 1000 else f"{microseconds / 1000:,.2f} ms"


def format_amount(count: int, unit: str) -> str:
    """To three digits, with a decimal prefix."""
    value = float(f"{count:.3g}")
    power = min(len(PREFIXES) - 1, (len(f"{value:.0f}") - 1) // 3)
    return f"{value / 1000**power:g} {PREFIXES[power]}{unit}"
