"""TileLang has a dialect for each vendor. Here `tilemlir.ascend.language` is `tilemlir.language` by another name."""

import sys

from tilemlir import language

sys.modules[f"{__name__}.language"] = language
