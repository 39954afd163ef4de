"""Names the holder of a client certificate that TLS has verified."""

from contextlib import suppress
from functools import lru_cache

from cryptography import x509

from turnwire.auth.identity import AuthError, Identity


@lru_cache(maxsize=1024)
def certificate_identity(der: bytes | None) -> Identity:
    """By its first URI, or else e-mail address, or else DNS name, or else its subject."""
    if not der:
        raise AuthError("the call needs a client certificate")
    certificate = x509.load_der_x509_certificate(der)
    names = []
    with suppress(x509.ExtensionNotFound):
        others = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        for kind in (x509.UniformResourceIdentifier, x509.RFC822Name, x509.DNSName):
            names += others.get_values_for_type(kind)
    name = names[0] if names else certificate.subject.rfc4514_string()
    if not (name and name.isprintable()):
        raise AuthError("the client certificate names nobody")
    return Identity(f"cert:{name}", expires_at=certificate.not_valid_after_utc.timestamp())
