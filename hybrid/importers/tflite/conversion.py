"""Walks a TFLite model's operators, inlining its subgraphs, and builds the graph."""

from collections.abc import Sequence
from typing import Any

from hybrid.graph import Graph, Tensor, limits, validation
from hybrid.importers import Shapes
from hybrid.importers.open_sizes import Declared, fixed_shapes
from hybrid.importers.tflite import spectra
from hybrid.importers.tflite.builder import MOST_ROUNDS, Builder, need
from hybrid.importers.tflite.call import Call
from hybrid.importers.tflite.converters import CONVERTERS
from hybrid.importers.tflite.reader import Declaration, ModelFile, Operation, Subgraph
from hybrid.importers.tflite.spectra import Complex
from hybrid.importers.tflite.variables import Handle, Variables, as_declared
from tvm_ext.errors import Error

Value = Tensor | Complex | Handle

_DATA_DEPENDENT = ("WHERE", "UNIQUE")
_DEEPEST_NESTING = 16


def import_tflite(content: bytes, shapes: Shapes | None = None) -> Graph:
    """The graph of a model's first subgraph. `shapes` gives the inputs' open sizes."""
    file = ModelFile(content)
    main, walk = file.subgraph(0), _Walk(file)
    inputs = _inputs(main, shapes or {})
    names = _distinct([main.tensors[op.outputs[0]].name if op.outputs else op.kind for op in main.operations])
    values: dict[int, Value] = dict(zip(main.inputs, inputs, strict=True))
    refusals: dict[str, str] = {}
    lost: set[int] = set()
    for name, operation in zip(names, main.operations, strict=True):
        walk.build.sources = (name,)
        try:
            walk.require_known(operation)
            # What follows a refused node cannot be built, and that is no fault of its own.
            if lost.isdisjoint(operation.inputs):
                walk.convert(main, operation, values)
                continue
        except Error as error:
            refusals[name] = str(error).rstrip(".")
        lost.update(operation.outputs)
    if refusals:
        from hybrid.importers.foreign import refusal

        raise refusal(refusals)

    walk.build.sources = ()
    if not main.outputs:
        raise Error("The model has no outputs.")
    outputs = [as_declared(walk.build, walk.tensor(main, i, values), main.tensors[i].tensor) for i in main.outputs]
    state_inputs, state_outputs, state = walk.variables.finish()
    return Graph(
        (*inputs, *state_inputs),
        (*outputs, *state_outputs),
        tuple(walk.build.nodes),
        {name: operation.kind for name, operation in zip(names, main.operations, strict=True)},
        tuple(_distinct([*(main.tensors[i].name for i in main.outputs), *(f"{t.name}:next" for t in state_inputs)])),
        state,
    )


def _distinct(names: Sequence[str]) -> list[str]:
    """The names, with a number after each that is already taken."""
    taken = set(names)
    unique: dict[str, None] = {}
    for position, name in enumerate(names):
        if name in unique:
            while name in taken:
                name = f"{name}#{position}"
            taken.add(name)
        unique[name] = None
    return list(unique)


def _inputs(main: Subgraph, shapes: Shapes) -> list[Tensor]:
    sources = [main.tensors[index] for index in main.inputs]
    declared: dict[str, Declared] = {
        name: ["?" if axis in source.open_axes else size for axis, size in enumerate(source.shape)]
        for name, source in zip(_distinct([source.name for source in sources]), sources, strict=True)
    }
    inputs = []
    for source, (name, shape) in zip(sources, fixed_shapes(declared, shapes).items(), strict=True):
        inputs.append(Tensor(name, shape, source.dtype, source.quantization))
        validation.check_tensor(inputs[-1])
    return inputs


