"""tests/released holds every shape that a release has saved, and no graph that others make needless.

At a release, copy its workflows there and delete those that this test names, one at a time.
"""

import json

from tools.environment import ROOT


def shapes(graph):
    """All that opening a graph depends on: each node's sockets, widgets and numbers, and each kind of link."""
    nodes = {node["id"]: node for node in graph["nodes"]}
    found = {("extra", key) for key in graph["extra"]}
    for node in nodes.values():
        kind, values = node["type"], node.get("widgets_values", [])
        sockets = (tuple(entry["name"] for entry in node[side]) for side in ("inputs", "outputs"))
        found |= {(kind, *sockets, len(values)), (kind, "mode", node["mode"])}
        if kind.startswith("Vico"):  # a range may narrow. Every option is in the release's inputs.json
            found |= {
                (kind, len(values), place, value) for place, value in enumerate(values) if type(value) in (int, float)
            }
    for _, origin, output, target, slot, _ in graph["links"]:
        found.add((nodes[origin]["type"], output, nodes[target]["type"], slot, nodes[target]["inputs"][slot]["name"]))
    return found


def test_each_kept_graph_has_a_shape_that_no_other_has():
    saved = {path: json.loads(path.read_bytes()) for path in (ROOT / "tests" / "released").glob("*/*.json")}
    graphs = {path: shapes(graph) for path, graph in saved.items() if "nodes" in graph}
    assert graphs
    for path, own in graphs.items():
        assert own.difference(*(other for key, other in graphs.items() if key != path)), f"{path} adds nothing"
