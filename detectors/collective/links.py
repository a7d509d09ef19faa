"""Joins flagged events into cases, by the entities that they share more often than chance would."""

import math
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import NamedTuple

from scipy.special import betainc

from detectors.arrays import State

# Set by judgement.
_MOST_FLAGS, _MOST_LISTED = 20_000, 1000
_FEWEST_WITNESSES = 3
_SHAPE = 0.5  # of the negative binomial distribution of an entity's flags
_BINDS, _BRIDGES = 1e-7, 0.05  # the chance of an overlap that opens a case, and that extends one

Tie = tuple[str, str]  # a field and its value


class Flag(NamedTuple):
    event: str
    time: int
    ties: list[Tie]
    payer: Tie | None  # one of them, whose repeats alone are no case
    echo: Tie | None = None  # one whose running count raised it, as it will raise the next

    def witness(self, tie: Tie) -> object:
        """Return the source of this evidence about `tie`. Flags from one source count once."""
        return None if tie == self.echo else self.payer or self.event


class Link(NamedTuple):
    flagged: int
    expected: float
    surprise: float  # minus the decimal logarithm of the chance


@dataclass
class Case:
    """Linked flagged events. `events` lists the first 1,000, and `size` is 0 after a merge."""

    name: str
    size: int = 0
    events: dict[str, None] = field(default_factory=dict)
    links: dict[Tie, Link] = field(default_factory=dict)

    @property
    def surprise(self) -> float:
        return sum(link.surprise for link in self.links.values())

    @property
    def strongest(self) -> list[tuple[Tie, Link]]:
        return sorted(self.links.items(), key=lambda pair: -pair[1].surprise)

    def add(self, event: str) -> None:
        if event not in self.events:
            self.size += 1
            if len(self.events) < _MOST_LISTED:
                self.events[event] = None


class CaseLinker:
    """Links the flags within `horizon`. A busy entity needs more flags to open a case."""

    def __init__(self, horizon: int) -> None:
        self._horizon = horizon
        self._flags: deque[Flag] = deque()
        self._by_tie: dict[Tie, deque[Flag]] = {}
        self._witnesses: dict[Tie, Counter[object]] = {}
        self.cases: dict[Tie, Case] = {}  # by each of their links

    def add(self, flag: Flag, shares: dict[str, float]) -> Case | None:
        """Add `flag` and return its case, if any. `shares` are its values' shares of traffic."""
        while self._flags and (
            abs(flag.time - self._flags[0].time) > self._horizon or len(self._flags) >= _MOST_FLAGS
        ):
            self._forget(self._flags.popleft())
        self._remember(flag)
        links = {tie: self._link(tie, flag, shares[tie[0]]) for tie in flag.ties}
        binding = [tie for tie, link in links.items() if self._binds(tie, link, flag)]
        if not binding:
            return None
        if flag.payer and links[flag.payer].surprise > -math.log10(_BRIDGES):
            binding.append(flag.payer)

        case = next((self.cases[tie] for tie in binding if tie in self.cases), None)
        case = case or Case(f"{flag.time} {flag.event}")
        for tie in binding:
            if tie not in self.cases:
                for earlier in self._by_tie[tie]:
                    case.add(earlier.event)
            elif self.cases[tie] is not case:
                self._merge(case, self.cases[tie])
            self.cases[tie] = case
            if tie not in case.links or links[tie].surprise >= case.links[tie].surprise:
                case.links[tie] = links[tie]
        case.add(flag.event)
        return case

    def _link(self, tie: Tie, flag: Flag, share: float) -> Link:
        """Measure how unlikely it is that so many other flags share `tie` by chance."""
        flagged = len(self._by_tie[tie])
        count = flagged if tie == flag.payer else len(self._witnesses[tie])
        expected = (len(self._flags) - flagged + 1) * share / max(1 - share, 1e-9)
        # Negative binomial: honest entities differ widely in how often they are flagged.
        chance = betainc(count - 1, _SHAPE, expected / (expected + _SHAPE)) if count > 1 else 1
        return Link(flagged, expected, -math.log10(max(chance, 1e-300)))

    def _binds(self, tie: Tie, link: Link, flag: Flag) -> bool:
        if tie == flag.payer or len(self._witnesses[tie]) < _FEWEST_WITNESSES:
            return False
        return link.surprise > -math.log10(_BRIDGES if tie in self.cases else _BINDS)

    def _merge(self, case: Case, other: Case) -> None:
        size = case.size + other.size - len(case.events.keys() & other.events.keys())
        for event in other.events:
            case.add(event)
        case.size, case.links = size, other.links | case.links
        self.cases |= {tie: case for tie in other.links if self.cases.get(tie) is other}
        other.size = 0

    def _remember(self, flag: Flag) -> None:
        self._flags.append(flag)
        for tie in flag.ties:
            self._by_tie.setdefault(tie, deque()).append(flag)
            self._witnesses.setdefault(tie, Counter())[flag.witness(tie)] += 1

    def _forget(self, flag: Flag) -> None:
        for tie in flag.ties:
            self._by_tie[tie].popleft()
            witnesses, witness = self._witnesses[tie], flag.witness(tie)
            witnesses[witness] -= 1
            if not witnesses[witness]:
                del witnesses[witness]
            if not witnesses:
                del self._by_tie[tie], self._witnesses[tie]
                self.cases.pop(tie, None)

    def snapshot(self) -> State:
        cases = {}
        for case in self.cases.values():
            links = {tie: tuple(link) for tie, link in case.links.items()}
            cases[case.name] = vars(case) | {"events": list(case.events), "links": links}
        names = {tie: case.name for tie, case in self.cases.items()}
        return {"flags": list(map(tuple, self._flags)), "cases": cases, "names": names}

    def restore(self, state: State) -> None:
        for flag in state["flags"]:
            self._remember(Flag(*flag))
        cases = {name: Case(**case) for name, case in state["cases"].items()}
        for case in cases.values():
            case.events = dict.fromkeys(case.events)
            case.links = {tie: Link(*link) for tie, link in case.links.items()}
        self.cases = {tie: cases[name] for tie, name in state["names"].items()}
