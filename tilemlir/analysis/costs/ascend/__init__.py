"""How long an Ascend core's pipes and vector unit take."""
