import os
import pathlib
import shutil
import subprocess
import sys
import tempfile

import numpy as np
import platformdirs

import hybrid
import hybrid.demo
from tests.support.requirements import require

# The new process namespace ends Ray's daemons along with the job, however that ends.
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
ISOLATED += ["sh", "-c", 'ip link set lo up && "$@"', "sh"]
QUIET_RAY = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_DATA_USAGE_DISABLED": "1", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def test_results_equal_maps_also_when_a_worker_is_killed(tmp_path):
    isolable = shutil.which("unshare") and subprocess.run([*ISOLATED, "true"], capture_output=True).returncode == 0
    require(isolable, "Ray is only started in a network namespace of its own, and none can be made")
    expected = hybrid.compile(hybrid.demo.MODEL).map(hybrid.demo.samples()[0])

    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")  # Without it, Ray asks which cloud it is on.
    with tempfile.TemporaryDirectory() as sockets:  # A socket's path must be short.
        folders = {"HOME": str(tmp_path), "XDG_CACHE_HOME": platformdirs.user_cache_dir(), "RAY_TMPDIR": sockets}
        job = subprocess.run(
            [*ISOLATED, sys.executable, pathlib.Path(__file__).with_name("ray_job.py")],
            cwd=tmp_path,
            env=os.environ | QUIET_RAY | folders,
            capture_output=True,
            text=True,
            timeout=400,
        )
    assert job.returncode == 0, job.stderr[-4000:]

    workers = list(dict.fromkeys((tmp_path / "calls").read_text().split()))
    assert len(workers) == 2
    assert workers[0] == (tmp_path / "killed").read_text()
    for name in "plain.npy", "interrupted.npy":
        np.testing.assert_array_equal(np.load(tmp_path / name), expected, strict=True)
