#!/usr/bin/env python3
"""Runs tile-opt from a checkout, without installing the package."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from tilemlir.cli.opt import main

    sys.exit(main())
