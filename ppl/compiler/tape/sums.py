from ppl.compiler.tape.graph import Graph, Node


def add_up(graph: Graph, terms: list[Node]) -> tuple[Node, list[Node]]:
    return graph.sum(graph.concatenate([graph.sum(term) for term in terms])), terms
