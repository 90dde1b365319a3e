import os

# Tests patch passes and count compilations, and must leave the user's cache alone. Subprocesses inherit this.
os.environ["TILEMLIR_DISABLE_CACHE"] = "1"
# The tests' products are small, and BLAS threads that wait for work take the cores from other tests.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
