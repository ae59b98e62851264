"""The page's web server, for this machine's loopback address and the holder of its token."""

import html
import logging
import mimetypes
import secrets
import socket
import threading
import webbrowser
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import flask
import waitress
from pydantic import NonNegativeInt, ValidationError, validate_call
from werkzeug.exceptions import Forbidden, HTTPException

from wordlab.experiments.review import naming, views
from wordlab.experiments.review.answers import Names
from wordlab.experiments.review.download import labelled_table
from wordlab.experiments.review.keys import NumberKeys
from wordlab.experiments.review.naming import Question
from wordlab.experiments.review.retraining import Retraining
from wordlab.experiments.review.rounds import finished_folder
from wordlab.experiments.review.state import folders_of
from wordlab.experiments.review.views import Json, Order, Status
from wordlab.experiments.review.workspace import Conflict, Workspace
from wordlab.research.data.io.outputs import write_table
from wordlab.research.errors import InputError
from wordlab.research.files import locked, write_text
from wordlab.research.printing import printable

log = logging.getLogger(__name__)

HOST = "127.0.0.1"
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self';"
    " connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none';"
    " frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def _explained(error: Exception) -> tuple[str, int]:
    """What to tell the user, and the status of the reply."""
    if isinstance(error, HTTPException):
        return str(error.description), error.code or 500
    if isinstance(error, ValidationError):
        return "The server did not understand that. Reload the page.", 400
    if isinstance(error, InputError):
        return str(error), 409 if isinstance(error, Conflict) else 400
    if isinstance(error, OSError):
        return f"{error}. Check the free space, and close the file in any other program.", 507
    log.error("A request failed.", exc_info=error)
    return "The server failed; its terminal says how.", 500


