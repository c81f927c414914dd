"""A user's program, both a WSGI application and a script, which reports how loading went."""

import json
import os
import sys
from pathlib import Path

if __name__ == "__main__":  # a relaunch must end here, or it would never end
    if os.environ.get("APPLICATION_IS_RUNNING"):
        sys.exit(3)
    os.environ["APPLICATION_IS_RUNNING"] = "1"

import numpy as np

import kerasbridge

children = set()
sys.addaudithook(lambda event, _: event in ("os.fork", "subprocess.Popen") and children.add(event))


def report():
    errors, fixtures = [], Path(os.environ["FIXTURES"])
    for name in ("forecaster.h5", "gru_forecaster.keras"):
        children.clear()
        model = kerasbridge.load(fixtures / name)
        started, golden = sorted(children), np.load((fixtures / name).with_suffix(".npz"))
        errors.append(float(np.abs(model.predict(golden["input_0"]) - golden["output_0"]).max()))
    return json.dumps({"error": max(errors), "children": started})


def application(environment, start_response):
    body = report().encode()
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]


if __name__ == "__main__":
    print(report())
