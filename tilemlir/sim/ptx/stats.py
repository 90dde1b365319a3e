"""What a launch counted."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field


@dataclass
class Stats:
    """Lines are those of the emitted source."""

    bank_conflicts: Counter[int] = field(default_factory=Counter)
    """By line, the passes through shared memory beyond the fewest that the access width allows."""
    global_reads: defaultdict[int, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))
    """By line and then by access width, the bytes read. The width of a bulk copy is that of its rows."""
    global_writes: defaultdict[int, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))
    """The same for bytes written, atomic updates included."""
    bulk_bytes_read: int = 0
    """The part of `bytes_read` that bulk copies read. A multicast reads its bytes once."""
    modes: set[str] = field(default_factory=set)
    """The layout-dependent instruction modes that ran, such as `wgmma B MN-major swizzle 128`."""
    printed: list[str] = field(default_factory=list)
    """The text of each `printf`."""

    def clear(self) -> None:
        vars(self).update(vars(Stats()))

    def add(self, other: "Stats") -> None:
        self.bank_conflicts.update(other.bank_conflicts)
        for mine, theirs in ((self.global_reads, other.global_reads), (self.global_writes, other.global_writes)):
            for line, widths in theirs.items():
                mine[line].update(widths)
        self.bulk_bytes_read += other.bulk_bytes_read
        self.modes |= other.modes
        self.printed += other.printed

    @property
    def bytes_read(self) -> int:
        return sum(widths.total() for widths in self.global_reads.values())

    @property
    def bytes_written(self) -> int:
        return sum(widths.total() for widths in self.global_writes.values())
