"""The base class of the models that are stored in a status or an annotation."""

from typing import Self

from pydantic import ConfigDict, ValidationError

from dgd_admission.api.names import Json
from dgd_admission.api.policy import Model


class Stored(Model):
    """Ignores unknown fields, so that it reads what any release wrote. Its numbers are finite."""

    model_config = ConfigDict(populate_by_name=True, extra="ignore", allow_inf_nan=False)

    def to_json(self) -> Json:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)

    @classmethod
    def or_none(cls, stored: object) -> Self | None:
        """Parses a stored value. Returns None if it is absent, or invalid for this release."""
        try:
            return cls.model_validate(stored)
        except ValidationError:
            return None

    @classmethod
    def from_text(cls, text: str) -> Self | None:
        """Like `or_none`, for the JSON text of an annotation."""
        try:
            return cls.model_validate_json(text)
        except ValidationError:
            return None
