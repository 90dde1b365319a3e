"""The parser on awkward and damaged input."""

import pickle
import random
import re

import pytest

from tests.support.samples import SAMPLE_FILES
from tilemlir import CompileError
from tilemlir.diagnostics import Remark, collect_remarks, location_of, remark
from tilemlir.dialects.tile.language import check_module
from tilemlir.ir.parsing import MAX_NESTING, parse_module
from tilemlir.ir.printing import print_module
from tilemlir.ir.reading import MAX_SOURCE_BYTES, read_source
from tilemlir.ir.verification import verify


@pytest.mark.parametrize("path", SAMPLE_FILES, ids=lambda path: path.stem)
def test_samples_round_trip_with_their_names(path):
    text = read_source(path)
    module = parse_module(text, str(path))
    printed = print_module(module)
    assert print_module(parse_module(printed)) == printed
    assert print_module(parse_module(print_module(module, generic=True))) == printed
    assert set(re.findall(r"%\w+", printed)) == set(re.findall(r"%\w+", text))


def test_byte_order_mark_and_windows_line_ends(tmp_path):
    path = tmp_path / "windows.mlir"
    path.write_bytes("\ufeff// naïve\r\nfunc.func @f() {\r\n\twrong\r\n}\r\n".encode())
    with pytest.raises(CompileError) as caught:
        parse_module(read_source(path), "windows.mlir")
    assert str(caught.value) == "windows.mlir:3:2: error: unknown operation 'wrong'\n wrong\n ^"
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"// fine\n// \xff\n", r"bad.mlir:2:4: error: the file is not UTF-8 text: it holds the byte 0xff"),
        (b"ML\xefR\x0d", "is MLIR bytecode"),
        (b"\x00\x01", r"bad.mlir:1:1: error: "),
        (b" " * (MAX_SOURCE_BYTES + 1), "larger than the limit of 16 MiB"),
        (b"%x = arith.constant " + b"9" * 5000 + b" : i32", "at most 400 digits, not 5000"),
        (b"#a = " + b"[" * 5000, "nested too deeply"),
        (b"!t = i99999999999", "at most 9999 bits"),
        (b'#a = "' + b"open " * 20, "bad.mlir:1:6: error: this string is not closed"),
        (b'#a = "\\ff"', "bad.mlir:1:"),
        (b"func.func @f() {\n", r"bad.mlir:1:17: error: "),
        (b'%x = arith.constant 1 : i8 loc(#a)\n#a = loc("a"(#a))', "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(data, message, tmp_path):
    path = tmp_path / "bad.mlir"
    path.write_bytes(data)
    with pytest.raises(CompileError, match=message) as caught:
        parse_module(read_source(path), str(path))
    assert len(str(caught.value)) < 1000


@pytest.mark.parametrize("text", ["", "// only a comment", "!t = f32\n"])
def test_a_file_without_ops_is_an_empty_module(text):
    assert not parse_module(text).body.block.ops


def test_text_beyond_ascii_round_trips():
    module = parse_module('%c = arith.constant true\ncf.assert %c, "größe ≤ 4"', "größe.mlir")
    again = parse_module(print_module(module, locations=True))
    assert again.body.block.last_op.msg.data == "größe ≤ 4"
    assert location_of(again).filename.data == "größe.mlir"


def test_nesting_limit():
    def nested(depth):
        return "func.func @f(%c: i1) {\n" + "scf.if %c {\n" * (depth - 1) + "}\n" * (depth - 1) + "return\n}"

    deepest = parse_module(nested(MAX_NESTING))
    assert parse_module(print_module(deepest, generic=True)).is_structurally_equivalent(deepest)
    with pytest.raises(CompileError, match=f"regions nest at most {MAX_NESTING} deep"):
        parse_module(nested(MAX_NESTING + 1))


def test_verify_finds_a_use_that_a_pass_moved_above_its_definition():
    module = parse_module("%one = arith.constant 1 : i8\n%two = arith.addi %one, %one : i8", "moved.mlir")
    definition = module.body.block.first_op
    definition.detach()
    module.body.block.add_op(definition)
    with pytest.raises(CompileError, match=r"moved\.mlir:2:8: error: arith\.addi uses %one where its definition"):
        verify(module.clone())


def test_remarks_go_once_to_the_innermost_collector():
    module = parse_module("func.func @f(%c: i1) {\n  scf.if %c {}\n  return\n}", "f.mlir")
    implicit_yield = next(op for op in module.walk() if op.name == "scf.yield")
    assert location_of(implicit_yield).line.data == 2
    with collect_remarks() as outer, collect_remarks() as inner:
        remark(implicit_yield, "slow")
        remark(implicit_yield, "slow")
    assert (outer, inner) == ([], [Remark("slow", "f.mlir", 2, 3)])


ODD_TOKENS = [
    "0",
    "-1",
    "9" * 23,
    "1e999",
    "0xFFFFFFFFF",
    "?",
    "i1",
    "i0",
    "f64",
    "index",
    "unit",
    '""',
    "[]",
    "{}",
    "()",
]


def mutate(text, rng):
    """Replaces, drops or repeats a token or a line."""
    parts = text.splitlines(keepends=True) if rng.random() < 0.2 else re.findall(r"\s*(?:[%!#^@]?[\w.]+|\S)", text)
    at = rng.randrange(len(parts))
    alike = [part for part in parts if part.strip()[:1] == parts[at].strip()[:1]]
    choices = ["", parts[at] * 2, rng.choice(parts), rng.choice(alike), rng.choice(alike), " " + rng.choice(ODD_TOKENS)]
    parts[at] = rng.choice(choices)
    return "".join(parts)


def damaged_samples(seed, count):
    rng = random.Random(seed)
    modules = [parse_module(read_source(path)) for path in SAMPLE_FILES]
    texts = [print_module(module, generic) for module in modules for generic in (False, True)]
    return (mutate(rng.choice(texts), rng) for _ in range(count))


def test_damaged_samples_parse_or_give_a_located_error():
    refused = 0
    for text in damaged_samples(seed=0, count=250):
        try:
            module = parse_module(text)
            check_module(module)
        except CompileError as error:
            assert error.location is not None, text
            refused += 1
        else:
            assert parse_module(print_module(module)).is_structurally_equivalent(module), text
    assert 100 < refused < 250


@pytest.mark.parametrize("generic", [False, True])
def test_a_while_loop_with_its_location_can_be_read_again(generic):
    module = parse_module("""func.func @f(%first: i1) {
      %last = scf.while (%go = %first) : (i1) -> i1 { scf.condition(%go) %go : i1 } do {
        ^bb0(%x: i1): scf.yield %x : i1
      }
      return
    }""")
    assert parse_module(print_module(module, generic, locations=True)).is_structurally_equivalent(module)
