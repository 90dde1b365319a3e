"""Turns the user's names into C++ identifiers that are legal, distinct and still recognisable."""

from __future__ import annotations

import re
from itertools import count

from xdsl.dialects import func
from xdsl.ir import Operation

from tilemlir.analysis.structure import launches
from tilemlir.diagnostics import CompileError, read_name
from tilemlir.dialects.tile import LaunchOp, marks
from tilemlir.dialects.tile.traits import enclosing_ops, ops_of

_WORDS = """
alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl concept const consteval
constexpr constinit const_cast continue co_await co_return co_yield decltype default delete do double dynamic_cast
else enum explicit export extern false float for friend goto if inline int long mutable namespace new noexcept not
not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires restrict return short
signed sizeof static static_assert static_cast struct switch template this thread_local throw true try typedef
typeid typename typeof union unsigned using virtual void volatile wchar_t while xor xor_eq
assert errno linux offsetof stderr stdin stdout unix half dim3 blockDim blockIdx gridDim threadIdx warpSize
math_errhandling block_idx block_num tl std AscendC workspace workspace_bytes stream status
"""
_RESERVED = frozenset(_WORDS.split())
# A local may hide these, but a function with C linkage would clash with the C library's.
_LIBRARY = """
abort abs access acos acosh aligned_alloc alloca asctime asin asinh atan atan2 atanh atexit atof atoi atol basename
bcmp bcopy bind bsearch bzero calloc canonicalize cbrt ceil clock close copysign cos cosh cospi ctime cyl_bessel_i0
cyl_bessel_i1 daylight difftime div drem dup ecvt erf erfc erfcinv erfcx erfinv exit exp exp10 exp2 expm1 fabs fadd
fclose fdim fdiv fdivide feof ferror fflush ffma ffs fgetc fgets fileno finite floor fma fmax fmaximum fmin fminimum
fmod fmul fopen fpclassify fprintf fputc fputs fread free frexp fscanf fseek fsqrt fsub ftell fwrite gamma getc getchar
getenv getline gmtime hypot ilogb index initstate isalnum isalpha isascii isblank iscntrl isdigit isfinite isgraph
isinf islower isnan isnormal isprint ispunct isspace isupper isxdigit j0 j1 jn kill labs ldexp ldiv lgamma link llabs
lldiv llmax llmin llrint llround localtime log log10 log1p log2 logb lrint lround main malloc max memchr memcmp memcpy
memmem memmove memset min mktime modf nan nanosleep nearbyint nextafter nextdown nexttoward nextup norm norm3d norm4d
normcdf normcdfinv open perror pipe popen pow printf putc putchar putenv puts qsort raise rand random rcbrt read
realloc realpath remainder remove remquo rename rewind rhypot rindex rint rnorm rnorm3d rnorm4d round roundeven rsqrt
saturate scalb scalbln scalbn scanf select setbuf setenv setstate signal signbit signgam significand sin sincos
sincospi sinh sinpi sleep snprintf sprintf sqrt srand srandom sscanf step strcat strchr strcmp strcpy strdup strerror
strftime strlen strncat strncmp strncpy strrchr strsep strspn strstr strtod strtok strtol sync system tan tanh tgamma
time timezone tmpfile toascii tolower toupper trunc ullmax ullmin umax umin ungetc valloc vprintf wait write y0 y1 yn
"""
_LIBRARY_NAMES = frozenset(_LIBRARY.split())
_PRECISION = re.compile(r"(f|l|f(16|32|64|128)x?)$")
# Macros, and the vendors' own names.
_TAKEN_SHAPES = re.compile(
    r"[A-Z][A-Z0-9_]{2,}|L_c\w+id|[LP]_tmp\w+|M_\w+|\w+_t|(cuda|acl|CU|cu[A-Z])\w*|(u?(char|short|int|long)|float)\d"
)


