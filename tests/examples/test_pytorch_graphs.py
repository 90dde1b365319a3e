"""`jit` functions and kernels under `torch.compile` and autograd, on the CPU."""

import warnings

import pytest

import tilemlir
import tilemlir.language as T
from tests.language.with_pytorch import tally, tally_inputs

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:the arrays are on the CPU", "error::tilemlir.GradientWarning")


def make_product():
    @tilemlir.jit
    def product(X, W, scale=1.0, dtype="float32"):
        M, N = T.dynamic("M"), T.const("N")
        X: T.Tensor((M, N), T.float32)
        W: T.Tensor((M, N), T.float32)
        Y = T.empty((M, N), dtype)
        with T.Kernel(M) as row:
            for j in T.Parallel(N):
                Y[row, j] = X[row, j] * W[row, j] * scale
        return Y

    return product


product, differentiable = make_product(), make_product()


@differentiable.register_backward
def _(dy, y, x, w, scale):
    return product(dy, w, scale), product(dy, x, scale)


@tilemlir.jit(out_idx=1)
def doubler(n):
    @T.prim_func
    def double(X: T.Tensor((n,), "float32"), Y: T.Tensor((n,), "float32")):
        with T.Kernel(1):
            for i in T.Parallel(n):
                Y[i] = X[i] * 2

    return double


def numbers(*shape):
    return torch.randint(-3, 4, shape).float()


def test_one_graph_serves_each_dynamic_size_and_another_is_made_for_a_constant():
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    compiled = torch.compile(lambda x: product(x + 1, W=x) + 1, backend=backend, fullgraph=True, dynamic=True)
    for shape, count in (((3, 8), 1), ((5, 8), 1), ((5, 16), 2)):
        x = numbers(*shape)
        assert torch.equal(compiled(x), (x + 1) * x + 1) and len(graphs) == count


def test_a_write_is_kept_in_a_graph():
    x, rows, total = tally_inputs(torch, "cpu")
    picked, _ = torch.compile(lambda *args: tally(*args, 2.0, 1), backend="aot_eager", fullgraph=True)(x, rows, total)
    assert torch.equal(picked, x[rows + 1]) and total == 2 * picked.sum()


def test_what_no_graph_can_hold_breaks_it():
    def model(x):
        return doubler(8)(product(x, x, dtype=T.float32)[0]) + product.simulate(x, x)

    x = numbers(1, 8)
    assert torch.equal(torch.compile(model, backend="eager")(x), 3 * x * x)


@pytest.mark.parametrize("form", ["eager", "compiled", "op"])
def test_a_backward_pass(form):
    def loss(x, w):
        return differentiable(x, w, 2.0).sum()  # whose gradient is an expanded tensor

    if form == "op":
        op = differentiable.as_torch_op("tilemlir_tests::differentiable", scale=2.0)
        loss = lambda x, w: op(x, w).sum()  # noqa: E731
    if form != "eager":
        loss = torch.compile(loss, backend="aot_eager", fullgraph=True)
    for size in (8, 16):
        x, w = numbers(3, size).requires_grad_(), numbers(3, size).requires_grad_()
        loss(x, w).backward()
        assert torch.equal(x.grad, 2 * w) and torch.equal(w.grad, 2 * x)


def test_a_backward_pass_that_cannot_work_says_why():
    kernel = make_product().compile(N=8)
    kernel.register_backward(lambda dy, y, x, w: dy)
    with pytest.raises(TypeError, match="each of its 2 tensor arguments, but it returned 1"):
        kernel(numbers(3, 8).requires_grad_(), numbers(3, 8)).sum().backward()
    kernel.register_backward(lambda ctx, dy: dy)
    with pytest.raises(TypeError, match="gets no ctx, but the gradients of its 1 results, those results, and its 2"):
        kernel(numbers(3, 8).requires_grad_(), numbers(3, 8)).sum().backward()
    kernel = tilemlir.compile(tally.get_tir())
    kernel.register_backward(print)
    with pytest.raises(TypeError, match="writes none of its arguments"):
        kernel.as_torch_op("tilemlir_tests::in_place")


def test_only_a_call_that_drops_a_gradient_warns():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return product(x, x)

        @staticmethod
        def backward(ctx, dy):
            return 2 * product(dy, *ctx.saved_tensors)

    x = numbers(3, 8).requires_grad_()
    Square.apply(x).sum().backward()
    assert torch.equal(x.grad, 2 * x)
    torch.compile(lambda x: Square.apply(x).sum(), backend="aot_eager", fullgraph=True)(x).backward()
    assert torch.equal(x.grad, 4 * x)
    with torch.no_grad():
        product(x, x)
    product(x, x, dtype="int32")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", tilemlir.GradientWarning)
        assert not product(x.detach(), x).requires_grad
    assert [each.filename for each in caught] == [__file__] and "will reach W through" in str(caught[0].message)


def test_tensors_that_are_only_read_may_have_any_strides():
    x, w = numbers(8, 3).t(), numbers(1, 8).expand(3, 8)
    assert torch.equal(product(x, w), x * w)
    with pytest.raises(ValueError, match="argument Y: expected a contiguous"):
        tilemlir.compile(doubler.get_tir(8)).simulate(numbers(8), numbers(16)[::2])


def test_a_function_of_pytorch_in_a_kernel_says_what_to_write():
    for use in (lambda X: torch.exp(X), lambda X: torch.exp(X[0]), lambda X: torch.nn.functional.silu(X[0:4])):
        with pytest.raises(tilemlir.CompileError, match=r"graphs.py:\d+:\d+: error: PyTorch's \w+ .*T.Parallel"):

            @T.prim_func
            def kernel(X: T.Tensor((8,), "float32")):
                with T.Kernel(1):
                    use(X)  # noqa: B023
