"""`serve`."""

import os
from argparse import Namespace
from dataclasses import fields

from learningmachine.errors import UserError, import_extra, quoted
from learningmachine.registry import run_plugins
from learningmachine.storage.model_folder import load_model

TOKEN = "LEARNINGMACHINE_TOKEN"


def serve(options: Namespace) -> None:
    """Answer over HTTP."""
    import_extra("aiohttp", "serve", "`serve`")
    from learningmachine.deployment import access, http, server

    limits = server.Limits(
        **{field.name: getattr(options, field.name) for field in fields(server.Limits)}
    )
    if (token := os.environ.get(TOKEN)) is not None and not token.strip():
        raise UserError(f"{TOKEN} is set, but empty. Give it the token, or unset it.")
    if token and options.no_token:
        raise UserError(f"{TOKEN} is set, and --no-token is passed. Unset it, or drop the flag.")
    run_plugins(options.plugins)
    model = load_model(options.model)
    with http.listener_at(options.host, options.port) as listener:
        is_local = access.is_loopback(listener.getsockname()[0])  # --host may be a name, or empty
        if not (is_local or token or options.no_token):
            raise UserError(
                f"--host {quoted(options.host)}: other machines can reach this address. Set {TOKEN}"
                " to a secret that clients must send, or pass --no-token to let anyone ask."
            )
        loopback_name = options.host if is_local else None
        app = server.application(model, limits, token and token.strip(), loopback_name)
        http.serve(app, listener, options.host)
