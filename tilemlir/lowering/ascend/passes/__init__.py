"""The passes that only Ascend targets run."""
