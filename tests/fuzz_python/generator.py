"""Writes the valid program that has a given name."""

from random import Random

from tests.fuzz_python.oracle import expected_results
from tests.fuzz_python.program import Program, first_binding, suite
from tests.fuzz_python.scalars import Invalid
from tests.fuzz_python.scope import Draft, Scope
from tests.fuzz_python.statements import Statements

# The types that docs/language.md says a chip refuses.
_LACKING = {"dav-2201": ("float64",), "dav-3510": ("float64",)}


def draft_program(random, lacking):
    draft = Draft(random, lacking)
    body = Statements(draft).block(Scope(draft.block), count=draft.statements_left)
    hint = draft.pick("", "", ", threads=32", ", threads=128")
    header = f"with T.Kernel({', '.join(map(str, draft.grid))}{hint}) as ({', '.join(map(first_binding, draft.block))})"
    return Program("".join(draft.preamble), suite(header, body), tuple(draft.parameters))


def program_from(name, target):
    """It depends on the target only through the types that it lacks."""
    random = Random(name)
    while True:
        program = draft_program(random, _LACKING.get(target, ()))
        try:
            expected_results(program.source(), program.parameters)
        except Invalid:
            continue
        return program
