"""What a command says of how it read its files."""

from collections import defaultdict

from trackb.formats.document import Document
from trackb.formats.opening import Source
from trackb.tracks.checks import Findings
from trackb.wording import counted, listed, plural

# What the checks count that is no news here: misses are counted apart, and z need not point away from a camera.
_USUAL = (
    "unmeasured frames with no box",
    "keyframes with no box, taken as misses",
    "frames with the target at or behind the camera",
)


def oddities(findings: Findings) -> list[str]:
    """A line on whatever else was met, if anything was."""
    odd = counted({what: count for what, count in findings.oddities.items() if what not in _USUAL})
    return [f"Also {odd}."] if odd else []


def describe(source: Source, role: str = "") -> list[str]:
    """For each layout among the files: the format, each part's columns and unit, and what else the files hold."""
    alike: dict[tuple[str, ...], list[Document]] = defaultdict(list)
    for document in source.documents:
        roles = "; ".join(f"{part}: {where}" for part, where in document.roles.items())
        alike[document.format, roles, listed(document.unused)].append(document)
    lines = []
    for (format, roles, unused), documents in alike.items():
        more = f" and {len(documents) - 1:,} more like it" if len(documents) > 1 else ""
        rows = plural(sum(map(len, documents)), "row")
        lines += [f"Read {role}{documents[0].path}{more} as {format}, {rows}.", f"  {roles}."]
        lines += [f"  Left alone: {'columns ' * unused[:1].isdigit()}{unused}."] * bool(unused)
    lines += [f"Nothing is in {listed(source.empty)}."] * bool(source.empty)
    return lines + [f"Passed over, as no tracks: {listed(source.passed_over)}."] * bool(source.passed_over)
