"""What `farzi inspect` prints for a summary."""

from pathlib import Path

from farzi.distillation.copies import statement
from farzi.runtime.console import printable
from farzi.runtime.files import to_json
from farzi.runtime.settings import flattened
from farzi.summary.contents import PARTS, contents_of
from farzi.summary.manifest import Manifest

_IDS, _VALUE = 5, 400


def show_contents(path: Path, as_json: bool) -> None:
    """Print each part of the file with its bytes, all its metadata, and a few rows."""
    found = contents_of(path)
    if as_json:
        print(to_json(found))
        return
    ids, manifest = found["vocabulary"], Manifest.of(found["provenance"])
    lines = [
        f"{path}: a {found['form']} summary of {found['size']} over {len(ids):,} ids, in "
        f"{found['bytes']:,} bytes ({', '.join(found['requires']) or 'plain tensors'}).",
        "",
        "Parts",
    ]
    for name, size in found["parts"].items():
        lines.append(f"  {name:<18}{size:>12,}  {PARTS.get(name, 'NOT WRITTEN BY FARZI')}")
    for key in ("recipe", "provenance", "special_tokens", "other_metadata"):
        lines += ["", key.replace("_", " ").capitalize()] if found[key] else []
        for name, value in found[key].items():
            pairs = flattened(value).items() if isinstance(value, dict) else [("", value)]
            said = (
                f"{part}={x!s:.{_VALUE}}".removeprefix("=") for part, x in pairs if x is not None
            )
            lines.append(f"  {name:<20}{', '.join(said)}")
    lines += ["", f"Ids: {', '.join(map(str, ids[:_IDS]))} and more; --json lists them all.", ""]
    lines.append("Rows, each with the likeliest of what follows it")
    for row in found["samples"]:
        target = ", ".join(f"{name} {chance:.0%}" for name, chance in row["target"].items())
        lines.append(f"  {' '.join(row['inputs'])}  ->  {target}")
    lines += ["", statement(manifest)]
    if "sketch" in found["provenance"].get("source", ()) or "dataset" in found["provenance"]:
        lines.append("An earlier release made it, so its ids and its provenance give users away.")
    print(*map(printable, lines), sep="\n")