def identifier(name: str) -> str:
    spelt = name if name.isascii() else "".join(c if c.isascii() else f"u{ord(c):04x}" for c in name)
    text = re.sub(r"[^A-Za-z0-9]+", "_", spelt).strip("_") or "v"
    text = f"v{text}" if text[0].isdigit() else text
    return f"{text}_" if text in _RESERVED or _TAKEN_SHAPES.fullmatch(text) else text


def function_identifier(name: str) -> str:
    """The name of a function's launcher: its own, where C allows."""
    text = identifier(name)
    return f"{text}_" if {text, _PRECISION.sub("", text)} & _LIBRARY_NAMES else text


def global_names(function: func.FuncOp) -> set[str]:
    """The C names of all launchers and kernels in the file of `function`. Two that are the same are an error."""
    owners: dict[str, tuple[str, Operation]] = {}
    functions = [op for op in ops_of([function, *enclosing_ops(function)][-1], func.FuncOp) if op.body.blocks]
    for op in functions:
        name, label = function_identifier(op.sym_name.data), f"@{op.sym_name.data}"
        claims: list[tuple[str, str, Operation]] = [(name, label, op), (f"{name}_workspace_size", label, op)]
        lowered = (launch for launch in launches(op) if marks.KERNEL.is_on(launch))
        claims += [(marks.KERNEL.of(launch), f"a kernel of {label}", launch) for launch in lowered]
        for name, label, owner in claims:
            if isinstance(owner, LaunchOp) and name != function_identifier(name):
                raise CompileError(f"C does not allow a kernel to be called '{name}'", owner)
            if name in owners:
                earlier, place = owners[name]
                problem = f"{label} and {earlier} would both have the C name '{name}'; rename one of them"
                raise CompileError(problem, owner, [(f"{earlier} is here", place)])
            owners[name] = label, owner
    return set(owners)


def kernel_name(launch: LaunchOp) -> str:
    *_, module = parents = list(enclosing_ops(launch))
    function = next(op for op in parents if isinstance(op, func.FuncOp))
    taken = {marks.KERNEL.of(other) for other in launches(module)}
    for name in (function_identifier(op.sym_name.data) for op in ops_of(module, func.FuncOp)):
        taken |= {name, f"{name}_workspace_size"}
    stem = f"{function_identifier(function.sym_name.data).rstrip('_')}_{marks.VARIANT.of(launch) or 'kernel'}"
    names = (function_identifier(f"{stem}_{number}" if number > 1 else stem) for number in count(1))
    return next(name for name in names if name not in taken)


def string_literal(text: str) -> str:
    """Its bytes are escaped wherever C, or a reader of the source's comments and names, could take them for code."""
    spelt = re.sub(
        rb"""[^\w !#$%&'()*+,\-.;<=>@\[\]^`|~]|(?<=_)_""", lambda found: b"\\%03o" % ord(found[0]), text.encode()
    )
    return '"' + spelt.decode().replace("\\012", "\\n").replace("\\072 ", ": ") + '"'


def comment_text(text: str) -> str:
    """`text` made safe for a line comment: a backslash would join the next line to it."""
    printable = text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)
    return printable.replace("\\", "?").replace("??/", "???")


class Names:
    """The identifiers in scope. A name is free again once its block has closed."""

    def __init__(self) -> None:
        self._scopes: list[set[str]] = [set()]
        self._latest: list[dict[str, int]] = [{}]
        """For each scope, the last suffix that it has given to each name."""

    def reserve(self, names: set[str]) -> None:
        self._scopes[0] |= names

    def open(self) -> None:
        self._scopes.append(set())
        self._latest.append({})

    def close(self) -> None:
        self._scopes.pop()
        self._latest.pop()

    def fresh(self, hint: str) -> str:
        name = base = identifier(read_name(hint))
        while any(name in scope for scope in self._scopes):
            self._latest[-1][base] = max(latest.get(base, 1) for latest in self._latest) + 1
            name = f"{base.rstrip('_')}_{self._latest[-1][base]}"
        self._scopes[-1].add(name)
        return name
