"""The index of policies finds all that target a DGD, and few others."""

import random

from dgd_admission.admission.choose import targets
from dgd_admission.api.parse import parse_policy
from dgd_admission.cli.offline.catalog import Definition, InputCatalog
from dgd_admission.graph.model import Graph

SCOPES = [("default", "a.yaml")]


def catalog_of(selectors):
    catalog = InputCatalog()
    for number, selector in enumerate(selectors):
        metadata = {"namespace": "default", "name": f"p{number}"}
        policy = parse_policy({"metadata": metadata, "spec": {"target": {"selector": selector}}})
        catalog.add_policy(Definition(policy, None, SCOPES))
    return catalog


def graph(labels):
    return Graph("default", "chat", labels, {}, "v1beta1", ())


def test_no_policy_that_targets_a_graph_is_missed():
    rng = random.Random(1)

    def labels():
        return {key: rng.choice("xy") for key in rng.sample("abc", rng.randint(0, 3))}

    def requirement():
        operator = rng.choice(["In", "NotIn", "Exists", "DoesNotExist"])
        values = rng.sample("xyz", 2) if operator.endswith("In") else []
        return {"key": rng.choice("abc"), "operator": operator, "values": values}

    catalog = catalog_of(
        {"matchLabels": labels(), "matchExpressions": [requirement()][: rng.randint(0, 1)]}
        for _ in range(200)
    )
    for each in (graph(labels()) for _ in range(50)):
        expected = {d for d in catalog.definitions if targets(d.policy, each)}
        assert expected
        assert expected <= {alike[0] for alike in catalog.policies_for(each, SCOPES)}


def test_a_label_that_all_selectors_share_does_not_make_them_all_candidates():
    catalog = catalog_of({"matchLabels": {"app": "llm", "model": str(n)}} for n in range(500))
    assert len(list(catalog.policies_for(graph({"app": "llm", "model": "7"}), SCOPES))) <= 2
