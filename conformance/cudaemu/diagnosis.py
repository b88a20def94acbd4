"""Says in a few lines why g++ could not build a source."""

import linecache
import re
from collections.abc import Sequence

_LACKED = {
    r"cudaemu_inline_ptx": "inline PTX",
    r"\b(wmma|nvcuda)\b": "tensor-core instructions (wmma)",
    r"this_cluster|cluster_group|__cluster_dims__|cudaOccupancy\w*Cluster": "thread block clusters",
    r"\bthrust\b": "Thrust",
    r"\bcub::Device|\bDevice(Reduce|Scan|Segmented|Radix|Select)": "CUB's device-wide algorithms",
    r"\btex\dD|\btex1Dfetch|\bsurf\dD|cuda\w*(Texture|Surface)": "textures and surfaces",
    r"\bcuda::(barrier|pipeline|make_pipeline|memcpy_async|ptx)\b": "libcu++'s barriers and PTX",
    r"\bcudaGraph|cudaStream(Begin|End)Capture": "CUDA graphs",
    r"\b(cublas|cudnn|curand|cufft|cusparse|cusolver|nccl)": "CUDA's libraries",
}
"""By what the error or its line of source has."""
_PLACE = re.compile(r"^(?:\S*ld\S*: )?([^:\n]+):(\d+)(?::\d+|:\(\S*\))?: +(.*)", re.MULTILINE)
_FAILURE = re.compile(r"(?:fatal )?error: (.*)|(undefined reference to .*)")
_UNKNOWN = re.compile(
    r"undefined reference to `(cu[A-Z]\w+|cuda[A-Z]\w+)'"
    r"|'(__\w+)' was not declared"
    r"|'(\w+)' (?:is not a member of|in namespace) '(?:cub|cg|cooperative_groups)'"
    r"|'(?:class|struct|using \w+ = class) (?:cub|cooperative_groups)::.* no member named '(\w+)'"
)


def diagnosis(output: str, libraries: Sequence[str]) -> str:
    """The first error, at the user's line that led to it. `libraries` are not the user's."""
    places = list(_PLACE.finditer(output))
    first = next((n for n, place in enumerate(places) if _FAILURE.match(place[3])), None)
    if first is None:
        return "g++ failed: " + " / ".join(output.strip().splitlines()[:3])
    # An error in a template comes after the places that required it, innermost first.
    candidates = [places[first], *places[:first]]
    foreign = (*libraries, "/usr/include/", "/usr/lib/")
    place = next((each for each in candidates if not each[1].startswith(foreign)), candidates[0])
    error = places[first][3].partition("error: ")[2] or places[first][3]
    linecache.checkcache(place[1])
    line = linecache.getline(place[1], int(place[2])).strip()
    return f"{place[1]}:{place[2]}: {_reason(error, line)}" + f"\n    {line[:200]}" * bool(line)


def _reason(error: str, line: str) -> str:
    for text in (error, line):
        for pattern, construct in _LACKED.items():
            if re.search(pattern, text):
                return f"the emulation lacks {construct}"
    if unknown := _UNKNOWN.search(error):
        return f"the emulation lacks {next(filter(None, unknown.groups()))}"
    return f"g++ cannot build this for the emulation: {error[:400]}"
