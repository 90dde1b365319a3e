"""No file of the package imports itself by way of others, even inside a function. `make lint` checks the layers."""

from graphlib import CycleError, TopologicalSorter

import grimp
import pytest

from tilemlir.driver.registry import OWN_PASSES


def import_order(package, loaded_by_name=()):
    graph = grimp.build_graph(package, exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    for importer, module in loaded_by_name:
        imports[importer] |= {module} - {importer}
    return list(TopologicalSorter(imports).static_order())


def test_no_import_cycle():
    order = import_order("tilemlir", [("tilemlir.driver.registry", load().__module__) for load in OWN_PASSES.values()])
    assert order.index("tilemlir.driver.building") < order.index("tilemlir.api.kernel")


@pytest.mark.parametrize("first", ["__init__", "first"])
def test_a_cycle_through_a_function_is_found(tmp_path, monkeypatch, first):
    folder = tmp_path / "circular"
    folder.mkdir()
    (folder / "__init__.py").touch()
    (folder / f"{first}.py").write_text("def late():\n    from circular.second import early\n")
    (folder / "second.py").write_text(f"from circular.{first} import late\n".replace(".__init__", ""))
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(CycleError):
        import_order("circular")
