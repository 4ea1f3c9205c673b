import json
import pathlib

import numpy as np
import onnx
import pytest

import hybrid.demo
from hybrid.cli import files
from tests.support.chains import chain

IMAGES, LABELS = hybrid.demo.samples()


@pytest.mark.parametrize("file", ["digits.tar", "digits.onnx"])
def test_outputs_are_written_under_the_models_names_and_tvmcs(cli, digits, file):
    np.savez("in.npz", image=IMAGES[:1])
    cli(f"run {file} --inputs in.npz --outputs out.npz --device cpu")
    written = dict(np.load("out.npz"))
    assert list(written) == ["scores", "output_0"]
    for array in written.values():
        np.testing.assert_array_equal(array, digits(IMAGES[:1]))


@pytest.mark.parametrize(("input_name", "output_name"), [("a/b.c:0", "../d:1.npy"), ("allow_pickle", "file")])
def test_names_are_unchanged_in_npz_files(cli, input_name, output_name):
    onnx.save(chain(["Relu"], input_name=input_name, output_name=output_name), "relu.onnx")
    values = np.linspace(-1, 1, 32, dtype=np.float32).reshape(1, 2, 4, 4)
    files.write_arrays(pathlib.Path("in.npz"), {input_name: values})
    cli("run relu.onnx -i in.npz -o out.npz")
    np.testing.assert_array_equal(np.load("out.npz")[output_name], np.maximum(values, 0))


def test_tvmcs_names_give_way_where_they_would_mean_another_output(cli):
    model = chain(["Neg", "Relu"], output_name="output_1")
    model.graph.output.append(onnx.helper.make_tensor_value_info("neg_0 out", onnx.TensorProto.FLOAT, [1, 2, 4, 4]))
    onnx.save(model, "two.onnx")
    cli("run two.onnx --fill-mode ones -o out.npz")
    assert {name: array.max() for name, array in np.load("out.npz").items()} == {"output_1": 0, "neg_0 out": -1}


@pytest.mark.parametrize(("mode", "value"), [("zeros", 0), ("ones", 1)])
def test_missing_inputs_are_filled_and_named(cli, digits, mode, value):
    assert "'image'" in cli(f"run digits.tar --fill-mode {mode} -o out.npz").stderr
    np.testing.assert_array_equal(np.load("out.npz")["scores"], digits(np.full_like(IMAGES[:1], value)))


def test_many_samples_are_mapped(cli, digits):
    np.save("in.npy", IMAGES)
    cli("run digits.tar --map -i in.npy -o out.npz")
    np.testing.assert_array_equal(np.load("out.npz")["scores"], digits.map(IMAGES))


def test_the_top_classes_are_printed_as_indices_then_values(cli, digits):
    np.save("in.npy", IMAGES[:1])
    printed = cli("run digits.tar -i in.npy --print-top 3").stdout.replace("[", " ").replace("]", " ")
    indices, values = np.array(printed.split(), float).reshape(2, 3)
    assert indices[0] == LABELS[0]
    np.testing.assert_allclose(values, np.sort(digits(IMAGES[:1])[0])[:-4:-1], atol=1e-7)


def test_times_are_printed_in_tvmcs_layout(cli):
    title, headings, numbers = cli("run digits.tar --print-time --repeat 3 --number 2 --end-to-end").stdout.splitlines()
    assert title == "Execution time summary:"
    assert headings.split()[::2] == ["mean", "median", "max", "min", "std"]
    _, median, most, least, _ = map(float, numbers.split())
    assert 0 < least <= median <= most


def test_a_profile_is_printed_and_traced(cli):
    assert "quantize callback" in cli("run digits.tar --profile --trace trace.json").stdout
    assert json.loads(pathlib.Path("trace.json").read_text())["traceEvents"]


def test_a_legacy_archive_runs(cli, shared):
    recorded = np.load(shared / "archives/multi_io.io.npz")
    np.savez("in.npz", **{key[3:]: recorded[key] for key in recorded if key.startswith("in:")})
    cli(f"run {shared}/archives/multi_io.tar -i in.npz -o out.npz")
    expected = {key.replace("out:", "output_"): recorded[key] for key in recorded if key.startswith("out:")}
    assert set(np.load("out.npz")) == set(expected)
    for key, array in np.load("out.npz").items():
        np.testing.assert_allclose(array, expected[key], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_a_damaged_array_file_is_refused(fuzz, tmp_path, save):
    def parse(data):
        (tmp_path / "arrays").write_bytes(data)
        files.read_arrays(tmp_path / "arrays")

    with (tmp_path / "sample").open("wb") as file:
        save(file, IMAGES[:1])
    fuzz(parse, [(tmp_path / "sample").read_bytes()])
