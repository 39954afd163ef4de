"""Made-up credentials. They are built at run time, so that secret scanners pass this folder."""

import base64
import json
import random
import string

_random = random.Random(0)

ALNUM = string.ascii_letters + string.digits
URL_SAFE = ALNUM + "-_"
BASE64 = ALNUM + "+/"
HEX = "0123456789abcdef"


def chars(count, alphabet=ALNUM):
    return "".join(_random.choices(alphabet, k=count))


def _jwt_part(claims):
    return base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=")


PEM_LINES = [chars(64, BASE64) for _ in range(5)] + [chars(6) + "=="]


def pem(label="RSA PRIVATE KEY", newline="\n"):
    return newline.join([f"-----BEGIN {label}-----", *PEM_LINES, f"-----END {label}-----"])


KEYS = {
    "openai": "sk-" + chars(48),
    "openai project": "sk-proj-" + chars(156, URL_SAFE),
    "anthropic": "sk-ant-" + "api03-" + chars(93, URL_SAFE) + "AA",
    "openrouter": "sk-or-" + "v1-" + chars(64, HEX),
    "deepseek": "sk-" + chars(32, HEX),
    "groq": "gsk_" + chars(52),
    "xai": "xai-" + chars(80),
    "gemini": "AIza" + chars(35, URL_SAFE),
    "hugging face": "hf_" + chars(34, string.ascii_letters),
    "perplexity": "pplx-" + chars(48),
    "replicate": "r8_" + chars(37),
    "cerebras": "csk-" + chars(48, ALNUM.lower()),
    "nvidia": "nvapi-" + chars(64, URL_SAFE),
    "langsmith": "lsv2_pt_" + chars(32, HEX) + "_" + chars(10, HEX),
    "wandb": "wandb_v1_" + chars(77),
    "bedrock": "ABSK" + chars(127, BASE64) + "=",
    "aws": "AKIA" + chars(16, string.ascii_uppercase + "234567"),
    "aws session": "IQoJb3JpZ2lu" + chars(700, BASE64),
    "google oauth": "ya29." + chars(200, URL_SAFE),
    "google client": "GOCSPX-" + chars(28, URL_SAFE),
    "entra": chars(3) + "8Q~" + chars(34),
    "azure": chars(52) + "JQQJ9" + chars(27),
    "azure storage": chars(76, BASE64) + "+ASt" + chars(6) + "==",
    "digitalocean": "dop_v1_" + chars(64, HEX),
    "cloudflare": "cfut_" + chars(48),
    "vercel": "vcp_" + chars(24),
    "databricks": "dapi" + chars(32, HEX),
    "vault": "hvs." + chars(95, URL_SAFE),
    "terraform": chars(14) + ".atlasv1." + chars(67),
    "github": "ghp_" + chars(36),
    "github fine-grained": "github_pat_" + chars(22) + "_" + chars(59),
    "gitlab": "glpat-" + chars(20, URL_SAFE),
    "npm": "npm_" + chars(36),
    "pypi": "pypi-AgE" + chars(150, URL_SAFE),
    "slack": "xoxb-" + "-".join([chars(12, string.digits), chars(13, string.digits), chars(24)]),
    "stripe": "sk_live_" + chars(99),
    "stripe webhook": "whsec_" + chars(32),
    "shopify": "shpat_" + chars(32, HEX),
    "sendgrid": "SG." + chars(22, URL_SAFE) + "." + chars(43, URL_SAFE),
    "notion": "ntn_" + chars(46),
    "atlassian": "ATATT3" + chars(186, URL_SAFE),
    "telegram": chars(10, "123456789") + ":AA" + chars(33, URL_SAFE),
    "jwt": ".".join([_jwt_part({"alg": "HS256"}), _jwt_part({"sub": "1"}), chars(43, URL_SAFE)]),
}
