"""A scenario's Ray starts without the daemons that it does not need, and still has those that a workload may."""

import pytest

from placement_checks.ray_internals import support

pytestmark = [pytest.mark.ray, pytest.mark.compat]

CODE = """
    import os, time, psutil
    import light_work

    def train(config):
        light_work.open_context()
        driver = psutil.Process().parent().parent()
        ours = {child.pid for child in driver.children(True)}
        # process_iter skips a process that ends while it is read.
        commands = [each.info["cmdline"] or [] for each in psutil.process_iter(["cmdline"]) if each.pid in ours]
        programs = {os.path.basename(word) for command in commands for word in command[:3]}
        print("seen:", os.environ["GREETING"], sorted(programs & {"monitor.py", "idle_agent.py"}), flush=True)
        while "seen:" not in open(config["log"]).read():
            time.sleep(0.05)
"""


def test_it_has_no_autoscaler_and_an_idle_agent_but_applies_a_runtime_env_and_forwards_output(run_yaml, tmp_path):
    import ray  # noqa: F401 - `support` asks the imported Ray

    log = tmp_path / "out/case/ray.log"
    tune = f"{{run: 'user_code.py:train', resources_per_trial: {{gpu: 1}}, config: {{log: '{log}'}}}}"
    judged = run_yaml(f"gpus: 1\nruntime_env: {{env_vars: {{GREETING: hello}}}}\ntune: {tune}", CODE)
    assert judged.result.verdict == "pass"
    assert f"seen: hello {['idle_agent.py'] if support.is_known() else []}" in log.read_text()
