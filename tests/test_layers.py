"""Imports keep their direction between the packages."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import optuna_caboil

ROOT = Path(optuna_caboil.__file__).parent
PACKAGES = sorted(path.parent.name for path in ROOT.glob("*/__init__.py"))
FRAMEWORKS = ("optuna.", "lightning.", "hydra.")
ABOVE_THE_CORE = tuple(f"optuna_caboil.{n}" for n in ("processes", "lightning", "analysis", "tune"))
ADAPTERS = "optuna_caboil.adapters"


def imports_of(package):
    for path in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from (f"{prefix}{alias.name}." for alias in node.names)


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [
        ("models", (*FRAMEWORKS, ADAPTERS, "optuna_caboil.study", "optuna_caboil.policy")),
        ("policy", (*FRAMEWORKS, ADAPTERS, "optuna_caboil.study")),
        ("study", ("lightning.", "hydra.", ADAPTERS)),
        ("adapters", ("lightning.", "hydra.")),
    ],
)
def test_a_package_imports_nothing_from_above_it(package, forbidden):
    names = set(imports_of(package))
    assert any(name.startswith("optuna_caboil") for name in names)
    assert [name for name in names if name.startswith(forbidden + ABOVE_THE_CORE)] == []


@pytest.mark.parametrize("package", ["analysis", "lightning", "processes"])
def test_only_the_application_imports_the_application(package):
    names = list(imports_of(package))
    assert names
    assert [name for name in names if name.startswith(("optuna_caboil.tune", "hydra."))] == []


@pytest.mark.parametrize("package", PACKAGES)
def test_no_package_imports_anothers_private_names(package):
    ours = [name for name in imports_of(package) if name.startswith("optuna_caboil.")]
    foreign = [name for name in ours if not name.startswith(f"optuna_caboil.{package}.")]
    assert [name for name in foreign if "._" in name] == []


def test_the_runner_knows_neither_the_search_nor_a_storage():
    forbidden = ("optuna_caboil.tune", ADAPTERS, "optuna_caboil.study.storage", "sqlalchemy.")
    names = list(imports_of("runner"))
    assert names
    assert [name for name in names if name.startswith((*forbidden, "optuna.storages"))] == []


def test_no_module_of_the_search_loads_lightning_or_torch():
    paths = (path.relative_to(ROOT.parent) for path in (ROOT / "tune").rglob("[!_]*.py"))
    modules = ", ".join(".".join(path.with_suffix("").parts) for path in paths)
    code = f"import sys, {modules}; print(*{{'lightning', 'torch'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"
    forbidden = ("lightning.", "pytorch_lightning.", "optuna_caboil.lightning")
    assert [name for name in imports_of("tune") if name.startswith(forbidden)] == []
