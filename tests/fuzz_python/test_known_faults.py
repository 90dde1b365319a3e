"""The generator notices each of these faults when it is put into the front end."""

import pytest

from tests.fuzz_python.generator import program_from
from tests.fuzz_python.trial import find_failure
from tilemlir.language import branches, buffers, expressions, frames


def the_last_arm_wins(monkeypatch):
    join = branches.Branch._join

    def last(self, a, b, kind):
        is_known = not expressions.is_dynamic(b) and b is not branches.UNUSED and kind != "bool"
        return expressions.convert(b, kind) if is_known else join(self, a, b, kind)

    monkeypatch.setattr(branches.Branch, "_join", last)


def an_element_is_read_when_it_is_used(monkeypatch):
    monkeypatch.setattr(buffers.Element, "now", lambda self: self.buffer.load(self.indices))


def abs_negates_an_unsigned_value(monkeypatch):
    def absolute(self):
        return expressions.binary("max", self, -self) if self.dtype.startswith("uint") else right(self)

    right = expressions.Expr.__abs__
    monkeypatch.setattr(expressions.Expr, "__abs__", absolute)


def or_gives_a_bool(monkeypatch):
    def either(*operands):
        found = branches.either(*operands)
        return expressions.truth(found) if expressions.is_dynamic(found) else found

    monkeypatch.setattr(frames.Frame, "either", staticmethod(either))


@pytest.mark.parametrize(
    "fault", [the_last_arm_wins, an_element_is_read_when_it_is_used, abs_negates_an_unsigned_value, or_gives_a_bool]
)
def test_a_fault_gives_a_wrong_result(fault, monkeypatch):
    def is_wrong(program):
        return getattr(find_failure(program, "interpret"), "verdict", None) == "wrong"

    fault(monkeypatch)
    program = next(filter(is_wrong, (program_from(f"3-{number}", "interpret") for number in range(200))))
    monkeypatch.undo()
    assert find_failure(program, "interpret") is None
