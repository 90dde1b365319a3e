"""Reads PTX text into functions, scopes and statements. Operands stay text until a kernel is linked."""

import re
from dataclasses import dataclass, field
from typing import NoReturn

from tilemlir.sim.errors import SimulationError


@dataclass(eq=False)
class Variable:
    name: str
    space: str
    type: str
    size: int
    alignment: int
    initial: list[str] = field(default_factory=list)
    """The initialiser's elements, flattened."""
    dynamic: bool = False


@dataclass(eq=False)
class Scope:
    """The names declared between a pair of braces. `%r<5>` is kept in `registers` as `%r<`."""

    parent: "Scope | None"
    registers: dict[str, int] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    labels: dict[str, int] = field(default_factory=dict)
    jump_tables: dict[str, list[str]] = field(default_factory=dict)


@dataclass(slots=True)
class Statement:
    guard: str
    opcode: str
    operands: str
    scope: Scope
    ptx_line: int
    source_line: int


@dataclass(eq=False)
class Function:
    name: str
    is_entry: bool
    results: list[Variable]
    parameters: list[Variable]
    limits: dict[str, list[int]]
    """Directives such as `.maxntid`."""
    body: list[Statement] = field(default_factory=list)


@dataclass
class Module:
    scope: Scope
    functions: dict[str, Function]


_COMMENT = re.compile(r'"[^"\n]*"|//[^\n]*|/\*.*?\*/', re.S)
_PIECE = re.compile(
    r"""\s*(?:
      (?P<loc>\.loc\s[^\n]*)
    | (?P<skip>\.(?:version|target|address_size|file)\s[^\n]*|\.section\s[^{]*\{[^}]*\}|\.pragma[^;]*;|;)
    | (?P<brace>[{}])
    | (?P<label>[\w$%]+)\s*:(?!:)
    | (?P<function>(?:\.(?:visible|extern|weak)\s+)*\.(?:entry|func)\b[^{;]*[{;])
    | (?P<declaration>\.[^;]*);
    | (?:@(?P<guard>!?[\w$%]+)\s+)?(?P<opcode>[a-z][\w.:]*)(?P<operands>[^;]*);
    )""",
    re.X,
)
_HEADER = re.compile(
    r"\.(entry|func)\s*(?:\.attribute\s*\(.*?\)\s*)?(?:\((.*?)\))?\s*([\w$]+)\s*(?:\((.*?)\))?(.*)", re.S
)
_TYPE = re.compile(r"\.(pred|b?f16x2|bf16|[bsuf](?:8|16|32|64|128))\b")


def type_bits(name: str) -> int:
    """The width of a type such as `s32` or `f16x2`. A predicate has one bit."""
    return 1 if name == "pred" else 32 if name.endswith("16x2") else int(name.lstrip("bsuf"))


