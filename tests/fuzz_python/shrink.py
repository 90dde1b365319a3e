"""Shrinks a failing program by replacing each marked piece with the simplest of its kind, or with one inside it."""

import re
from dataclasses import replace

from tests.fuzz_python.program import NAME
from tests.fuzz_python.scalars import Invalid
from tests.fuzz_python.trial import find_failure

_SIMPLEST = {"do": [""], "int": ["1"], "test": ["True", "False"]}


def shrink(program, failure, target, attempts):
    """The smallest program found that fails for the same cause, and its failure."""
    tried = {program.source()}

    def still_fails(candidate):
        nonlocal attempts
        try:
            if candidate.unbound_names() or (source := candidate.source()) in tried:
                return None
            tried.add(source)
            found = find_failure(candidate, target)
        except (Invalid, SyntaxError, NameError, KeyError):  # the edit made the program invalid
            return None
        attempts -= 1
        return found if found and found.cause == failure.cause else None

    before = None
    while program is not before:
        before = program
        for of_statements, part in [(True, "body"), (True, "preamble"), (False, "body"), (False, "preamble")]:
            position = 0
            while attempts > 0 and position < len(pieces := _pieces(getattr(program, part), of_statements)):
                for text in _edits(getattr(program, part), *pieces[position]):
                    candidate = _without_orphans(replace(program, **{part: text}))
                    if attempts > 0 and (found := still_fails(candidate)):
                        program, failure = candidate, found
                        break
                else:
                    position += 1
    return program, failure


def _pieces(text, of_statements):
    """The kind, start and end of each: later ones first, and a piece before those inside it."""
    pieces, opened = [], []
    for mark in re.finditer(r"«([^¦]*)¦|»", text):
        if mark[0] == "»":
            first = opened.pop()
            pieces.append((first[1], first.start(), mark.end()))
        else:
            opened.append(mark)
    return [found for found in reversed(pieces) if (found[0] == "do") == of_statements]


def _edits(text, kind, start, end):
    inside = text[start + len(kind) + 2 : end - 1]
    options = _SIMPLEST.get(kind, [f"T.{kind}(1)"])
    if kind != "do" or "⟦" in inside:
        within = [(low, high) for other, low, high in _pieces(inside, kind == "do") if other == kind]
        outermost = [(low, high) for low, high in within if not any(a < low and high < b for a, b in within)]
        options = options + [inside[low:high] for low, high in outermost]
    return [text[:start] + option + text[end:] for option in options]


def _without_orphans(program):
    """Deletes the statements that use a name whose first binding has gone."""
    while unbound := program.unbound_names():
        for part in ("body", "preamble"):
            text = getattr(program, part)
            users = [
                (end - start, start, end) for _, start, end in _pieces(text, True) if _uses(text[start:end], unbound)
            ]
            if users:
                _, start, end = min(users)
                program = replace(program, **{part: text[:start] + text[end:]})
                break
        else:
            break
    return program


def _uses(text, names):
    return not names.isdisjoint(NAME.findall(text))
