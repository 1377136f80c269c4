# SPDX-License-Identifier: Apache-2.0
"""Models × benchmarks: which evaluations are seeds of one model, the figures, and names that must stay text."""

import csv
import shutil
from pathlib import Path

import pytest
import yaml
from markdown_it import MarkdownIt
from omegaconf import OmegaConf
from pylatexenc.latexwalker import LatexWalker
from typer.testing import CliRunner

from taco_reward.cli import app
from taco_reward.report import write_report
from taco_reward.report.table import Cell, Row, Table
from taco_reward.report.table_formats import as_csv, as_latex, as_markdown, figure
from tests.report.made import tool, write_evaluation, write_run, write_setup
from tests.support import rl_config

OFF = {"evaluate": {"tools": False}}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def evaluated(folder, model, right=5, benchmarks=None, **settings):
    marks = benchmarks or {"signs": [1] * right + [0] * (10 - right)}
    return write_setup(write_evaluation(Path(folder), **marks), model, **settings)


def table_of(*arguments):
    table = write_report(arguments).table
    return {row.name: [figure(cell) for cell in row.cells] for row in table.rows}, table


def run(*arguments, code=0):
    result = CliRunner().invoke(app, ["report", *arguments])
    assert result.exit_code == code, result.output or result.exception
    return result.output


def test_command_writes_the_mean_and_students_interval_in_each_format():
    """50, 60 and 70 have a standard error of 5.77, and t is 4.303 for two degrees of freedom."""
    evaluated("base", "Qwen/Qwen2.5-VL-7B", benchmarks={"signs": [1] * 4 + [0] * 6, "maps": [0, 0]})
    for n in range(3):
        evaluated(f"e{n}", f"runs/{n}", benchmarks={"maps": [1, 0], "signs": [1] * (5 + n) + [0] * (5 - n)})
    output = run("base", "TACO=e?", "--out", "t.csv", "--out", "t.md", "--out", "paper/t.TEX")
    assert "TACO       3  60.0 ± 24.8  50.0 ± 0.0  55.0 ± 12.4" in output and not Path("report.html").exists()
    base, taco = csv.DictReader(Path("t.csv").open())
    columns = ("model", "signs", "signs low", "signs high", "signs seeds", "average")
    assert [taco[name] for name in columns] == ["TACO", "60.0", "35.16", "84.84", "3", "55.0"]
    assert [base[name] for name in columns] == ["base", "40.0", "", "", "1", "20.0"]
    assert "| TACO  |     3 | 60.0 ± 24.8 | 50.0 ± 0.0 | 55.0 ± 12.4 |" in Path("t.md").read_text()
    assert r"3 & 60.0 $\pm$ 24.8 &" in Path("paper/t.TEX").read_text()


@pytest.mark.parametrize(
    ("folder", "model", "name"),
    [
        ("evals/taco-seed{}", "models/m{}", "taco"),
        ("evals/Seed_{}_taco", "models/m{}", "taco"),
        ("taco/seed={}", "models/m{}", "taco"),
        ("evaluate/taco-0123456789a{}", "runs/taco_seed{}/global_step_9/actor/huggingface", "taco/global_step_9"),
        ("evals/{}", "runs/lr1e-6-seed{}-long", "lr1e-6-long"),
    ],
)
def test_paths_that_differ_only_in_a_seed_are_one_model(folder, model, name):
    folders = [evaluated(folder.format(n), model.format(n), 5 + n) for n in range(3)]
    assert table_of(*folders)[0] == {name: ["60.0 ± 24.8"]}


def test_steps_other_settings_and_new_weights_under_an_old_path_are_no_seeds():
    folders = [evaluated(f"s{step}", f"rl/global_step_{step}") for step in (100, 200)]
    folders += [evaluated("again", "rl/global_step_200", fingerprint="new"), evaluated("x-seed0", "a")]
    folders.append(evaluated("x-seed1", "b", **OFF))
    rows, table = table_of(*folders)
    assert list(rows) == ["s100", "s200", "again", "x", "x (evaluate.tools=false)"]
    assert table.rows[-1].notes == ["unlike s100, it was evaluated with evaluate.tools=false."]
    for models in (("Seed-7B", "Seed-8B"), ("Seed-1.5-VL", "Seed-2.5-VL")):
        assert tuple(table_of(*(evaluated(model, model) for model in models))[0]) == models
    assert "differ in evaluate.tools" in run("X=x-seed*", code=1)


def test_one_checkpoint_is_one_seed_however_often_it_was_evaluated():
    greedy = [evaluated(f"greedy{n}", "models/a", seed=n) for n in range(2)]
    rows, table = table_of(*greedy, evaluated("maps", "moved/a", benchmarks={"maps": [1]}, fingerprint="models/a"))
    assert rows == {"a": ["50.0", "100.0", "75.0"]} and "greedy1 repeats" in table.rows[0].notes[0]

    for model, n, right in (("a", 0, 4), ("a", 1, 6), ("b", 0, 7)):
        evaluated(f"{model}{n}", model, right, seed=n, temperature=1.0)
    rows, table = table_of("M=a?")
    assert rows == {"M": ["50.0 ± 127.1"]} and "sampling from one checkpoint" in table.rows[0].notes[0]
    assert table_of("M=[ab]?")[0] == {"M": ["60.0 ± 127.1"]}, "the mean of 50 and 70"


