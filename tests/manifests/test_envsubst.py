import pytest

from dgd_admission.manifests.gitops.envsubst import Substitution, SubstitutionError, Variables

VALUES = {"ZONE": "eu-west-1b", "EMPTY": "", "SECRET": None, "LOUD": "ABC"}


@pytest.mark.parametrize(
    ("text", "result"),
    [
        ("$ZONE $(ZONE) ${ZONE}}", "$ZONE $(ZONE) eu-west-1b}"),
        ("$${ZONE} $$$$", "${ZONE} $$"),
        ("${EMPTY:=a} ${NONE:-b} ${NONE=c} ${NONE:+d} ${LOUD:?e}", "a b c d ABC"),
        ("${NONE:=x${NONE:=${LOUD}}y}", "xABCy"),
        ("${ZONE^} ${ZONE^^} ${LOUD,} ${LOUD,,} ${#ZONE}", "Eu-west-1b EU-WEST-1B aBC abc 10"),
        ("${ZONE:3} ${ZONE:3:4} ${ZONE:99}", "west-1b west "),
        ("${ZONE#*-} ${ZONE##*-} ${ZONE%-*} ${ZONE%%-*}", "west-1b 1b eu-west eu"),
        ("${ZONE/-/.} ${ZONE//-/}", "eu.west-1b euwest1b"),
        ("${ZONE/#eu/us} ${ZONE/%b/c}", "us-west-1b eu-west-1c"),
        ("${SECRET:=8} ${NONE:=${SECRET}}", "${SECRET} ${SECRET}"),
    ],
)
def test_text_is_filled_in_as_flux_does_it(text, result):
    substitution = Substitution(text, Variables(VALUES))
    assert (substitution.result, substitution.unset) == (result, {})


def test_a_variable_with_no_value_is_empty_only_where_every_source_is_known():
    known, partly = (Substitution("a${B}", Variables({}, are_all)) for are_all in (True, False))
    assert (known.result, list(known.unset)) == ("a", ["B"])
    assert (partly.result, list(partly.unset)) == ("a${B}", [])


@pytest.mark.parametrize(
    "text",
    ["${}", "${A-b}", "${A[@]}", "${A:=b", "${A/b}", "${A:=" * 1000, "${BIG}" * 100],
    ids=lambda text: text[:8],
)
def test_invalid_or_unbounded_substitutions_are_errors(text):
    with pytest.raises(SubstitutionError):
        Substitution(text, Variables({"BIG": "x" * 2**20}))