class _Walk:
    def __init__(self, file: ModelFile) -> None:
        self.file = file
        self.build = Builder()
        self.variables = Variables(self.build)
        self._depth = self._converted = 0
        self._structural = {
            "IF": self._if,
            "WHILE": self._while,
            "CALL_ONCE": self._call_once,
            "STABLEHLO_COMPOSITE": lambda op, operands: self._inline(
                op.options["DecompositionSubgraphIndex"], operands
            ),
        }

    def require_known(self, *operations: Operation) -> None:
        tables = (CONVERTERS, self._structural, Variables.KINDS, spectra.KINDS)
        complaints = [
            f"the shape of {kind}'s result depends on the data"
            if kind in _DATA_DEPENDENT
            else f"the operator {kind} is not supported"
            for kind in dict.fromkeys(operation.kind for operation in operations)
            if not any(kind in table for table in tables)
        ]
        need(not complaints, "; ".join(complaints))

    def convert(self, subgraph: Subgraph, operation: Operation, values: dict[int, Value]) -> None:
        """Adds one operator's work, and enters its results in `values`."""
        self._converted += 1
        limits.check_node_count(self._converted)
        first_node = len(self.build.nodes)
        operands = [None if index < 0 else self._value(subgraph, index, values) for index in operation.inputs]
        declared = [subgraph.tensors[index] for index in operation.outputs]
        results = self._results(subgraph, operation, operands, declared)
        need(len(results) == len(declared), f"it gives {len(results)} results, and the file lists {len(declared)}")
        results = [self._settle(r, d) if isinstance(r, Tensor) else r for r, d in zip(results, declared, strict=True)]
        names = {r: d.name for r, d in zip(results, declared, strict=True) if isinstance(r, Tensor)}
        renamed = self.build.rename(first_node, names)
        self.variables.follow(renamed)
        for index, result in zip(operation.outputs, results, strict=True):
            values[index] = renamed.get(result, result) if isinstance(result, Tensor) else result

    def tensor(self, subgraph: Subgraph, index: int, values: dict[int, Value]) -> Tensor:
        value = self._value(subgraph, index, values)
        if not isinstance(value, Tensor):
            raise Error(f"Tensor {subgraph.tensors[index].name!r} has a type that is not supported there.")
        return value

    def _value(self, subgraph: Subgraph, index: int, values: dict[int, Value]) -> Value:
        declaration = subgraph.tensors[index]
        if index in values:
            return values[index]
        if declaration.is_variable:
            return self.variables.read(declaration, declaration)
        if declaration.tensor.data is None:
            raise Error(f"Tensor {declaration.name!r} is read before it has a value.")
        return declaration.tensor

    def _results(
        self, subgraph: Subgraph, operation: Operation, operands: list[Value | None], declared: list[Declaration]
    ) -> Sequence[Value]:
        kind = operation.kind
        if kind in self._structural:
            need(None not in operands, "it lacks an operand")
            return self._structural[kind](operation, operands)
        if kind in Variables.KINDS:
            return self.variables.convert(operation, operands, declared)
        need(declared, "it has no result")
        if operands and isinstance(operands[0], Complex):
            if kind in spectra.TO_REAL:
                return [spectra.TO_REAL[kind](self.build, operands[0])]
            need(kind in spectra.REARRANGING, f"{kind} cannot take complex values")
            parts = (operands[0].real, operands[0].imaginary)
            real, imaginary = (self._results(subgraph, operation, [part, *operands[1:]], declared) for part in parts)
            return [Complex(*real, *imaginary)]  # type: ignore[arg-type]

        tensors = [operand for operand in operands if operand is None or isinstance(operand, Tensor)]
        need(
            len(tensors) == len(operands) and kind not in spectra.TO_REAL.keys() - CONVERTERS,
            "an operand has the wrong type",
        )
        sources = [None if index < 0 else subgraph.tensors[index] for index in operation.inputs]
        call = Call(self.build, operation, tensors, sources, declared)
        if kind == "RFFT2D":
            return [spectra.real_transform(self.build, call)]
        results = CONVERTERS[kind](self.build, call)
        for position, value in call.updates.items():
            self.variables.write(call.declared(position), value)
        return results if isinstance(results, list) else [results]

    def _settle(self, result: Tensor, declaration: Declaration) -> Tensor:
        """A result in its declared type. Where that is quantized other than in 8 bits, it stays a float."""
        wide = declaration.scales.size > 1 or (declaration.scales.size and declaration.dtype not in ("int8", "uint8"))
        return result if wide and result.is_float else as_declared(self.build, result, declaration.tensor)

    def _inline(self, index: int, arguments: Sequence[Any]) -> list[Value]:
        subgraph = self.file.subgraph(index)
        need(len(arguments) == len(subgraph.inputs), f"subgraph {index} cannot take {len(arguments)} operands")
        need(self._depth < _DEEPEST_NESTING, f"its subgraphs nest more than {_DEEPEST_NESTING} deep")
        values: dict[int, Value] = dict(zip(subgraph.inputs, arguments, strict=True))
        self.require_known(*subgraph.operations)
        self._depth += 1
        try:
            for operation in subgraph.operations:
                self.convert(subgraph, operation, values)
        finally:
            self._depth -= 1
        return [self._value(subgraph, output, values) for output in subgraph.outputs]

    def _call_once(self, operation: Operation, operands: Sequence[Any]) -> list[Value]:
        with self.variables.initializing():
            return self._inline(operation.options["InitSubgraphIndex"], operands)

    def _while(self, operation: Operation, operands: Sequence[Any]) -> Sequence[Value]:
        """Unrolled. A loop over time counts with constants, so its condition folds in every round."""
        for _ in range(MOST_ROUNDS):
            condition = _condition(self._inline(operation.options["CondSubgraphIndex"], operands))
            need(condition.data is not None, "the number of its rounds depends on the data")
            if not condition.data:
                return operands
            operands = self._inline(operation.options["BodySubgraphIndex"], operands)
        raise Error(f"it runs for more than {MOST_ROUNDS:,} rounds")

    def _if(self, operation: Operation, operands: Sequence[Any]) -> Sequence[Value]:
        """Unless the condition is a constant, both branches are computed and one's results are chosen."""
        condition = self.build.reshape(_condition(operands[:1]), ())
        branches = [operation.options["ThenSubgraphIndex"], operation.options["ElseSubgraphIndex"]]
        if condition.data is not None:
            return self._inline(branches[0 if condition.data else 1], operands[1:])
        with self.variables.frozen():
            first, second = (self._inline(branch, operands[1:]) for branch in branches)
        results = []
        for a, b in zip(first, second, strict=False):
            if not (isinstance(a, Tensor) and isinstance(b, Tensor) and a.shape == b.shape):
                raise Error("the shape of its result depends on the data")
            results.append(self.build.where(condition, a, b))
        return results


def _condition(values: Sequence[Value]) -> Tensor:
    if len(values) != 1 or not isinstance(values[0], Tensor) or (values[0].size, values[0].dtype) != (1, "bool"):
        raise Error("its condition must be one bool")
    return values[0]
