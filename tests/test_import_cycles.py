"""The modules form a directed acyclic graph, counting lazy and type-checking imports too."""

from graphlib import TopologicalSorter

import grimp


def test_modules_have_no_import_cycle():
    graph = grimp.build_graph("shiftgraph", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(graph.modules)
