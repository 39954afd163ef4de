"""JWTs that are checked against an issuer's published keys."""

import asyncio
import json
from contextlib import asynccontextmanager

import jwt
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from tests.auth.support import CHECKS, SECRET, guarded, obedient, token
from tests.support.turns import eventually, refused
from turnwire import Auth, SetupError
from turnwire.auth import jwks

PRIVATE = {
    "RS256": rsa.generate_private_key(65537, 2048),
    "ES256": ec.generate_private_key(ec.SECP256R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate(),
}


def public(algorithm):
    form = jwt.get_algorithm_by_name(algorithm)
    return form.to_jwk(PRIVATE[algorithm].public_key(), as_dict=True) | {"kid": algorithm}


def signed(algorithm, kid=None):
    return token(PRIVATE[algorithm], algorithm, kid or algorithm)


class Issuer:
    def __init__(self, *keys):
        self.publish(*keys)
        self.status = 200
        self.fetches = 0

    def publish(self, *keys):
        self.body = json.dumps({"keys": keys})

    async def answer(self, request):
        self.fetches += 1
        return web.Response(status=self.status, text=self.body, headers={"Location": "/other"})

    @asynccontextmanager
    async def trusted(self):
        async with RawTestServer(self.answer) as site:
            auth = Auth(jwks_url=str(site.make_url("/keys")), **CHECKS)
            async with guarded(obedient(), auth) as bearing:
                yield bearing


async def test_each_key_works_with_its_own_algorithm_alone():
    shared = jwt.get_algorithm_by_name("HS256").to_jwk(SECRET, as_dict=True) | {"kid": "shared"}
    for_encryption = public("RS256") | {"kid": "enc", "use": "enc"}
    issuer = Issuer(
        {"kty": "new"}, {"kty": "RSA", "alg": "none"}, shared, for_encryption, *map(public, PRIVATE)
    )
    async with issuer.trusted() as bearing:
        for good in (*map(signed, PRIVATE), token(PRIVATE["ES256"], "ES256")):
            assert (await bearing(good).chat()).text == "Hello."
        for bad in (
            token(kid="shared"),
            token(kid="RS256"),
            token(None, "none", "RS256"),
            token(PRIVATE["RS256"], "PS256", "RS256"),
            signed("ES256", kid="RS256"),
            signed("RS256", kid="enc"),
        ):
            assert (await refused(bearing(bad).sessions())).reason == "UNAUTHENTICATED"


async def test_a_new_key_works_at_once_and_unknown_ones_do_not_flood_the_issuer():
    issuer = Issuer(public("RS256"))
    async with issuer.trusted() as bearing:
        issuer.publish(public("ES256"))
        await asyncio.gather(*(bearing(signed("ES256")).sessions() for _ in range(10)))
        for number in range(10):
            await refused(bearing(signed("EdDSA", kid=f"k{number}")).sessions())
        await refused(bearing(signed("RS256")).sessions())
    assert issuer.fetches == 2


async def test_keys_outlast_an_outage_and_a_withdrawn_one_stops_working(monkeypatch, caplog):
    monkeypatch.setattr(jwks, "REFRESH_SECONDS", 0.01)
    issuer = Issuer(public("ES256"))
    async with issuer.trusted() as bearing:
        issuer.status = 500
        await eventually(lambda: "stay in use" in caplog.text)
        assert (await bearing(signed("ES256")).chat()).text == "Hello."

        issuer.publish(public("EdDSA"))
        issuer.status, before = 200, issuer.fetches
        await eventually(lambda: issuer.fetches > before + 1)
        assert (await refused(bearing(signed("ES256")).sessions())).code == "UNAUTHENTICATED"


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (404, "", "status 404"),
        (302, "", "status 302"),
        (200, "<html>", "malformed"),
        (200, '{"issuer": "x"}', "missing required field `keys`"),
        (200, '{"keys": []}', "no public key"),
        (200, " " * 2_000_000, "larger than"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_an_unusable_jwks_stops_the_start(status, body, cause):
    issuer = Issuer()
    issuer.status, issuer.body = status, body
    with pytest.raises(SetupError, match=cause):
        async with issuer.trusted():
            pass
