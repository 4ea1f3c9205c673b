"""The benchmark checks before it times, and sums up rightly. Nothing here depends on a time."""

import numpy as np
import pytest
from click.testing import CliRunner

import hybrid.demo
from benchmarks import peers, summary
from benchmarks.__main__ import main
from benchmarks.contest import Result

QUICK = ["--rounds", "1", "--round-seconds", "0.001"]


def test_every_runtime_that_reads_the_model_gets_a_column():
    result = CliRunner().invoke(main, [str(hybrid.demo.MODEL), *QUICK], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    headings, *_, row = [line.split("|")[1:-1] for line in result.stdout.splitlines() if line.startswith("|")]
    cells = {heading.strip(): cell.strip() for heading, cell in zip(headings, row, strict=True)}
    assert list(cells) == ["Model", "hybrid, extended", "onnxruntime", "openvino", "Speed-up", "Error"]
    assert float(cells["Error"]) < 1e-4


def test_a_model_whose_results_differ_is_not_timed(monkeypatch):
    monkeypatch.setattr(peers, "open_peers", lambda *_: {"onnxruntime": lambda: [np.full((1, 10), 0.1)]})
    result = CliRunner().invoke(main, QUICK, catch_exceptions=False)
    assert result.exit_code == 1
    assert result.stdout.startswith("FAILED digits.onnx")
    assert "Speed-up" not in result.stdout


@pytest.mark.parametrize(("second_us", "mean"), [(80.0, "**4.00x**"), (5.0, "**1.00x**")])
def test_a_groups_figure_is_the_geometric_mean_against_the_fastest_peer(second_us, mean):
    results = [
        Result("a", "Float", 0, {"ours": 10.0}, {"litert": 20.0, "openvino": 90.0}),
        Result("b", "Float", 0, {"ours": 10.0}, {"litert": 500.0, "openvino": second_us}),
    ]
    assert mean in summary.ratio_table(results)