def _blank_comment(match: re.Match[str]) -> str:
    return '""' if match[0][0] == '"' else "\n" * match[0].count("\n")


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = _COMMENT.sub(_blank_comment, text).rstrip()
        self.module = Module(Scope(None), {})
        self.scope = self.module.scope
        self.function: Function | None = None
        self.ptx_line, self.source_line, self.source_file = 1, 0, 0
        self.outermost: dict[tuple[int, ...], tuple[int, ...]] = {}
        self.label = ""

    def fail(self, problem: str) -> NoReturn:
        raise SimulationError(f"PTX line {self.ptx_line}: {problem}")

    def parse(self) -> Module:
        position = counted = 0
        while position < len(self.text):
            piece = _PIECE.match(self.text, position)
            start = piece.start(piece.lastgroup or 0) if piece else len(self.text) - len(self.text[position:].lstrip())
            self.ptx_line += self.text.count("\n", counted, start)
            if piece is None:
                self.fail(f"cannot read `{self.text[start:].splitlines()[0]}`")
            position, counted = piece.end(), start
            self.take(piece)
        if self.scope is not self.module.scope:
            self.fail("the text ends inside a function")
        return self.module

    def take(self, piece: re.Match[str]) -> None:
        kind = piece.lastgroup
        if kind == "function":
            self.begin_function(piece[kind])
        elif kind == "declaration":
            self.declare(piece[kind])
        elif kind == "skip":
            pass
        elif self.function is None or self.scope.parent is None:
            self.fail(f"`{piece[0].strip()}` stands outside any function")
        elif kind == "operands":
            guard, operands = piece["guard"] or "", piece["operands"].strip()
            self.function.body.append(
                Statement(guard, piece["opcode"], operands, self.scope, self.ptx_line, self.source_line)
            )
        elif kind == "loc":
            self.locate(piece[kind])
        elif kind == "label":
            self.label = piece[kind]
            self.scope.labels[self.label] = len(self.function.body)
        else:
            self.scope = Scope(self.scope) if piece["brace"] == "{" else self.scope.parent

    def locate(self, text: str) -> None:
        """A chain of inlined calls is listed outermost first, each link naming the one before."""
        here = place = tuple(map(int, text.split(",")[0].split()[1:4]))
        if "inlined_at" in text:
            caller = tuple(map(int, text.split("inlined_at")[1].split()[:3]))
            place = self.outermost.get(caller, caller)
        self.outermost[here] = place
        self.source_file = self.source_file or place[0]
        if place[0] == self.source_file and place[1]:
            self.source_line = place[1]

    def begin_function(self, text: str) -> None:
        header = _HEADER.search(text)
        if header is None:
            self.fail("cannot read this function's header")
        if text.endswith(";"):
            return
        kind, results, name, parameters, tail = header.groups("")
        limits = {key: list(map(int, re.findall(r"\d+", rest))) for key, rest in re.findall(r"\.(\w+)([\d\s,]*)", tail)}
        lists = [[self.variable(one) for one in group.split(",") if one.strip()] for group in (results, parameters)]
        self.function = self.module.functions[name] = Function(name, kind == "entry", lists[0], lists[1], limits)
        self.scope = Scope(self.module.scope, variables={one.name: one for one in lists[0] + lists[1]})
        self.source_line = self.source_file = 0

    def declare(self, text: str) -> None:
        if text.startswith(".branchtargets"):
            self.scope.jump_tables[self.label] = text.replace(",", " ").split()[1:]
        elif text.startswith(".reg"):
            type_name = _TYPE.search(text)
            if type_name is None or re.search(r"\.v\d", text):
                self.fail(f"the emulator does not know the declaration `{text}`")
            for name in text[type_name.end() :].split(","):
                self.scope.registers[re.sub(r"\s|(?<=<).*", "", name)] = type_bits(type_name[1])
        elif not text.startswith(".callprototype"):
            variable = self.variable(text)
            self.scope.variables[variable.name] = variable

    def variable(self, text: str) -> Variable:
        head, _, initialiser = text.partition("=")
        space = re.search(r"\.(param|global|const|shared|local)\b", head)
        type_name, name = _TYPE.search(head), re.search(r"\s([A-Za-z_$%][\w$]*)\s*((?:\[\d*\]\s*)*)$", head)
        if not (space and type_name and name):
            self.fail(f"the emulator does not know the declaration `{text.strip()}`")
        vector = re.search(r"\.v(\d)", head)
        size = element = type_bits(type_name[1]) // 8 * (int(vector[1]) if vector else 1)
        initial = re.sub(r"[{},]", " ", initialiser).split()
        for count in re.findall(r"\[(\d*)\]", name[2]):
            size *= int(count) if count else len(initial)
        stated = None if ".ptr" in head else re.search(r"\.align\s+(\d+)", head)
        alignment = int(stated[1]) if stated else element
        return Variable(name[1], space[1], type_name[1], size, alignment, initial, ".extern" in head)


def parse(text: str) -> Module:
    return _Parser(text).parse()
