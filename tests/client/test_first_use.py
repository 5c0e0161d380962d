import subprocess
import sys

RACE = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
import smcbandit.client
from kafka.protocol.api_message import ApiMessage

kinds = [k for k in ApiMessage.__subclasses__() if not k.is_request() and k[None] is k]
together = threading.Barrier(4)

def meet_all(_):
    met = []
    for kind in kinds:
        for version in range(len(kind)):
            together.wait()
            met += [kind[version], kind._struct.compiled_decode_from(version, data_class=kind)]
    return met

sys.setswitchinterval(1e-6)
with ThreadPoolExecutor(4) as pool:
    first, *others = pool.map(meet_all, range(4))
assert len(first) > 200
assert all(each == first for each in others), "two threads each built their own"
"""


def test_threads_that_meet_a_kind_of_response_together_build_it_once():
    """In a new process, since each is built only the first time."""
    done = subprocess.run([sys.executable, "-c", RACE], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