def test_other_items_get_their_own_column_and_a_gap_is_marked_and_not_averaged_over():
    full = evaluated("full", "a", benchmarks={"signs": [1, 1, 0, 0], "maps": [1, []]})
    rows, table = table_of(full, evaluated("short", "b", benchmarks={"signs": [1, 1], "maps": [[], []]}))
    assert table.columns == ["signs (4 items)", "maps", "signs (2 items)", "average"]
    assert rows == {"full": ["50.0", "100.0†", "–", "–"], "short": ["–", "–", "100.0", "–"]}
    assert "some items have no result in maps" in as_csv(table) and "† Some items" in as_markdown(table)


def test_folder_without_a_config_has_its_row_and_a_wrong_request_names_its_cause():
    shutil.copytree(Path(__file__).parents[1] / "cases/evaluation-format-1", "lr=1e-6")
    assert table_of("lr=1e-6")[0] == {"lr=1e-6": ["50.0"]} and table_of("α=1=lr=1e-6")[0] == {"α=1": ["50.0"]}
    assert "/typo is not a folder" in run("A=typo", code=1) and "Keep one" in run("A=lr=1e-6", "B=lr=1e-6", code=1)
    assert "table of evaluations" in run(str(write_run(Path("rl"), [[tool()]])), "--out", "t.csv", code=1)
    Path("lr=1e-6/config.yaml").write_text("- a")
    assert "config.yaml is not an evaluation's config" in run("lr=1e-6", code=1)


def test_one_checkpoint_with_its_tools_off_says_so_and_no_secret_shows():
    evaluated("on", "runs/rl/global_step_9/actor/huggingface", 9, tools={"a": {"_target_": "b.C", "key": "hunter2"}})
    evaluated("off", "runs/rl/global_step_9/actor/huggingface", 5, tools={"a": {"_target_": "b.C", "key": "x"}}, **OFF)
    output = run("on", "off")
    assert "on: 10 episodes of runs/rl/global_step_9\n" in output
    assert "This is one checkpoint, and what changed is evaluate.tools from true to false; tools.a.key." in output
    assert "hunter2" not in output + Path("report.html").read_text()


def test_recipes_evaluation_is_compared_with_the_commands_in_the_fields_that_both_have():
    for name, model in (("a", "runs/seed0"), ("b", "runs/seed1")):
        config = OmegaConf.to_container(rl_config("backend=cpu", f"actor_rollout_ref.model.path={model}"), resolve=True)
        config["evaluate"] = {"out": name, "tools": False}
        (write_evaluation(Path(name), signs=[1, 0]) / "config.yaml").write_text(yaml.safe_dump(config))
    rows, table = table_of(evaluated("base", "m", benchmarks={"signs": [0, 0]}, verifier={}), "a", "b")
    assert rows == {"base": ["0.0"], "runs": ["50.0 ± 0.0"]}
    assert table.rows[1].notes == ["unlike base, it was evaluated with evaluate.tools=false."]


NAMES = [
    *("=1+1", " @SUM(A1)", "+a", "-a", "\t=a", "＝1", "1e-6", "3-4", "a;=1+1", '"=a', "a,b", "a\nb", "图表 α"),
    *("a|b", "*a* _b_ a_b", "[a](b)", "<b>", "`a`", "a\\", "&amp;", "~~a~~", "www.a.org", "# a", "1. a", "---"),
    *(r"\input{a}", "50% $a^b$ #1", "[1em]", "a & b", "}", "a--b"),
]


def table_named(name):
    return Table([name], [Row(name, [], [Cell(-0.5, 0.1, 2, False)], ["a note."])])


@pytest.mark.parametrize("name", NAMES)
def test_name_stays_text_in_every_format(name):
    table, flat = table_named(name), " ".join(name.split())
    head, row = csv.reader(as_csv(table).removeprefix("\ufeff").splitlines())
    assert [cell.replace("'", "").strip() for cell in (head[1], row[0])] == [flat] * 2
    assert row[1:4] == ["-50.0", "-60.0", "-40.0"]
    assert not any(cell.strip(' "').startswith(tuple("=+-@＝")) for cell in f"{head[1]};{row[0]}".split(";"))
    assert row[0].startswith("'") or name not in ("1e-6", "3-4")

    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(as_markdown(table))
    inline = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inline for child in children} == {"text"}
    texts = ["".join(child.content for child in children) for children in inline]
    assert (texts[2], texts[3], texts[-1]) == (flat, flat, f"{flat}: a note.") and tokens[-1].type == "paragraph_close"

    (tabular,) = [it for it in LatexWalker(as_latex(table)).get_latex_nodes()[0] if hasattr(it, "environmentname")]
    marks = [node.specials_chars for node in tabular.nodelist if hasattr(node, "specials_chars")]
    macros = {node.macroname for node in tabular.nodelist if hasattr(node, "macroname")}
    assert marks == ["&"] * 4 and "input" not in macros and "bottomrule" in macros
    formulas = {node.latex_verbatim() for node in tabular.nodelist if hasattr(node, "displaytype")}
    assert formulas <= {r"$\pm$", r"$\alpha$"} and not any(hasattr(node, "comment") for node in tabular.nodelist)
