import json
import re
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from opik_gate.policy.init import schema_text
from opik_gate.policy.load import load_policy, parse_policy
from opik_gate.policy.model import PolicyDocument
from tests.helpers import cli, git


def test_init_writes_two_keys_the_rest_as_comments_and_their_schema():
    assert cli("init").exit_code == 0
    text = Path("opik-release-policy.yaml").read_text()
    schema = json.loads(Path(text.splitlines()[0].partition("$schema=")[2]).read_text())
    Draft202012Validator.check_schema(schema)
    Draft202012Validator(schema).validate(yaml.safe_load(text))
    chosen = {"suite_growth": "compare", "latency_confidence": 0.95}
    assert load_policy().rules.model_dump(exclude_unset=True) == chosen
    every_key = parse_policy(re.sub(r"(?m)^# (\w+: )", r"\1", text).encode(), "uncommented")
    ignored = {"test_suite", "history_runs"}
    assert all(f"{key}: " in text for key in PolicyDocument.model_fields.keys() - ignored)
    assert every_key.model_dump() == PolicyDocument(app="my_app:answer", **chosen).model_dump()


@pytest.mark.parametrize("trunk", ["develop", "1.0"])
@pytest.mark.parametrize("cloned", [False, True])
def test_init_names_the_repositorys_main_branch(monkeypatch, trunk, cloned):
    git("init", "-q", "-b", trunk), git("commit", "-q", "--allow-empty", "-m", "first")
    if cloned:
        git("clone", "-q", ".", "clone"), monkeypatch.chdir("clone"), git("switch", "-qc", "fix")
    assert cli("init").exit_code == 0
    assert load_policy().rules.main_branch == [trunk]


@pytest.mark.parametrize("name", ["opik-release-policy.yaml", ".opik/opik-release-policy.yml"])
def test_init_refreshes_only_the_schema_of_an_existing_policy(name):
    Path(".opik").mkdir()
    Path(name).write_text("min_items: 3")
    schema = Path(name).with_name("opik-release-policy.schema.json")
    schema.write_text("{}")
    assert "left alone" in cli("init").stdout
    assert (load_policy().rules.min_items, schema.read_text()) == (3, schema_text())


@pytest.mark.parametrize(
    ("policy", "valid"),
    [
        ({"pass_rate": "90%", "cost_per_item_max_increase": False, "safety_tags": "pii"}, True),
        ({"min_items": None, "suites": {"a": {"measure": "trace"}}}, True),
        ({"scores": {"a": 1, "b": {"max": 0.2}}, "test_suite": "off", "app": {"*": "a:b"}}, True),
        ({"scores": {"a": {"most": 1}}}, False),
        ({"pass_rate": 90}, False),
        ({"min_items": -1}, False),
        ({"min_itmes": 1}, False),
        ({"suites": {"a": {"measure": "both"}}}, False),
        ({"waivers": [{"item": "a"}]}, False),
    ],
)
def test_the_schema_catches_what_the_gate_would(policy, valid):
    assert Draft202012Validator(json.loads(schema_text())).is_valid(policy) == valid
