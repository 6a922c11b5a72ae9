"""Every experiment, and finding them by the claims that they decide."""

import difflib
import re
from collections.abc import Sequence

from tangentkit._base.errors import InputError, listing
from tangentkit._paper import deep, spectral, two_layer
from tangentkit._paper.experiment import Experiment

EXPERIMENTS: tuple[Experiment, ...] = (
    *two_layer.EXPERIMENTS,
    *spectral.EXPERIMENTS,
    *deep.EXPERIMENTS,
)
CLAIM_IDS = tuple(claim.id for experiment in EXPERIMENTS for claim in experiment.claims)

_KINDS = "theorem", "corollary", "proposition", "figure", "lemma"


def resolve_claims(wanted: Sequence[str]) -> set[str]:
    """Return the ids, which may be written as in the paper. None at all means every one."""
    ids = {re.sub(r"^([a-z]+)[\s_-]*", r"\1-", name.strip().lower()): name for name in wanted}
    for claim_id, name in ids.items():
        if claim_id not in CLAIM_IDS:
            nearest = difflib.get_close_matches(claim_id, CLAIM_IDS, cutoff=0.3)
            hint = f" The nearest are {listing(nearest)}." if nearest else ""
            raise InputError(f"There is no claim {name!r}.{hint} --list shows them all.")
    return set(ids or CLAIM_IDS)


def in_reading_order(claim_id: str) -> tuple[bool, int, str, int]:
    """Sort the main text before the appendices, then by kind and number."""
    kind, number = claim_id.split("-")
    section, _, count = number.rpartition(".")
    return section.isalpha(), _KINDS.index(kind), section, int(count)
