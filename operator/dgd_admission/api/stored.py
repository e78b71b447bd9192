"""The base of what the tuner and the shedder keep in a status."""

from typing import Self

from pydantic import ConfigDict, ValidationError

from dgd_admission.api.policy import Model


class Stored(Model):
    """Built by field name, and read back whichever release wrote it. Its numbers are finite."""

    model_config = ConfigDict(populate_by_name=True, extra="ignore", allow_inf_nan=False)

    @classmethod
    def or_none(cls, stored: object) -> Self | None:
        """None where it is absent, or says what this release cannot make sense of."""
        try:
            return cls.model_validate(stored)
        except ValidationError:
            return None
