"""The base of all that is kept in a status."""

from typing import Self

from pydantic import ConfigDict, ValidationError

from dgd_admission.api.names import Json
from dgd_admission.api.policy import Model


class Stored(Model):
    """Built by field name, and read back whichever release wrote it. Its numbers are finite."""

    model_config = ConfigDict(populate_by_name=True, extra="ignore", allow_inf_nan=False)

    def to_json(self) -> Json:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)

    @classmethod
    def or_none(cls, stored: object) -> Self | None:
        """None where it is absent, or says what this release cannot make sense of."""
        try:
            return cls.model_validate(stored)
        except ValidationError:
            return None
