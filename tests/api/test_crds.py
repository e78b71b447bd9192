"""The CRDs as data. e2e/api/test_crds.py shows what an API server makes of them."""

import pytest
from pydantic import BaseModel

from dgd_admission.api import cluster_policy, policy
from dgd_admission.api.crds import definitions, schema


def test_each_validator_of_the_policy_has_a_cel_rule():
    names = vars(policy) | vars(cluster_policy)
    models = [m for m in names.values() if isinstance(m, type) and issubclass(m, BaseModel)]
    validators = {m: len(m.__pydantic_decorators__.model_validators) for m in models}
    rules = {model: len(rules) for model, rules in definitions.POLICY_RULES.items()}
    assert rules == {model: count for model, count in validators.items() if count}


@pytest.mark.parametrize(
    "build", [definitions.dgd_crd, definitions.worker_metadata_crd, definitions.adapter_crd]
)
def test_a_stand_in_is_ours_until_its_schema_is_replaced(build):
    crd = build()
    assert definitions.is_ours(crd)

    for version in crd["spec"]["versions"]:
        version["schema"] = {"openAPIV3Schema": {"type": "object"}}
    assert not definitions.is_ours(crd)


def test_a_status_has_no_default_that_would_make_it_read_back_differently():
    class Status(BaseModel):
        state: policy.Mode = policy.Mode.AUDIT
        count: int

    assert schema.of_status(Status)["properties"] == {
        "state": {"type": "string"},
        "count": {"type": "integer"},
    }
    assert "required" not in schema.of_status(Status)


def test_a_union_that_a_crd_cannot_express_stops_generation():
    class Spec(BaseModel):
        value: float | bool

    with pytest.raises(TypeError, match="cannot express"):
        schema.of_spec(Spec, {})
