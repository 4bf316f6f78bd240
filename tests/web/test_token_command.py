import tomllib

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from tardis.cli.main import main
from tardis.config import Settings
from tardis.web.access import token_hash


def new(*arguments):
    return CliRunner().invoke(main, ["token", "new", *arguments])


def token_of(result):
    (token,) = Settings.model_validate(tomllib.loads(result.stdout)).auth.tokens
    return token


@given(st.text(st.characters(exclude_categories=["Cc", "Cs"]) | st.sampled_from("\"'\\#[]"), min_size=1, max_size=16))
def test_the_block_is_valid_toml_for_any_name(name):
    token = token_of(new(f"--name={name}", "--client=shop", f"--subscribe={name}"))
    assert (token.name, token.subscribe) == (name, [name])


def test_a_viewer_and_an_admin_get_no_other_rights_and_no_two_tokens_are_alike():
    viewer, admin = token_of(new("--view")), token_of(new("--admin"))
    assert viewer.model_dump(exclude={"hash"}, exclude_defaults=True) == {"name": "viewer", "view": True}
    assert admin.model_dump(exclude={"hash"}, exclude_defaults=True) == {"name": "admin", "admin": True}
    assert viewer.hash != admin.hash


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "no rights"),
        (["--publish", "t"], "--client ID"),
        (["--name", "a*", "--publish", "t"], "--client ID"),
        (["--admin", "--client", "shop"], "may do everything"),
        (["--view", "--name", "a\nadmin = true"], "U+000A"),
        (["--client", "a/b", "--publish", "t"], "must not contain '/'"),
    ],
)
def test_a_token_that_would_not_be_what_was_meant_is_not_made(arguments, cause):
    result = new(*arguments)
    (line,) = result.stderr.splitlines()
    assert (result.exit_code, result.stdout) == (1, "") and cause in line


def test_a_command_that_is_refused_for_its_client_id_names_the_option_and_the_tokens_ids(start_router):
    block = f'name = "shop"\nhash = "{token_hash("s" * 20)}"\nclients = ["shop"]\npublish = ["*"]\nsubscribe = ["*"]'
    router = start_router(toml=f"[[auth.tokens]]\n{block}", token="s" * 20)
    (router.folder / "events.jsonl").write_text('{"type": "t", "payload": ""}')
    env = {"TARDIS_WEBHOOK_SECRET": "A" * 32, "XDG_STATE_HOME": str(router.folder)}
    for option, *command in [
        ["--publisher", "publish", "t", ""],
        ["--publisher", "publish", "--file", "events.jsonl"],
        ["--id", "shell"],
        ["--id", "subscribe", "--id", "other", "t"],
        ["--id", "schedule", "run", "--id", "other", "nightly"],
        ["--id", "forward", "--id", "other", "--to", router.url, "t"],
    ]:
        done = router.cli(*command, env=env, input="")
        assert done.returncode == 1 and "only as 'shop'" in done.stderr, done.stderr
        assert f"choose the id with {option}" in done.stderr, done.stderr
    assert router.cli("publish", "--publisher", "shop", "t", "").returncode == 0
