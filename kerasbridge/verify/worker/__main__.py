"""The conversation with the parent: which Keras is here, then one batch after another."""

import gc
import os
import platform
import sys
import traceback
from types import ModuleType

from .capture import runner
from .channel import Channel
from .guard import Guard, Unsafe
from .loading import files_by_class, fill, import_keras, load
from .part import PartBuilder
from .stubs import Stubs
from .user_code import UserCode


def serve(channel: Channel) -> None:
    job = channel.receive()
    gc.disable()  # collecting takes a quarter of TensorFlow's import time
    keras = import_keras(job["modules"], job["major"], job["backends"])
    gc.enable()
    if keras is None:
        return channel.send({"kind": "missing"})
    backend = keras.backend.backend()
    channel.ask(
        kind="found",
        module=keras.__name__,
        version=keras.__version__,
        backend=backend,
        backend_version=sys.modules[backend].__version__,
        python=platform.python_version(),
    )
    # Later versions infer by default, and 2.3 cannot build a recurrent layer after this call.
    if keras.__version__.startswith(("1.", "2.0.", "2.1.", "2.2.")):
        keras.backend.set_learning_phase(0)
    models = _models(keras, job, channel)
    part = PartBuilder(keras, job["part"]) if job["part"] else None
    run = runner(keras, part.build(models) if part else models[0])
    reply = channel.ask(kind="loaded")
    while True:
        inputs = part.arrays(reply["inputs"]) if part else reply["inputs"]
        reply = channel.ask(kind="results", **run(inputs))


def _models(keras: ModuleType, job: dict, channel: Channel) -> list:
    allowed = job["allowed"]
    stubs = Stubs(keras, channel, allowed, files_by_class(job))
    if job["code"]:
        code = UserCode(keras, job["code"])
        stubs.custom_objects.update(code.objects(allowed["own_classes"] + allowed["own_functions"]))
        if job["built"]:
            return [fill(code.model(job["model"], job["function"]), job)]
    return load(keras, job, Guard(allowed, stubs.add), stubs.custom_objects)


def main() -> None:
    # Whatever a library prints goes to the log, and not into the conversation.
    channel = Channel(sys.stdin, os.fdopen(os.dup(1), "w"), ".")
    os.dup2(2, 1)
    try:
        serve(channel)
    except EOFError:
        pass
    except Exception as error:
        traceback.print_exc()
        cause = error  # type: BaseException
        while cause.__context__ and not isinstance(cause, Unsafe):
            cause = cause.__context__
        kind = "unsafe" if isinstance(cause, Unsafe) else "failed"
        channel.send({"kind": kind, "error": type(cause).__name__, "text": str(cause)})


main()
