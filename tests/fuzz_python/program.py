"""A generated program: Python text, with marks that tell the shrinker what it may replace.

`«int32¦a + b»` is a piece of that kind, for which any other of the kind may stand. Statements have the kind `do`.
`⟨x1⟩` is where the name `x1` gets its first value; no two things share a name. `⟦` and `⟧` enclose an indented block.
`…` stands first among the arguments of a helper outside the kernel, for those of the kernel's names that it uses.
"""

import ast
import re
from dataclasses import dataclass

import numpy as np

NAME = re.compile(r"\b[A-Za-z]+_\d+\b")
_KERNELS_NAME = re.compile(r"\b(?:X|Y|arg|size|block|tile)_\d+\b")


def piece(kind, text):
    return f"«{kind}¦{text}»"


def first_binding(name):
    return f"⟨{name}⟩"


def _bound_in(text):
    return set(re.findall(r"⟨(\w+)⟩", text))


def suite(header, body):
    return f"{header}:\n⟦pass\n{body}⟧"


@dataclass(frozen=True)
class Parameter:
    """`dynamic_size` names a tensor's first size, if that is a `T.dynamic`."""

    name: str
    dtype: str
    value: np.ndarray | int | float
    dynamic_size: str = ""

    def declaration(self):
        if not isinstance(self.value, np.ndarray):
            return f"{self.name}: T.{self.dtype}"
        sizes = [self.dynamic_size or len(self.value), *self.value.shape[1:]]
        return f"{self.name}: T.Tensor(({''.join(f'{size}, ' for size in sizes)}), '{self.dtype}')"


@dataclass(frozen=True)
class Program:
    """`preamble` stands before the kernel. `candidates` are the parameters, of which it takes those that it names."""

    preamble: str
    body: str
    candidates: tuple[Parameter, ...]

    def _with_helpers_arguments(self, text):
        helpers = re.findall(r"(?s)def ⟨(\w+)⟩(.*?)(?=def ⟨|$)", self.preamble)
        passed = {name: ", ".join(sorted(set(_KERNELS_NAME.findall(body)) - _bound_in(body))) for name, body in helpers}
        return re.sub(r"(\w+)⟩?\(…, ", lambda call: f"{call[1]}({passed[call[1]]}{', ' * bool(passed[call[1]])}", text)

    @property
    def parameters(self):
        used = set(NAME.findall(self._with_helpers_arguments(self.body)))
        return [parameter for parameter in self.candidates if {parameter.name, parameter.dynamic_size} & used]

    def unbound_names(self):
        text = self.preamble + self.body
        given = {name for parameter in self.candidates for name in (parameter.name, parameter.dynamic_size)}
        return set(NAME.findall(text)) - _bound_in(text) - given

    def source(self):
        parameters = self.parameters
        sizes = "".join(f"{p.dynamic_size} = T.dynamic('{p.dynamic_size}')\n" for p in parameters if p.dynamic_size)
        kernel = suite(f"@T.prim_func\ndef kernel({', '.join(p.declaration() for p in parameters)})", self.body)
        text = self._with_helpers_arguments(f"import tilemlir.language as T\n{sizes}{self.preamble}{kernel}")
        text = re.sub("[⟨⟩]|«[^¦]*¦|»", "", text)
        lines, depth = [], 0
        for line in text.splitlines():
            depth += line.count("⟦") - line.count("⟧")
            lines.append("    " * depth + line.lstrip("⟦⟧"))
        padded = "\n".join(lines) + "\n"
        # Unparsing drops the brackets that precedence makes needless.
        return ast.unparse(ast.parse(re.sub(r"(?m)^( +)pass\n(?=\1\S)", "", padded))) + "\n"
