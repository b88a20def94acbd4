"""What a port may promise beyond the contract. Each claim adds the clauses of that tier."""

from opconform.errors import UsageError

CLAIMS = ("strided", "concurrent")


def parse_claims(declared: object) -> list[str]:
    if not isinstance(declared, list | tuple | set | frozenset):
        raise UsageError(f"CLAIMS must be a list, such as {list(CLAIMS)}, not {declared!r}")
    for claim in declared:
        if claim not in CLAIMS:
            raise UsageError(f"CLAIMS has {claim!r}; the claims are {' and '.join(CLAIMS)}")
    return [claim for claim in CLAIMS if claim in declared]
