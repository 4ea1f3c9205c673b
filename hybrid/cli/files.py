"""The files that commands read and write."""

import os
import pathlib
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from tokenize import TokenError
from typing import TYPE_CHECKING, Any

import click

import hybrid
from hybrid.analysis import units

if TYPE_CHECKING:
    import numpy as np

    from hybrid.analysis.report import Report

SOURCE_SUFFIXES = (".onnx", ".tflite")


def is_source(path: pathlib.Path) -> bool:
    """Whether it is a model to compile. Anything else is taken for an archive."""
    return path.suffix.lower() in SOURCE_SUFFIXES


def compile_keywords(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were given, with the calibration file read."""
    keywords = _given(options)
    if "calibration" in keywords:
        keywords["calibration"] = read_arrays(keywords["calibration"])
    return keywords


def open_model(path: pathlib.Path, **options: Any) -> "hybrid.Model":
    if is_source(path):
        return hybrid.compile(path, **compile_keywords(options))
    refuse_for_archive(path, {k: v for k, v in options.items() if k not in ("precision", "cpu", "threads")})
    return hybrid.load(path, **_given(options))


def refuse_for_archive(path: pathlib.Path, options: Mapping[str, Any]) -> None:
    flags = {parameter.name: parameter.opts[0] for parameter in click.get_current_context().command.params}
    if given := [flags[name] for name in _given(options)]:
        raise click.UsageError(f"{given[0]} applies to an .onnx or .tflite file, and '{path}' is compiled already.")


def check_distinct(outputs: Iterable[pathlib.Path | None], inputs: Iterable[pathlib.Path | None]) -> None:
    """Refuse to write one file twice, or to write a file that is read."""
    taken = {os.path.realpath(path) for path in inputs if path}
    for output in filter(None, outputs):
        if os.path.realpath(output) in taken:
            raise hybrid.Error(f"'{output}' has another use in this command, and would be overwritten.")
        taken.add(os.path.realpath(output))


def read_arrays(path: pathlib.Path) -> "np.ndarray | dict[str, np.ndarray]":
    """The array of a .npy file, or those of a .npz file by name. Pickled objects are refused."""
    import numpy as np

    try:
        with path.open("rb") as file:
            arrays = np.load(file)
            return arrays if isinstance(arrays, np.ndarray) else dict(arrays)
    except OSError as error:
        raise hybrid.Error(f"Cannot read '{path}': {error.strerror or error}.") from error
    except MemoryError as error:
        raise hybrid.Error(f"'{path}' describes an array that does not fit in memory.") from error
    except _DAMAGE as error:
        raise hybrid.Error(f"'{path}' is not a whole .npz or .npy file of numbers.") from error


_DAMAGE = (ValueError, TypeError, EOFError, SyntaxError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error)
"""What NumPy and zipfile raise for a file that is not what it claims."""


def read_inputs(model: "hybrid.Model", path: pathlib.Path | None, fill_mode: str | None) -> dict[str, "np.ndarray"]:
    """The file's arrays by input name. With a `fill_mode`, the inputs that it lacks are made up."""
    from hybrid.analysis.inputs import filled

    names = [tensor.name for tensor in model.inputs]
    arrays = read_arrays(path) if path else {}
    if not isinstance(arrays, dict):
        if len(names) != 1:
            raise hybrid.Error(f"'{path}' holds one array, but the model's inputs are {names}: use a .npz file.")
        return {names[0]: arrays}
    if unknown := [name for name in arrays if name not in names]:
        raise hybrid.Error(f"'{path}' holds {unknown[0]!r}, but the model's inputs are {names}.")
    missing = [tensor for tensor in model.inputs if tensor.name not in arrays]
    if not (missing and fill_mode):
        return arrays
    click.echo(f"Filling {units.listing([repr(t.name) for t in missing])} with --fill-mode {fill_mode}.", err=True)
    return arrays | filled(missing, fill_mode)


def write_arrays(path: pathlib.Path, arrays: Mapping[str, "np.ndarray"]) -> None:
    """A .npz file. `np.savez` cannot take every name: "file" is one of its own arguments."""
    import numpy as np

    from hybrid.archive.atomic_file import replacing

    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def write_text(path: pathlib.Path, text: str) -> None:
    """A path of "-" is standard output."""
    from hybrid.archive.atomic_file import replacing

    if str(path) == "-":
        click.echo(text)
    else:
        with replacing(path) as file:
            file.write(f"{text}\n".encode())


def print_report(report: "Report", as_json: bool) -> None:
    if as_json:
        click.echo(report.to_json())
    else:
        report.show()


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value not in (None, ())}
