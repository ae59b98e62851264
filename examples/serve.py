"""A classifier behind an HTTP endpoint.

    python examples/serve.py model --port 8000
    curl localhost:8000/predict --json '{"texts": ["Where is my refund?"]}'

It has no passwords, so it listens only on this computer unless you give --host.
"""

import argparse
import threading

import flask
import waitress
from werkzeug.exceptions import HTTPException

import wordlab


def create_app(folder: str) -> flask.Flask:
    model, lock = wordlab.load(folder), threading.Lock()
    app = flask.Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = 1_000_000  # bytes

    @app.post("/predict")
    def predict() -> flask.Response:
        body = flask.request.get_json(force=True, silent=True)
        texts = body.get("texts") if isinstance(body, dict) else None
        if not (isinstance(texts, list) and all(isinstance(text, str) for text in texts)):
            flask.abort(400, 'Send JSON such as {"texts": ["one text", "another"]}.')
        with lock:  # the server's threads take turns
            frame = model.predict(texts, reasons="words")  # even a run then quotes no text
        return flask.jsonify(frame.astype(object).where(frame.notna(), None).to_dict("records"))

    @app.errorhandler(HTTPException)
    def as_json(error: HTTPException) -> tuple[flask.Response, int]:
        return flask.jsonify(error=error.description), error.code or 500

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Answer POST /predict with a classifier's labels.")
    parser.add_argument("model", help="an export or a run")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000, help="0 takes any free one")
    args = parser.parse_args()
    try:
        app = create_app(args.model)
    except wordlab.InputError as error:
        parser.error(str(error))
    server = waitress.create_server(app, host=args.host, port=args.port)
    port = getattr(server, "effective_port", args.port)
    print(f"Listening at http://{args.host}:{port}/predict", flush=True)
    server.run()
