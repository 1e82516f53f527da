"""Figures as a reader is shown them. Pure."""

from datetime import UTC, datetime

from agent_env.reports.records import Curve


def times(speedup: float) -> str:
    return (f"{speedup:,.0f}" if speedup >= 100 else f"{speedup:#.3g}") + "\N{MULTIPLICATION SIGN}"


def percent(share: float) -> str:
    """Never 0% or 100% for what is not."""
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}".replace(".0%", "%")


def points(change: float) -> str:
    """Of a share."""
    return f"{100 * change:+z.1f}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def place_in_words(curve: Curve | None, at: int | None) -> str:
    if not curve or at is None:
        return ""
    if curve.axis == "step":
        return f"step {at:,}"
    return datetime.fromtimestamp(at, UTC).strftime(f"%Y-%m-%d %H:%M{':%S' * (curve.width < 60)} UTC")
