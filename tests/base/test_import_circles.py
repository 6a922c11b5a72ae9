"""No file imports itself by way of others, even late or only for typing."""

from graphlib import CycleError, TopologicalSorter

import grimp
import pytest


def test_there_is_no_circle_of_imports():
    graph = grimp.build_graph("tangentkit", cache_dir=None)
    imports = {file: graph.find_modules_directly_imported_by(file) for file in graph.modules}
    assert "tangentkit._kernels.fused.conv.kernel" in imports["tangentkit._kernels.fused.choice"]
    # The package imports everything, by way of a stub that grimp does not read.
    imports["tangentkit"] = graph.modules - {"tangentkit"}
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))
