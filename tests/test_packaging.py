# SPDX-License-Identifier: Apache-2.0
"""What the wheel holds, and how an install meets a verl checkout's own `recipe/`."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import version
from pathlib import Path
from zipfile import ZipFile

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = ("recipe", "taco_reward")
RECIPES = ("argos", "taco")
LITTER = shutil.ignore_patterns("__pycache__", ".*")


def run(python, *arguments, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run([python, *arguments], cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of the project, since a build writes beside the source and reuses what an earlier one left."""
    folder = tmp_path_factory.mktemp("source")
    for name in PACKAGES:
        shutil.copytree(ROOT / name, folder / name, ignore=LITTER)
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    for kind in ("wheel", "editable"):
        run(sys.executable, "-c", f"from setuptools import build_meta; build_meta.build_{kind}('{kind}')", cwd=folder)
    return folder


def wheel(source, kind):
    (path,) = (source / kind).glob("*.whl")
    return ZipFile(path)


@pytest.fixture(params=["wheel", "editable"])
def installed(request, source, tmp_path):
    """A new environment's Python, and the folder that holds its copy of us. This checkout is not importable there."""
    venv.create(tmp_path / "env", symlinks=True)
    (site,) = tmp_path.glob("env/lib/python*/site-packages")
    wheel(source, request.param).extractall(site)
    # Python does not follow the .pth files of a folder named in one, so our own editable install stays out.
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return tmp_path / "env/bin/python", site if request.param == "wheel" else source


@pytest.fixture
def checkout(tmp_path):
    """As in verl: `recipe/` has no __init__.py, and only some of its folders have one."""
    for file in ("retool/retool.py", "prime/__init__.py"):
        (path := tmp_path / "checkout/recipe" / file).parent.mkdir(parents=True)
        path.touch()
    return tmp_path / "checkout"


def test_wheel_holds_every_file_of_the_packages_and_nothing_else(source):
    files = [path for name in PACKAGES for path in (source / name).rglob("*") if path.is_file()]
    executable = {str(path.relative_to(source)): bool(path.stat().st_mode & 0o100) for path in files}
    entries = [entry for entry in wheel(source, "wheel").infolist() if ".dist-info/" not in entry.filename]
    assert {entry.filename: bool(entry.external_attr >> 16 & 0o100) for entry in entries} == executable
    assert "recipe/__init__.py" not in executable  # it would hide a verl checkout's recipes


def test_recipes_are_found_beside_a_verl_checkouts_and_a_copy_there_wins(installed, checkout):
    python, home = installed
    code = """
import recipe.retool.retool, recipe.prime, recipe.argos, recipe.taco, taco_reward
from importlib.metadata import entry_points
assert {'argos', 'taco', 'taco_cpu'} <= {point.name for point in entry_points(group='verl.plugins') if point.load()}
print(recipe.argos.__path__[0], recipe.taco.__path__[0], taco_reward.__path__[0], sep='\\n')
"""
    expected = [home / "recipe/argos", home / "recipe/taco", home / "taco_reward"]
    assert list(map(Path, run(python, "-c", code, cwd=checkout).splitlines())) == expected
    expected[1] = shutil.copytree(home / "recipe/taco", checkout / "recipe/taco")
    assert list(map(Path, run(python, "-c", code, cwd=checkout).splitlines())) == expected


@pytest.mark.parametrize("installed", ["wheel"], indirect=True)
def test_copied_recipe_composes_its_own_config_with_verls_and_the_librarys(installed, checkout):
    python, home = installed
    shutil.copytree(home / "recipe/taco", checkout / "recipe/taco")
    with (checkout / "recipe/taco/config/taco_trainer.yaml").open("a") as config:
        config.write("\nedited_in_the_copy: true\n")
    composed = run(python, "-m", "recipe.taco.main", "backend=cpu", "--cfg", "job", cwd=checkout)
    assert all(text in composed for text in ("edited_in_the_copy: true", "name: taco_cpu", "ppo_mini_batch_size"))


@pytest.mark.parametrize("name", RECIPES)
def test_recipe_folder_states_the_verl_that_is_tested(name):
    folder = ROOT / "recipe" / name
    pin = dict(line.split("=", 1) for line in (folder / "REQUIRED_VERL.txt").read_text().splitlines())
    assert pin["MODE"] == "pinned_tag" and pin["TAG"] == f"v{version('verl')}"
    assert pin["PIP_INSTALL"].endswith(f"=={version('verl')}")
    readme = (folder / "README.md").read_text(encoding="utf-8")
    sections = ("Required `verl` version", "Installation", "Training", "Evaluation", "Citation")
    assert all(f"\n## {section}\n" in readme for section in sections) and "(REQUIRED_VERL.txt)" in readme
