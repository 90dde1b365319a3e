"""How long an Ascend core takes."""
