"""Finds contracts from a misspelt name, or from a few words on what they do."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches

from tilewright.contracts.model import Contract
from tilewright.contracts.targets import squeezed

_NAME_WEIGHT, _SUMMARY_WEIGHT = 3, 2
# Of the best score: anything further behind is noise.
_WORTH_SHOWING = 0.5
_STEM = 6
_FILLERS = frozenset(("a", "an", "and", "by", "each", "for", "from", "in", "is", "it", "of", "on", "the", "to", "with"))


def _stems(text: str) -> set[str]:
    words = re.findall(r"[a-z0-9]+", text.lower().replace("z", "s"))
    return {word.removesuffix("s")[:_STEM] for word in words if word not in _FILLERS and len(word) > 1}


def _weights(contract: Contract) -> dict[str, int]:
    rest = [contract.family, contract.maths, *(dim.meaning for dim in contract.dims)]
    rest += [operand.meaning for operand in contract.operands]
    weights = dict.fromkeys(_stems(" ".join([*rest, *(each.name for each in contract.workloads)])), 1)
    weights |= dict.fromkeys(_stems(" ".join([contract.summary, *contract.aliases])), _SUMMARY_WEIGHT)
    return weights | dict.fromkeys(_stems(contract.name), _NAME_WEIGHT)


def nearest_contracts(text: str, contracts: Sequence[Contract], limit: int = 3) -> list[str]:
    """Close spellings come first, then the contracts that share the text's rarest words."""
    spellings = {squeezed(name): each.name for each in contracts for name in (*each.aliases, each.name)}
    spelt = [spellings[match] for match in get_close_matches(squeezed(text), spellings, limit, cutoff=0.75)]
    weights, asked = {each.name: _weights(each) for each in contracts}, _stems(text)
    spread = Counter(stem for each in weights.values() for stem in each)
    scores = {
        name: sum(found[stem] * math.log(1 + len(contracts) / spread[stem]) for stem in asked & found.keys())
        for name, found in weights.items()
    }
    best = max(scores.values(), default=0)
    described = sorted((name for name in scores if scores[name] > best * _WORTH_SHOWING), key=lambda n: -scores[n])
    return list(dict.fromkeys(spelt + described))[:limit]
