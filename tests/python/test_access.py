import pytest
import trustme

import gemmserve
from support import Server, assert_same, ints


def use(client):
    """Makes a call on each kind of channel."""
    a = ints(2, 2)
    for b in (a, "w", client.hold(a)):
        assert client.multiply(a, b).shape == (2, 2)
    assert_same(client.multiply_many([(a, a)])[0], a @ a)


def test_tokens(connect, tmp_path):
    (tmp_path / "plain").write_bytes(b"\xef\xbb\xbfplain-token-0123456789\r\n")
    (tmp_path / "admin").write_text("admin-token-0123456789\n")
    with Server(tmp_path, "--token-file", tmp_path / "plain", "--admin-token-file", tmp_path / "admin") as server:
        with connect(server.address, token="admin-token-0123456789") as client:
            client.put("w", ints(2, 2))
        with connect(server.address, token_file=tmp_path / "plain") as client:
            use(client)
            with pytest.raises(gemmserve.AuthenticationError, match="admin"):
                client.put("w", ints(2000, 2000))
        for token in (None, "wrong-token"):
            with connect(server.address, token=token) as client:
                assert client.is_healthy()
                with pytest.raises(gemmserve.AuthenticationError, match="token_file=") as raised:
                    client.multiply([1], [1])
                assert "wrong-token" not in str(raised.value)


def test_mutual_tls(connect, tmp_path):
    authority, files = trustme.CA(), {}
    pems = {"ca": authority.cert_pem, "other": trustme.CA().cert_pem}
    for side in ("server", "client"):
        leaf = authority.issue_cert(f"{side}.test")
        pems |= {side: leaf.cert_chain_pems[0], f"{side}-key": leaf.private_key_pem}
    for name, pem in pems.items():
        files[name] = tmp_path / f"{name}.pem"
        pem.write_to_path(files[name])
    flags = ["--tls-cert", files["server"], "--tls-key", files["server-key"], "--tls-client-ca", files["ca"]]
    trusting = {"tls_ca": files["ca"], "tls_server_name": "server.test"}
    good = {**trusting, "tls_cert": files["client"], "tls_key": files["client-key"]}

    with Server(tmp_path, *flags) as server:
        with connect(server.address, **good) as client:
            client.put("w", ints(2, 2))
            use(client)
        for options, error, message in [
            ({}, gemmserve.UnavailableError, "tls=True"),
            ({**good, "tls_ca": files["other"]}, gemmserve.UnavailableError, "tls_"),
            ({**good, "tls_server_name": "other.test"}, gemmserve.UnavailableError, "tls_"),
            (trusting, gemmserve.AuthenticationError, "tls_cert="),
        ]:
            with connect(server.address, **options) as client, pytest.raises(error, match=message):
                client.info()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"token": " "}, "printable"),
        ({"token": "é"}, "ASCII"),
        ({"token": "x", "token_file": "x"}, "not both"),
        ({"tls_cert": __file__}, "go together"),
        ({"tls_ca": __file__}, "not a PEM file"),
        ({"address": "https://localhost:1"}, "HOST:PORT"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(gemmserve.InvalidArgumentError, match=message):
        gemmserve.Client(**options)
