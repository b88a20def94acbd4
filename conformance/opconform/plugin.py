"""Runs the suite under pytest: `pytest -p opconform.plugin --opconform-port my_port.py`."""

pytest_plugins = ["opconform.cli.pytest_plugin"]
