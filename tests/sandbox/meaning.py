"""A dump of flows, without its cookies and the numbers of its conjunctions."""

import collections
import re

_NOISE = re.compile(r"cookie=\w+, ?|reset_counts ")
_CLAUSE = re.compile(r"conjunction\((\d+),(\d/\d)\)")
_ID = re.compile(r"conj_id=(\d+)")


def of(dump):
    """Equal for two dumps only if renumbering conjunctions turns one into the other.

    It counts each plain flow, and each conjunction as the set of all of its flows.
    """
    plain, conjunctions = [], collections.defaultdict(set)
    for line in dump:
        flow = _NOISE.sub("", line.strip())
        match, _, actions = flow.partition(" actions=")
        if clauses := _CLAUSE.findall(actions):
            for number, clause in clauses:
                conjunctions[number].add(f"{match} is clause {clause}")
        elif found := _ID.search(match):
            own = rf"(?<=conj_id=){found[1]}\b|\b{int(found[1]):#x}(?=->reg7)"
            conjunctions[found[1]].add(re.sub(own, "ITS_ID", flow))
        else:
            plain.append(flow)
    whole = ("\n    ".join(sorted(flows)) for flows in conjunctions.values())
    return collections.Counter([*plain, *(f"a conjunction:\n    {c}" for c in whole)])
