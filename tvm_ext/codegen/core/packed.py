"""TVM 0.19's calling convention: `int f(values, codes, count, result, result_code, unused)`, where 0 is success."""

from tvm_ext.codegen.core.language import Int32, Record, record

INTEGER, HANDLE, NULL, TENSOR, ARRAY = 0, 3, 4, 7, 13


@record
class TypeCode(Record):
    value: Int32


@record
class Team(Record):
    """What the tasks of a parallel launch know of each other."""

    barrier: int
    tasks: Int32
