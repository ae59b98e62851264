import subprocess
import sys

CODE = """
import logging, wordlab.research.train
from absl import logging as absl
from wordlab.experiments.harness.terminal import notes
with notes():
    pass
absl.info("hidden")
logging.getLogger("wordlab.x").warning("plain")
logging.basicConfig(format="mine: %(message)s")
logging.getLogger("wordlab.x").info("hidden")
logging.getLogger("wordlab.x").warning("styled")
"""


def test_warnings_have_no_prefix_until_the_user_sets_up_logging():
    done = subprocess.run([sys.executable, "-c", CODE], capture_output=True, text=True)
    assert done.stderr == "plain\nmine: styled\n"
