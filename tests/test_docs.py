"""The examples in the docs, read from the pages and run with the tiny encoder."""

import re
import shlex
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import make_image, write_image_tree
from typer.main import get_command
from typer.testing import CliRunner
from workbench.client import open_client

import shiftgraph as sg
from shiftgraph.cli.app import app
from shiftgraph.demo import run_demo
from shiftgraph.encoding.encoder import Encoder

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture(autouse=True)
def _use_tiny_encoder_in_empty_directory(tiny_encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(Encoder, "from_pretrained", lambda *_, **__: tiny_encoder)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _accept_review_queue_instead_of_serving(monkeypatch):
    def accept_suggestions(data, output, *, port, on_ready, **options):
        with open_client(data, output, **options) as client:
            while task := client.get_next_task("review"):
                for image in task["images"]:
                    client.assign_label([image], task["suggestions"][str(image["id"])])

    monkeypatch.setattr("shiftgraph.workbench.run_workbench", accept_suggestions)


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def run_python_examples(*pages):
    """Run the pages' Python blocks as one program, and return its global variables."""
    variables = {}
    for page in pages:
        exec("".join(read_code_blocks(page, "python")), variables)
    return variables


def run_shell_examples(page):
    run_commands("".join(read_code_blocks(page, "sh")))


def run_commands(script):
    """Run each `shiftgraph` line. Of a server, except a review, only the arguments are parsed."""
    for line in script.splitlines():
        if not line.startswith("shiftgraph "):
            continue
        command, *arguments = shlex.split(line, comments=True)[1:]
        if command == "serve" or (command == "label" and "--model" not in arguments):
            get_command(app).commands[command].make_context(command, arguments)
        else:
            result = CliRunner().invoke(app, [command, *arguments])
            assert result.exit_code == 0, (line, result.exception)


def write_table(file_name, header, domains, colour_by_class, samples_per_cell):
    """Write images and a CSV of path, domain, class and group. Each group has two images."""
    rng = np.random.default_rng(len(file_name))
    image_directory = Path(file_name).stem
    Path(image_directory).mkdir()
    samples = product(domains, colour_by_class.items(), range(samples_per_cell))
    lines = [header]
    for index, (domain, (class_name, colour), _) in enumerate(samples):
        path = f"{image_directory}/{index}.png"
        make_image(colour, rng).save(path)
        lines.append(f"{path},{domain},{class_name},P{400 + index // 2:04}")
    Path(file_name).write_text("\n".join(lines))


def test_prediction_page_examples():
    write_image_tree(
        Path("photos"), {"a": ["red", "blue"]}, np.random.default_rng(0), samples_per_cell=50
    )
    write_table("new.csv", "path,domain,label,group", "a", {"red": "red", "blue": "blue"}, 4)
    variables = run_python_examples("docs/answers.md")
    run_shell_examples("docs/answers.md")
    assert list(variables["patients"]["images"]) == [2] * 4 and variables["problems"].empty
    assert (
        len(list(Path("sorted").rglob("*.png"))) == pd.read_csv("shares.csv")["images"].sum() == 8
    )


def test_readme_examples():
    rng = np.random.default_rng(0)
    write_image_tree(Path("photos"), {"clinic_a": ["red", "blue"], "clinic_b": ["red"]}, rng)
    write_image_tree(Path(), {"new": ["blue"]}, rng)
    run_shell_examples("README.md")
    assert "clinic_b,blue" in Path("predictions.csv").read_text()
    variables = run_python_examples("README.md")
    assert variables["model"].classes == ["blue", "red"]


def test_tutorial_examples(monkeypatch):
    demo_block, *later_blocks = read_code_blocks("docs/tutorial.md", "sh")
    run_commands(demo_block)
    monkeypatch.chdir("demo")
    shutil.copytree("test/camera/spring", "more/camera/spring")
    run_commands("".join(later_blocks))
    run_python_examples("docs/tutorial.md")
    assert "spring" in sg.load("second").classes


def test_factory_guide_examples():
    cells = {line: ["green", "red"] for line in ("line_1", "line_2")}
    for line in write_image_tree(
        Path("lines"), cells, np.random.default_rng(0), samples_per_cell=30
    ).iterdir():
        (line / "green").rename(line / "good")
        (line / "red").rename(line / "scratch")
    run_shell_examples("docs/factory.md")
    assert sg.load("gate").policy.targets.catch == {"scratch": 0.9}


def test_hospital_guide_examples():
    schema = "file,clinic,diagnosis,patient_id", ["north", "south"], {"mel": "red", "nv": "blue"}
    write_table("cases.csv", *schema, samples_per_cell=44)
    write_table("new.csv", *schema, samples_per_cell=2)
    run_shell_examples("docs/hospital.md")
    assert len(pd.read_csv("patients.csv")) == 4 and len(pd.read_csv("review/results.csv")) == 8
    assert sg.load("model").training_state.counts["north"] == {"mel": 42, "nv": 44}


def test_survey_guide_examples():
    schema = "path,site,species,sequence", ["ridge", "river"], {"deer": "red", "fox": "blue"}
    write_table("survey.csv", *schema, samples_per_cell=40)
    write_table("season2.csv", *schema, samples_per_cell=4)
    pd.read_csv("season2.csv").drop(columns="species").to_csv("season.csv", index=False)
    run_shell_examples("docs/survey.md")
    assert set(pd.read_csv("shares.csv")["label"]) >= {"deer", "fox"}
    results = pd.read_csv("review/results.csv")
    assert len(results) == 16 and results["label"].notna().all() and not results["review"].any()


def test_api_and_data_page_examples():
    run_demo(Path())
    variables = run_python_examples("docs/api.md", "docs/data.md")
    assert "new_line" in variables["adapted"].domains
    assert len(variables["labels"]) == len(variables["table"])


def test_evaluation_and_report_page_examples():
    run_demo(Path())
    variables = run_python_examples("docs/evaluation.md", "docs/report.md")
    assert len(variables["predictions"]) == variables["result"]["images"]
    assert "parts, first week" in Path("report.html").read_text("utf-8")


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for target, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text("utf-8")):
        target_path = page.parent / (target or page)
        assert target_path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", target_path.read_text("utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in headings]
            assert anchor in slugs, target
