import pytest

from tvm_ext import cpus


@pytest.fixture(params=cpus.available(), ids=lambda cpu: cpu.name)
def cpu(request):
    return request.param
