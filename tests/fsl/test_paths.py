from pathlib import Path

import pytest

from flows.execution import parse_machine
from fsl.errors import ShotcallerError
from fsl.paths import parse_local_path
from shotcaller.cli.main import main

URL = "s3://bucket/key"


@pytest.mark.parametrize("value", [URL, Path(URL), "gs://bucket", "https://host.invalid/a.toml", "file:///data"])
def test_parse_local_path_rejects_url(value):
    with pytest.raises(ShotcallerError, match="is a URL"):
        parse_local_path(value)


@pytest.mark.parametrize(
    "value", ["take:1.wav", "12:30/a.wav", "/data/s3://a", "./s3:/a", "what?", "~no-such-user.wav"]
)
def test_parse_local_path_accepts_unusual_name(value):
    assert parse_local_path(value) == Path(value)


@pytest.mark.parametrize(
    "arguments",
    [
        ["runs", "--home", URL],
        ["run", URL],
        ["run", "folder", "--set", f"source.root={URL}"],
        ["run", "demo", "--set", f"weights.openl3={URL}"],
        ["run", "demo", "--set", f"encoders=hf:{URL}"],
        ["export", "latest", URL],
        ["export", URL, "output"],
        ["report", "latest", "--out", URL],
        ["tag", "model", URL],
        ["tag", "model", "a.wav", "--csv", URL],
        ["teach", URL],
        ["teach", "model", "--label", "owl", URL],
    ],
)
def test_command_rejects_url(arguments, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SHOTCALLER_HOME", str(tmp_path / "home"))
    monkeypatch.setattr("shotcaller.cli.main.install_termination_handlers", lambda: None)
    assert main(arguments) == 1
    assert f"'{URL}' is a URL" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("parameter", "variable"), [(URL, ""), ("", URL)])
def test_flow_rejects_url_as_home(parameter, variable, monkeypatch):
    monkeypatch.setenv("SHOTCALLER_HOME", variable)
    with pytest.raises(ShotcallerError, match="is a URL"):
        parse_machine(parameter, 1, "cpu", "")
