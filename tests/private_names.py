import ast
from pathlib import Path


def private_names_in(path):
    """Apart from an object's own."""
    nodes = ast.walk(ast.parse(Path(path).read_text()))
    used = (n for n in nodes if isinstance(n, ast.Attribute) and ast.unparse(n.value) != "self")
    return {node.attr for node in used if node.attr.startswith("_") and "__" not in node.attr}
