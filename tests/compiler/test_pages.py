from hybrid.archive import container
from hybrid.graph import limits
from tests.support import operator_page


def test_the_operator_page_is_current():
    assert operator_page.PATH.read_text() == operator_page.page(), "run python -m tests.support.operator_page"


def test_the_limits_page_gives_the_limits():
    page = operator_page.PATH.with_name("limits.md").read_text()
    for limit in (limits.MAX_NODES, limits.MAX_RANK, limits.MAX_TENSOR_BYTES, limits.MAX_WINDOW, container.MAX_FILES):
        assert f"| {limit:,} " in page
    assert f"| {container.MAX_UNPACKED_BYTES >> 30} GiB " in page
