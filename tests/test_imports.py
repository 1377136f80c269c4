# SPDX-License-Identifier: Apache-2.0
"""Imports point one way. They are read from the source, so those inside functions count too."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def imports():
    """Every pair of one of our modules and a dotted name that it imports."""
    pairs = set()
    for path in [*ROOT.glob("taco_reward/**/*.py"), *ROOT.glob("recipe/**/*.py")]:
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                pairs |= {(module, alias.name) for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
                pairs |= {(module, f"{source}.{alias.name}") for alias in node.names}
    return pairs


@pytest.mark.parametrize(
    ("package", "allowed"),
    [
        ("recipe", ("recipe.",)),
        ("recipe.taco", ("recipe.taco.",)),
        ("recipe.argos", ("recipe.argos.",)),
        ("verl", ("recipe.", "taco_reward.backend.")),
    ],
)
def test_package_is_imported_only_where_it_may_be(imports, package, allowed):
    importers = {module for module, name in imports if f"{name}.".startswith(f"{package}.")}
    assert importers and not {module for module in importers if not module.startswith(allowed)}


def test_layers_of_the_library_form_no_cycle(imports):
    needs = defaultdict(set)
    for pair in imports:
        if all(name.startswith("taco_reward.") for name in pair):
            upper, lower = (name.split(".")[1] for name in pair)
            needs[upper] |= {lower} - {upper}
    order = list(TopologicalSorter(needs).static_order())  # raises CycleError, which names the cycle
    assert order.index("credit") < order.index("episode") < order.index("verifier") < order.index("backend")
