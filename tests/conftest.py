import os

# Tests patch passes and count compilations, and must leave the user's cache alone. Subprocesses inherit this.
os.environ["TILEMLIR_DISABLE_CACHE"] = "1"
