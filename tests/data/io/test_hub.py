import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

READ = """
import sys
from wordlab.research.data.io.hub import ModelFiles
from wordlab.research.errors import InputError
for name in sys.argv[1:]:
    try:
        ModelFiles(name)
    except InputError as error:
        print(error)
"""


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        if "unreachable" not in self.path:  # which gets no answer at all
            self.send_error(int(self.path.partition("status")[2][:3]))

    def log_message(self, *words):
        pass


def test_a_wrong_name_and_no_network_are_told_apart(tmp_path, pytestconfig):
    """In another process, since the library reads its address once."""
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
        names = ["a/status404", "a/status403", "a/unreachable", "./no/such/folder"]
        ended = subprocess.run(
            [sys.executable, "-c", READ, *names],
            env={"PATH": os.environ["PATH"], **env},
            cwd=pytestconfig.rootpath,
            capture_output=True,
            text=True,
        )
        server.shutdown()
    wanted = ["no model of that name", "no model of that name", "cannot be reached", "neither"]
    lines = ended.stdout.splitlines()
    assert len(lines) == 4, ended.stderr
    assert all(words in line for words, line in zip(wanted, lines, strict=True)), lines
