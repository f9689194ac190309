import os

import pytest

from nightlap.engine.runtimes.environments.installer import (
    OWN_PYTHON,
    index_variables,
    install,
    interpreter,
    pin,
)
from support.wheels import write_wheel


@pytest.fixture
def pip_conf(monkeypatch, tmp_path):
    """A pip.conf that overrides all that the machine's own may set."""
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_", "SSL_C"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))

    def write(**settings):
        empty = dict.fromkeys(("cert", "client_cert", "trusted_host", "extra_index_url", "find_links"), "")
        lines = [f"{key.replace('_', '-')} = {value}" for key, value in (empty | settings).items()]
        (tmp_path / "pip.conf").write_text("\n".join(["[install]", *lines]))

    return write


def test_pips_index_is_used_unless_uv_has_its_own(pip_conf, monkeypatch, tmp_path):
    pip_conf(index_url=tmp_path.as_uri())
    assert index_variables() == {"UV_DEFAULT_INDEX": tmp_path.as_uri()}
    monkeypatch.setenv("UV_DEFAULT_INDEX", tmp_path.as_uri())
    assert index_variables() == {}


def test_pips_certificate_is_used_whichever_names_the_index(pip_conf, monkeypatch, tmp_path):
    for name in ("file.pem", "variable.pem"):
        (tmp_path / name).touch()
    pip_conf(cert=tmp_path / "file.pem")
    monkeypatch.setenv("UV_DEFAULT_INDEX", tmp_path.as_uri())
    assert index_variables() == {"SSL_CERT_FILE": str(tmp_path / "file.pem")}
    monkeypatch.setenv("PIP_CERT", str(tmp_path / "variable.pem"))
    assert index_variables() == {"SSL_CERT_FILE": str(tmp_path / "variable.pem")}


@pytest.mark.parametrize("way", ["extra_index_url", "find_links", "no_index"])
def test_uv_finds_a_wheel_wherever_pip_would(pip_conf, tmp_path, way):
    main, extra = tmp_path / "main", tmp_path / "more wheels"
    for folder in (main, extra / "extra"):
        folder.mkdir(parents=True)
    wheel = write_wheel(extra / "extra", "")
    (extra / "extra/index.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')
    links = f"{tmp_path / 'gone'}\n  {wheel.parent.as_uri()}"
    settings = {
        "extra_index_url": {"extra_index_url": extra.as_uri()},
        "find_links": {"find_links": links},
        "no_index": {"find_links": links, "no_index": "true"},
    }
    pip_conf(index_url=main.as_uri(), **settings[way])
    assert pin(["extra"]) == ["extra==1.0"]
    assert interpreter(tmp_path / "new") == install(tmp_path / "new", ["extra==1.0"], OWN_PYTHON)


def test_uv_works_with_no_home_to_write_to(pip_conf, monkeypatch, tmp_path):
    pip_conf(find_links=write_wheel(tmp_path, "").parent, no_index="1")
    # A file in the way, since permissions wouldn't stop root.
    monkeypatch.setenv("HOME", str(tmp_path / "pip.conf"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    assert install(tmp_path / "new", pin(["extra"]), OWN_PYTHON).exists()
