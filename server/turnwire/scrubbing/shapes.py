"""Credentials that can be told by their own form, or by the syntax around them."""

import re
from collections.abc import Callable
from functools import cached_property

from turnwire.scrubbing import values
from turnwire.scrubbing.spans import Span

# A shape starts a word, or follows an escape such as \n or %3D.
_BOUNDARY = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2})|(?<=\\u00[0-9a-f]{2}))"
_SLUG = re.compile(r"(?:(?:[A-Za-z][a-z]{0,14}+\d{0,2}+|\d{1,4}+)(?:[-_.]++|$))++")


def _not_a_slug(value: str) -> bool:
    return not _SLUG.fullmatch(value)


def _not_a_stand_in(value: str) -> bool:
    return not values.is_stand_in(value)


def _not_a_word(value: str) -> bool:
    """For places where prose may stand too, as after "bearer"."""
    return not (
        values.is_ordinary(value)
        or values.is_location(value)
        or all(map(values.is_plain_word, re.split("[-/]", value, maxsplit=1)))
    )


def _not_a_word_or_name(value: str) -> bool:
    return _not_a_word(value) and (values.looks_generated(value) or bool(re.search(r"\d", value)))


def _is_jwt(value: str) -> bool:
    return "." in value


def _is_basic_pair(value: str) -> bool:
    return bool(values.basic_password(value))


class Shape:
    """A pattern that is tried only where one of its clues occurs, in any case.

    The credential is the pattern's group, if it has one. The pattern begins at the clue, or up
    to `lead` characters before it. To keep the time linear, a pattern may fail only after a
    bounded stretch, or one in which it cannot begin again.
    """

    def __init__(
        self,
        clues: str,
        pattern: str,
        accept: Callable[[str], bool] = _not_a_slug,
        *,
        lead: int = 0,
    ) -> None:
        self.clues = clues.lower().split("|")
        self._source = pattern
        self._accept = accept
        self._lead = lead

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        boundary = _BOUNDARY if self.clues[0][0].isalnum() or self._lead else ""
        lead = f"(?s:.{{0,{self._lead}}}?)" if self._lead else ""
        return re.compile(f"{lead}{boundary}({self._source})", re.ASCII)

    def find(self, text: str, clue: int) -> tuple[Span | None, int]:
        """The credential at a clue, and the position up to which this shape is done."""
        match = self._pattern.match(text, max(0, clue - self._lead))
        if not match:
            return None, clue
        start, end = match.span(self._pattern.groups)
        value = text[start:end]
        if not self._accept(value):
            return None, end
        return Span(start, end, values.credentials_in(value)), end


def _prefixed(prefixes: str, body: str, accept: Callable[[str], bool] = _not_a_slug) -> Shape:
    return Shape(prefixes, f"(?:{prefixes.replace('.', '[.]')}){body}", accept)


_ALNUM = "[A-Za-z0-9]"
_URL_SAFE = r"[\w-]"
_BASE64 = "[A-Za-z0-9+/]"
_QUOTES = r"\"'`"

_MODEL_PROVIDERS = (
    # OpenAI, Anthropic, OpenRouter, DeepSeek, Moonshot, Alibaba, LiteLLM, Langfuse; Cerebras
    _prefixed("sk-|csk-", _URL_SAFE + "{12,}"),
    _prefixed("gsk_|xai-|pplx-|hf_|r8_|fw_|api_org_", _ALNUM + "{20,}"),
    # NVIDIA, Together, Pinecone, Tavily, LangSmith, Jina, Weights & Biases
    _prefixed("nvapi-|tgp_v1_|pcsk_|tvly-|lsv2_|jina_|wandb_v1_", _URL_SAFE + "{24,}"),
    _prefixed("AIza", _URL_SAFE + "{30,}"),
    _prefixed("AQ.Ab", _URL_SAFE + "{30,}"),
    _prefixed("ABSK|bedrock-api-key-", _BASE64 + "{40,}=*"),
)

_CLOUDS = (
    _prefixed("AKIA|ASIA|ABIA|ACCA", f"[A-Z0-9]{{16}}(?!{_ALNUM})"),
    _prefixed("IQoJb3JpZ2lu|FwoGZXIvYXdz|FQoGZXIvYXdz", "[A-Za-z0-9+/%]{40,}=*"),
    _prefixed("ya29.", r"[\w.-]{19,}[\w-]"),
    _prefixed("GOCSPX-|1//0", _URL_SAFE + "{24,}"),
    # Azure: Entra client secrets, then keys with a signature inside
    Shape("7Q~|8Q~", r"[\w~.-]{3}[78]Q~[\w~.-]{31,34}", lead=3),
    Shape("JQQJ9", f"{_ALNUM}{{52}}JQQJ9{_ALNUM}{{19,}}=*", lead=52),
    Shape("+ASt", rf"{_BASE64}{{76}}\+ASt{_BASE64}{{6}}==", lead=76),
    _prefixed("LTAI", f"{_ALNUM}{{12,20}}(?!{_ALNUM})"),
    _prefixed("dop_v1_|doo_v1_|dor_v1_|dapi|sbp_", "[a-f0-9]{32,}"),
    _prefixed(
        "hvs.|hvb.|hvr.|HRKU-|sb_secret_|nfp_|fo1_|tskey-|pscale_|dp.pt.", _URL_SAFE + "{22,}"
    ),
    _prefixed("vcp_|vci_|vca_|vcr_|vck_|cfk_|cfut_|cfat_|rnd_", _ALNUM + "{24,}"),
    _prefixed("sha256~", _URL_SAFE + "{43}"),  # OpenShift
    _prefixed("fm2_", _BASE64 + "{100,}=*"),
    _prefixed("dp.st.", r"(?:[\w-]{2,35}\.)?" + _ALNUM + "{40,}"),
    Shape(".atlasv1.", rf"{_ALNUM}{{14}}\.atlasv1\.[\w=-]{{60,}}", lead=14),
)

