"""`dgd-admission run`: the operator."""

import argparse

from dgd_admission.cli.errors import EXIT_OK, CommandError
from dgd_admission.controller.runtime.settings import Settings, SetupError, add_arguments

configure = add_arguments


def run(args: argparse.Namespace) -> int:
    # Imported here, so that `--help` and shell completion load no cluster client.
    import uvloop

    from dgd_admission.clients.kube import api
    from dgd_admission.controller import app
    from dgd_admission.controller.runtime import logs

    settings = Settings.from_arguments(args)
    logs.configure(settings.log_level, settings.log_format)
    try:
        uvloop.run(app.run(settings))
    except (SetupError, api.ApiError) as error:
        raise CommandError(str(error)) from error
    return EXIT_OK
