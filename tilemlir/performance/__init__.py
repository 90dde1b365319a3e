"""Estimates where a kernel's time goes, from its lowered ops and its launch plan. docs/estimates.md has the method."""
