"""The process in which `HistoryPacker` runs `pack_history`. Its first argument is the spool's descriptor.

It reads a pickled request, and writes the result, `HiddenHistory`, or why the history is unreadable.
"""

import gc
import os
import pickle
import sys
import threading

from llmfun.project.git.files import UnreadableGit
from llmfun.workarea.git.history import HiddenHistory
from llmfun.workarea.git.selection import PackedHistory, PackRequest, pack_history


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def serve() -> None:
    gc.disable()  # The work makes no cycles, and very many containers.
    request: PackRequest = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    outcome: PackedHistory | HiddenHistory | str
    try:
        with open(int(sys.argv[1]), "r+b", buffering=1 << 18) as spool:
            outcome = pack_history(request, spool)
    except HiddenHistory as error:
        outcome = error
    except UnreadableGit as error:
        outcome = error.reason
    pickle.dump(outcome, sys.stdout.buffer)
    sys.stdout.flush()
    os._exit(0)  # Freeing each object would only keep the parent waiting.
