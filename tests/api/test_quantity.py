import pytest
from kubernetes.utils import parse_quantity

from dgd_admission.api.quantity import quantity


@pytest.mark.parametrize("text", [1, 0.5, "1", "1500m", "8Gi", "8G", "1e3", "1E", ".5Ki", "100n"])
def test_a_quantity_is_read_as_the_client_library_reads_it(text):
    assert float(quantity(text)) == float(parse_quantity(text))


@pytest.mark.parametrize("text", [None, "", "Gi", "1 Gi", "1GB", "1e999", True])
def test_anything_else_is_no_quantity(text):
    assert quantity(text) is None
