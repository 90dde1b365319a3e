"""Writes the valid program that has a given name."""

from random import Random

from tests.fuzz_python.oracle import expected_results
from tests.fuzz_python.program import Program, first_binding, suite
from tests.fuzz_python.scalars import Invalid
from tests.fuzz_python.scope import Draft, Scope
from tests.fuzz_python.statements import Statements


def draft_program(random, has_float64):
    draft = Draft(random, has_float64)
    body = Statements(draft).block(Scope(draft.block), count=draft.statements_left)
    hint = draft.pick("", "", ", threads=32", ", threads=128")
    header = f"with T.Kernel({', '.join(map(str, draft.grid))}{hint}) as ({', '.join(map(first_binding, draft.block))})"
    return Program("".join(draft.preamble), suite(header, body), tuple(draft.parameters))


def program_from(name, target):
    """It depends on the target only through whether that computes in float64."""
    random = Random(name)
    while True:
        program = draft_program(random, has_float64=not target.startswith("dav-"))
        try:
            expected_results(program.source(), program.parameters)
        except Invalid:
            continue
        return program