def _guard(app: flask.Flask, token: str) -> None:
    """The token is no cookie, which a browser would also send to every other port."""
    app.config.update(TRUSTED_HOSTS=[HOST, "localhost"], MAX_CONTENT_LENGTH=2**20)

    @app.before_request
    def check() -> None:
        request = flask.request
        if request.origin not in (None, f"http://{request.host}"):
            raise Forbidden("Only the review page itself may ask.")
        given = request.headers.get("X-Token") or request.args.get("token", "")
        allowed = secrets.compare_digest(given.encode(errors="replace"), token.encode())
        if not allowed and request.endpoint != "static":
            raise Forbidden(
                "This address is out of date, or incomplete. Open the one that “wordlab --review”"
                " printed at its last start. Your saved answers are there."
            )

    @app.after_request
    def restrict(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        return response

    @app.errorhandler(Exception)
    def explain(error: Exception) -> tuple[Json | str, int]:
        """As JSON to the page's script, and as a page to a person."""
        message, status = _explained(error)
        if "text/html" in flask.request.accept_mimetypes.values():
            return flask.render_template("refusal.html", message=message), status
        return {"error": message, "question": isinstance(error, Question)}, status


def create_app(workspace: Workspace, token: str) -> flask.Flask:
    mimetypes.add_type("text/javascript", ".js")  # Windows' registry may say otherwise
    app, lock = flask.Flask(__name__, template_folder="."), threading.Lock()
    retraining, keys = Retraining(workspace, lock), NumberKeys(workspace.folder / "keys.json")
    _guard(app, token)

    def api(method: str) -> Callable[[Callable[..., Any]], None]:
        """Serve a function at /api/NAME. Each reply holds its result, and the state after it."""

        def register(function: Callable[..., Any]) -> None:
            checked = validate_call(function)

            def serve() -> Json:
                request = flask.request
                arguments = request.get_json() if method == "POST" else request.args.to_dict()
                if not isinstance(arguments, dict):
                    flask.abort(400)
                arguments.pop("token", None)
                with lock:
                    workspace.refresh()
                    if method == "POST" and name != "name_group":  # groups come before labelling
                        keys.fix(workspace.classes())
                    result = checked(**arguments)
                    state = views.overview(workspace)
                    state["retraining"] = retraining.status()
                    state["keys"] = keys.follow(workspace.classes())
                return {"result": result, "state": state}

            name = function.__name__
            app.add_url_rule(f"/api/{name}", name, serve, methods=[method])

        return register

    @app.get("/")
    def page() -> str:
        return flask.render_template("page.html", run=workspace.run.name)

    @api("GET")
    def state() -> None:
        """Only the state, which every reply holds."""

    @api("GET")
    def text(id: str, whole: bool = False) -> Json:
        return views.card(workspace, id, whole)

    @api("GET")
    def rows(
        words: str = "",
        name: str = "",
        status: Status = "all",
        below: float = 1,
        order: Order = "row",
        start: NonNegativeInt = 0,
    ) -> Json:
        return views.rows(workspace, words, name, status, below, order, start)

    @api("GET")
    def groups() -> Json:
        return views.groups(workspace)

    @api("GET")
    def classes() -> list[Json]:
        return views.classes(workspace)

    @api("GET")
    def progress() -> Json:
        return views.progress(workspace)

    @api("POST")
    def answer(
        id: str, labels: Names | None, shown: Names | None, random: bool = False, new: bool = False
    ) -> Names | None:
        """`random` has no effect: the workspace knows which rows were drawn."""
        workspace.answer(id, labels, shown, new)
        return workspace.labels(id)

    @api("POST")
    def skip(ids: list[str], skipped: bool) -> None:
        workspace.skip(ids, skipped)

    @api("POST")
    def add_class(name: str) -> None:
        workspace.add_class(name)

    @api("POST")
    def delete_class(name: str) -> None:
        workspace.delete_class(name)

    @api("POST")
    def rename(old: str, new: str, ask: bool = False) -> str:
        return naming.rename(workspace, old, new, ask)

    @api("POST")
    def name_group(
        group: str,
        name: str,
        examples: list[str],
        unticked: tuple[str, ...] = (),
        shown: str | None = None,
        ask: bool = False,
    ) -> str:
        return naming.name_group(workspace, group, name, examples, unticked, shown, ask)

    @api("POST")
    def retrain() -> None:
        retraining.start()

    @app.get("/labelled.<any(csv, xlsx):kind>")
    def download(kind: Literal["csv", "xlsx"]) -> flask.Response:
        with lock:
            workspace.refresh()
            table = labelled_table(workspace, typed=kind == "xlsx")
        with TemporaryDirectory() as scratch:
            write_table(path := Path(scratch, f"labelled.{kind}"), table)
            content = BytesIO(path.read_bytes())
        return flask.send_file(content, as_attachment=True, download_name=path.name)

    return app


@contextmanager
def opened(named: Path) -> Iterator[Workspace]:
    """The workspace of a run, which one server holds at a time."""
    run, folder = folders_of(named)
    finished_folder(run)
    folder.mkdir(mode=0o700, exist_ok=True)
    with locked(folder):
        yield Workspace(run, folder)


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Port {port} is in use, or not allowed. Give another --port, or leave it out to get a"
            " free one."
        ) from error


def _open_browser(address: str, page: Path) -> None:
    """Through a private file, since other users can read a browser's command line."""
    write_text(page, "")
    page.chmod(0o600)
    page.write_text(f'<meta http-equiv="refresh" content="0; url={html.escape(address)}">')
    threading.Thread(target=webbrowser.open, args=(page.as_uri(),), daemon=True).start()


def serve(run: Path, port: int, browser: bool) -> None:
    """Serve the page until Ctrl-C. Port 0 is any free one."""
    token = secrets.token_urlsafe(24)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    with _listen(port) as listener, opened(run) as workspace:
        server = waitress.create_server(create_app(workspace, token), sockets=[listener])
        address = f"http://{HOST}:{listener.getsockname()[1]}/?token={token}"
        print(f"Review {printable(workspace.run.name)} at {address}", flush=True)  # noqa: T201
        log.info("Answers are saved in %s. Ctrl-C stops the server.", workspace.file.path)
        link = workspace.folder / "open.html"
        try:
            if browser:
                _open_browser(address, link)
            server.run()
        finally:
            link.unlink(missing_ok=True)
