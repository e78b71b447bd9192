"""The base of what the tuner and the shedder keep in a status."""

from pydantic import ConfigDict

from dgd_admission.api.policy import Model


class Stored(Model):
    """Built by field name, and read back whichever release wrote it. Its numbers are finite."""

    model_config = ConfigDict(populate_by_name=True, extra="ignore", allow_inf_nan=False)
