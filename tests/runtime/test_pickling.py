import pickle

import numpy as np

import tilemlir
import tilemlir.language as T


@tilemlir.jit(target="sm_80", pass_configs={"tl.enable_fast_math": True})
def halves(X, Unused, extra: T.int32):
    n, m = T.dynamic("n, m")
    X: T.Tensor((2 * n + 1,), T.float32)
    Unused: T.Tensor((m,), T.float32)
    Y = T.empty((n + extra,), T.float32)
    with T.Kernel(n + extra) as i:
        Y[i] = X[2 * i] / 2
    return Y


def test_a_kernel_is_pickled_with_its_options_and_the_shapes_of_its_results():
    kernel = halves.compile()
    copy = pickle.loads(pickle.dumps(kernel))
    assert copy.source == kernel.source
    assert copy.simulate(np.arange(7, dtype=np.float32), None, 1).tolist() == [0, 1, 2, 3]


def test_edited_source_is_kept():
    edited = halves.compile().with_source(f"// edited\n{halves.compile().source}")
    assert pickle.loads(pickle.dumps(edited)).source == edited.source


def test_a_jit_function_is_pickled_by_its_name():
    assert pickle.loads(pickle.dumps(halves)) is halves
