"""How long an op takes. The scheduler asks with the chip's own figures, and the report with those that it is given."""