_SERVICES = (
    _prefixed("ghp_|gho_|ghu_|ghs_|ghr_|npm_", _ALNUM + "{20,}"),
    _prefixed("github_pat_|dckr_pat_|dckr_oat_|pypi-AgE|figd_|xkeysib-", _URL_SAFE + "{20,}"),
    _prefixed("glpat-|gldt-|glrt-|glptt-|gloas-|glcbt-", r"[\w-]{20,}(?:\.\w\w\.\w{9})?"),
    _prefixed("xoxb-|xoxp-|xoxa-|xoxr-|xoxs-|xoxc-|xoxe-|xapp-", r"\d[\w-]{9,}", bool),
    _prefixed("sk_live_|sk_test_|rk_live_|rk_test_", _ALNUM + "{10,}", bool),
    _prefixed("sk_|rubygems_|shpat_|shpss_|shpca_|shppa_|sntryu_|pul-", "[a-f0-9]{32,}"),
    _prefixed("whsec_|glc_|sntrys_|ops_eyJ", r"[\w+/]{24,}=*"),
    _prefixed("ntn_|secret_|lin_api_|phx_", _ALNUM + "{40,}"),
    _prefixed("ATATT3|ATCTT3", r"[\w=-]{40,}"),
    _prefixed("glsa_|sq0atp-|sq0csp-|NRAK-|PMAK-|AGE-SECRET-KEY-1", _URL_SAFE + "{22,}"),
    _prefixed("SG.", r"[\w-]{16,32}\.[\w-]{16,}"),
    _prefixed("pat-na1-|pat-na2-|pat-eu1-", "[a-f0-9-]{36}"),
    _prefixed("key-", f"[a-f0-9]{{32}}(?!{_ALNUM})"),
    _prefixed("AKCp|cmVmdGtu", _ALNUM + "{50,}"),  # Artifactory
    Shape("EAA", f"(?<![+/])EAA[B-Z]{_ALNUM}{{140,}}"),  # Meta
    _prefixed("sl.", r"(?:u\.)?[\w=-]{130,}"),  # Dropbox
    _prefixed("dt0c01.", r"\w{24}\.\w{64}"),  # Dynatrace
    Shape(":AA", r"(?:bot)?(\d{8,10}:AA[\w-]{32,})", lead=13),  # Telegram
    Shape("hooks.slack.com/", r"hooks\.slack\.com/[a-z]{1,12}/([\w/]{20,})"),
    Shape("/api/webhooks/", r"/api/webhooks/\d{15,22}/([\w-]{40,})"),  # Discord
)

_PEM_LABEL = r"[A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
# Headers, then base64 in lines or words, over real or escaped line breaks.
_PEM_GAP = r"(?:[\s\"',>]|\\+[nr])"
_PEM_BODY = (
    rf"(?:{_PEM_GAP}++(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\]{{0,100}}+)*+"
    rf"(?:(?:[^-]|-(?!----))*+-----END {_PEM_LABEL}|(?:{_PEM_GAP}*+[\w+/=]{{16,}}+)++)"
)

_SYNTAXES = (
    Shape("eyJ", r"eyJ[\w-]{8,}+(?:\.[\w-]*+\.[\w-]*+(?:\.[\w-]{8,}+\.[\w-]{8,}+)?)?", _is_jwt),
    Shape("-----BEGIN ", f"-----BEGIN {_PEM_LABEL}{_PEM_BODY}"),
    Shape("bearer ", r"(?i:bearer) {1,8}([\w.~+/|:-]{5,}[\w~+/-]=*)", _not_a_word),
    Shape("basic ", rf"(?i:basic) {{1,8}}({_BASE64}{{4,}}=*)", _is_basic_pair),
    Shape(
        "://",
        rf"://[^\s:/?#\[{_QUOTES}]{{0,256}}+:(?!\d{{1,5}}[/?#,;'])"
        rf"((?:[^\s\"/@]|/(?!/)){{1,2048}}+(?:@[^\s/?,;@{_QUOTES}]{{0,64}}+(?=@))*)@",
        _not_a_stand_in,
    ),
    Shape("://", r"://([\w-]{20,256}+):?@", values.looks_generated),
    Shape("@tcp(", r"\w{1,32}:([^\s:\"']{1,64})@tcp\(", _not_a_stand_in, lead=96),
    Shape(
        " -u | --user ",
        rf" (?:-u|--user) [{_QUOTES}]?[\w.@-]{{1,64}}+:(?!\d{{1,5}}\s|\$)([^\s{_QUOTES}]{{3,}})",
        _not_a_stand_in,
    ),
    Shape(
        "password |passphrase |secret |token |api key ",
        r"(?i:password|passphrase|secret|token|api key) (?:(?:is|was|to|is now) )?"
        rf"[{_QUOTES}]?([^\s{_QUOTES}(\[<=:]{{7,200}}[^\s{_QUOTES}.,;:()\[\]<=])(?![\w(=])",
        _not_a_word_or_name,
    ),
)

SHAPES = _MODEL_PROVIDERS + _CLOUDS + _SERVICES + _SYNTAXES
