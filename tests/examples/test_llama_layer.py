import pytest


@pytest.mark.filterwarnings("ignore:the arrays are on the CPU", "error::tilemlir.UnwrittenWarning")
def test_a_training_step_under_torch_compile_matches_pytorchs_gradients():
    pytest.importorskip("torch")
    from examples.llama_layer import training_step

    errors = training_step(backend="aot_eager")
    assert len(errors) == 10 and all(error < 0.02 for error in errors.values()), errors  # bfloat16 has 8 bits
