# SPDX-License-Identifier: Apache-2.0
"""No saved config and no report holds a secret, and both still show that two runs differ in one."""

import json
from functools import cache

import pytest
from omegaconf import OmegaConf

from taco_reward.report import write_report
from taco_reward.report.trainer_files import to_save
from taco_reward.utils import secrets
from tests.report.made import tool, write_run
from tests.support import rl_config

PLACES = [
    "reward.custom_reward_function.reward_kwargs.apiKey=SECRET",
    "reward.custom_reward_function.reward_kwargs.path=SECRET",  # a name that verl declares elsewhere
    "reward.custom_reward_function.reward_kwargs.weight=SECRET",
    "reward.custom_reward_function.reward_kwargs.quotas={k-SECRET: 5}",
    "reward.reward_kwargs.clients=[{name: a, pw: SECRET}]",
    "reward.sandbox_fusion.url=https://example.org/SECRET/run",
    "reward.sandbox_fusion.url=me:SECRET@example.org",
    "data.train_files=[a.parquet, 's3://bucket/b.parquet?signature=SECRET']",
    "data.passwd=SECRET",
    "ray_kwargs.ray_init.runtime_env.env_vars.DB=SECRET",
    "ray_kwargs.ray_init.runtime_env.py_executable=env TOKEN=SECRET python",
    "actor_rollout_ref.rollout.engine_kwargs.vllm.hf_token=SECRET",
    "taco.tools.search={_target_: a.Search, accessToken: SECRET}",
    "taco.credit={_target_: a.Rule, headers: {k-SECRET: 1}}",
    "taco.terms.judge={_target_: a.Judge, weight: 0.5, client: {_target_: b.Client, pin: SECRET}}",
    "taco.verifier.teachers.judge.url=http://example.org/v1?key=SECRET",
    "mine.nested.deeply=SECRET",
]


@pytest.fixture(autouse=True)
def use_key(tmp_path, monkeypatch):
    def use_key(name):
        monkeypatch.setattr(secrets, "KEY_FILE", tmp_path / name / "key")
        monkeypatch.setattr(secrets, "_key", cache(secrets._key.__wrapped__))

    use_key("mine")
    return use_key


def config_with(secret, *places):
    return OmegaConf.to_container(OmegaConf.from_dotlist([place.replace("SECRET", secret) for place in places]))


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(("secret", "other"), [("hunter2", "hunter3"), ("73195046", "73195047")])
def test_secret_is_hidden_wherever_it_stands_and_still_differs(place, secret, other):
    saved = to_save(config_with(secret, place))
    assert secret not in json.dumps(saved)
    assert saved == to_save(config_with(secret, place)) == to_save(saved) != to_save(config_with(other, place))


@pytest.mark.parametrize("recipe", ["taco", "argos"])
def test_every_default_of_verls_and_ours_stays_readable(recipe):
    config = rl_config("backend=cpu", "actor_rollout_ref.actor.optim.lr=0.1", recipe=recipe)
    saved = OmegaConf.to_yaml(to_save(OmegaConf.to_container(config, resolve=True)))
    assert [line for line in saved.splitlines() if "(hidden" in line] == [] and "lr: 0.1" in saved


def test_guess_can_be_tried_only_with_the_owners_key(use_key):
    config = config_with("1", PLACES[0])
    saved = to_save(config)
    assert secrets.KEY_FILE.stat().st_mode & 0o077 == 0
    use_key("mine")  # as in a later process
    assert to_save(config) == saved
    for name in ("another's", "mine/key"):  # under the second, no file can be written
        use_key(name)
        assert to_save(config) != saved and "hidden" in str(to_save(config))


def test_report_hides_what_an_older_run_saved_and_says_when_it_cannot_compare(tmp_path, use_key):
    def page(*configs):
        for run, config in zip(runs, configs, strict=True):
            (run / "episodes/config.json").write_text(json.dumps(config))
        write_report(runs, tmp_path / "page.html")
        return (tmp_path / "page.html").read_text()

    runs = [write_run(tmp_path / name, [[tool()]]) for name in "ab"]
    old, new = config_with("hunter2", PLACES[0]), to_save(config_with("hunter3", PLACES[0]))
    text = page(old, new)
    assert "reward_kwargs.apiKey" in text and "hunter" not in text and "different keys" not in text
    assert "settings are all the same" in page(old, to_save(old))
    use_key("another's")
    assert "different keys" in page(old, new)


@pytest.mark.parametrize(
    ("message", "saved"),
    [
        ("Fault: the tool a raised HTTPError('401 for hunter2')", "Fault: the tool a raised HTTPError"),
        ("Fault: http://example.org/hunter2/v1 gave no answer", "Fault: (hidden) gave no answer"),
        ("Fault: The worker did not start (no memory).", "Fault: The worker did not start (no memory)."),
    ],
)
def test_saved_error_keeps_our_words_and_not_those_of_the_users_exception(message, saved):
    assert secrets.without_details(message) == saved
