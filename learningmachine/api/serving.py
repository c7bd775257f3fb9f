"""`serve`: answer predictions over HTTP."""

import os
from pathlib import Path

from learningmachine.errors import UserError, argument, import_extra, quoted
from learningmachine.llm.cascade import Cascade
from learningmachine.llm.settings import AskLLM
from learningmachine.storage.model_folder import load_model
from learningmachine.web.requests import Limits

TOKEN = "LEARNINGMACHINE_TOKEN"


def serve(
    folder: Path,
    host: str,
    port: int,
    limits: Limits,
    *,
    no_token: bool = False,
    ask_llm: AskLLM | None = None,
) -> None:
    """Serve a model until SIGTERM or Ctrl-C. The clients' token comes from the environment."""
    import_extra("aiohttp", "serve", "`serve`")
    from learningmachine.web import access, http, server

    token, waiver = os.environ.get(TOKEN), argument("no_token")
    if token is not None and not token.strip():
        raise UserError(f"{TOKEN} is set, but empty. Give it the token, or unset it.")
    if token and no_token:
        raise UserError(f"{TOKEN} is set, and {waiver} is passed. Unset it, or drop the flag.")
    model = load_model(folder)
    with http.listener_at(host, port) as listener:
        is_local = access.is_loopback(listener.getsockname()[0])  # `host` may be a name, or empty
        if not (is_local or token or no_token):
            raise UserError(
                f"{argument('host')} {quoted(host)}: other machines can reach this address. Set"
                f" {TOKEN} to a secret that clients must send, or pass {waiver} to let anyone ask."
            )
        cascade = Cascade(model, ask_llm, most_waiting=limits.max_rows) if ask_llm else None
        name = host if is_local else None
        app = server.application(model, limits, token and token.strip(), name, cascade)
        try:
            http.serve(app, listener, host, then=cascade.log_destination if cascade else None)
        finally:
            if cascade:
                cascade.close()
