"""`serve`."""

import os
from argparse import Namespace
from dataclasses import fields

from learningmachine.errors import UserError, import_extra
from learningmachine.registry import run_plugins
from learningmachine.storage.model_folder import load_model

TOKEN = "LEARNINGMACHINE_TOKEN"


def serve(options: Namespace) -> None:
    """Answer over HTTP."""
    import_extra("aiohttp", "serve", "`serve`")
    from learningmachine.deployment import http, server

    limits = server.Limits(
        **{field.name: getattr(options, field.name) for field in fields(server.Limits)}
    )
    if (token := os.environ.get(TOKEN)) is not None and not token.strip():
        raise UserError(f"{TOKEN} is set, but empty. Give it the token, or unset it.")
    run_plugins(options.plugins)
    app = server.application(load_model(options.model), limits, token and token.strip())
    with http.listener_at(options.host, options.port) as listener:
        http.serve(app, listener, options.host)
