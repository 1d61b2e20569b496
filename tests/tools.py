"""Programs from conda-forge that the deployment's tests and generated files need."""

import subprocess
from pathlib import Path

from heddle.sandbox.binaries import fetch

CHART = Path(__file__).parent.parent / "deploy/chart"


def helm_template(*flags):
    helm = fetch("helm-4.2.0", ("kubernetes-helm==4.2.0",)) / "helm"
    command = [helm, "template", "heddle", CHART, "--namespace=heddle-system", *flags]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def bubblewrap():
    return fetch("bubblewrap", ("bubblewrap",)) / "bwrap"
