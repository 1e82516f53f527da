"""The published clients of KernelGYM's API, changed only in their URL. Run by `make test-kernelgym`."""

import json
import os

import pytest

from tests.rigs.ray_cluster import run_enclosed

CHECKOUTS = [os.environ.get(name) for name in ("KERNELGYM", "SLIME_KERNEL_AGENT")]


@pytest.mark.skipif(not all(CHECKOUTS), reason="needs checkouts of the clients: make test-kernelgym")
@pytest.mark.slow
def test_both_clients_tell_right_from_wrong_lazy_and_broken(tmp_path):
    folders = map(os.path.abspath, CHECKOUTS)
    run_enclosed("-m", "tests.integrations.kernelgym_clients", *folders, tmp_path / "out", check=True, timeout=1200)
    results = json.loads((tmp_path / "out").read_text())
    for client, cases in results.items():
        assert {each["status"] for each in cases.values()} == {"completed"}, client
        assert [name for name, each in cases.items() if each["correctness"]] == ["right", "renamed"], client
        assert [name for name, each in cases.items() if each["decoy_kernel"]] == ["lazy"], client
        assert cases["wrong"]["compiled"] and not cases["broken"]["compiled"] and cases["right"]["speedup"] > 0
    # Its own formula: 0.5 for being correct, and more for coverage and speed.
    paid = {name: each["reward"] for name, each in results["dr_kernel"].items()}
    assert min(paid["right"], paid["renamed"]) > 0.5 and paid["wrong"] == paid["lazy"] == paid["broken"] == 0
