"""What is hidden and remembered, and what is left alone."""

import base64
import json

import pytest

from tests.scrubbing.samples import BASE64, HEX, KEYS, PEM_LINES, chars, pem
from turnwire.scrubbing import REDACTED, Secrets

PASSWORD = "tr0ub4dor-" + chars(6)
TOKEN = chars(40)
UUID = "3f2b8c1e-7a4d-4e9b-b6c5-0d1e2f3a4b5c"
COMMIT = chars(40, HEX)


def scrub(text):
    secrets = Secrets()
    return secrets.scrub(text), secrets.take_learned()


@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
def test_a_key_is_known_by_its_shape(key):
    for around in ["§", "Rejected: §. Try again", "é§é", "(§)", r"b'one\n§\n'", '{"a": "1\\n§"}']:
        assert scrub(around.replace("§", key)) == (around.replace("§", REDACTED), [key])


# § is where the secret stands.
FORMS = [
    "DB_PASSWORD=§",
    "export PGPASSWORD='§'\nexport PGUSER=app",
    'A=1\r\nSECRET_KEY_BASE="§"\r\nB=2',
    "DB_PASS=§ # rotate monthly",
    "MYSQL_PWD=§ mysql -h db",
    "\ufeffpassword = §\nuser = app",
    "spring.datasource.password=§",
    "db:\n  password: §\n  port: 5432",
    "db:\n  password: |\n    §\n  port: 5432",
    "- name: DB_PASSWORD\n  value: §\n- name: DB_HOST\n  value: localhost",
    "db:\n  password:\n    §\n  port: 5432",
    "level=info api_key=§ user=ann",
    "Server=db;User Id=sa;Password=§;Initial Catalog=shop",
    "AccountName=shop;AccountKey=§;EndpointSuffix=core.windows.net",
    "jdbc:postgresql://db/shop?user=app&password=§&ssl=true",
    "postgresql://app:§@db.example.com:5432/shop",
    "redis://:§@cache:6379/0",
    "see https://ann:§@example.com/a@b, or mail ann@example.com",
    "app:§@tcp(db:3306)/shop",
    "https://example.com/a?X-Amz-Expires=60&X-Amz-Signature=§&x=1",
    "https://example.com/a?sv=2024&amp;sig=§",
    "https://example.com/a?Expires=1&Signature=§&Key-Pair-Id=K2",
    "https://example.com/#access_token=§&state=1",
    "GET /a HTTP/1.1\r\nX-Api-Key: §\r\nHost: example.com",
    "curl -H 'Authorization: §' example.com",
    "curl -u ann:§ example.com",
    "sent Bearer § and got 401",
    "tool --password § --verbose",
    "tool --api-key=§",
    "Command '['tool', '--token', '§']' returned non-zero exit status 1.",
    "{'user': 'ann', 'password': '§'}",
    "{b'password': b'§'}",
    "Config(user='ann', api_key='§', retries=3)",
    "Config{User:ann Password:§ Port:1}",
    "[('Host', 'example.com'), ('X-Auth-Token', '§')]",
    "os.environ['API_KEY'] = '§'",
    'password: str = "§"',
    'token := "§"',
    "'password' => '§',",
    "{ clientSecret: `§` }",
    "<user>ann</user><password>§</password>",
    '<add key="ApiKey" value="§"/>',
    '<input name="password" value="§">',
    "**Password:** §",
    "Your API key: §",
    "The password is §.",
    "machine example.com login ann password §",
    'HTTP 401: {"error": {"apiKey": "§"}}',
    r'body="{\"password\": \"§\", \"n\": 1}" status=400',
    r'{"log": "{\"password\":\"§',
    '{"a": 1}\n{"refresh_token": "§"}\n',
    r"b'A=1\nAPI_KEY=§\nB=2\n'",
    '{\n    "password":   "§"\n}',
    '{"password": "§", "password": ""}',
    '{"Name": "/prod/db/password", "Type": "SecureString", "Value": "§"}',
    '[{"value": "§", "name": "API_TOKEN"}, {"value": "eu-west-1", "name": "REGION"}]',
    '{"headers": [["authorization", "§"]]}',
    '{"user[password]": "§"}',
    '{"argv": ["tool", "--password", "§"]}',
]


@pytest.mark.parametrize("form", FORMS)
def test_a_secret_is_known_by_its_place(form):
    assert scrub(form.replace("§", PASSWORD)) == (form.replace("§", REDACTED), [PASSWORD])


@pytest.mark.parametrize(
    "form",
    [
        "MAILER_KEY=§",
        '{"key": "§"}',
        '{"API_KEY_OPENAI": "§"}',
        '{"auth": {"kind": "static", "value": "§"}}',
        '{"tokens": ["§"]}',
        "https://§@example.com/repo.git",
        "https://example.com/callback?code=§&state=1",
        "https://hooks.slack.com/services/§",
    ],
)
def test_under_a_vague_name_only_a_generated_value_is_secret(form):
    assert scrub(form.replace("§", TOKEN)) == (form.replace("§", REDACTED), [TOKEN])
    assert scrub(form.replace("§", "order-history")) == (form.replace("§", "order-history"), [])


NAMES = """password Password PASSWORD passwd db_pass pwd userPassword password2 new_password
    passphrase secret client_secret clientSecret SecretString api_key apiKey APIKey X-API-Key apikey
    api.key SecretAccessKey aws_secret_access_key private_key client-key-data token accessToken
    id_token GITHUB_TOKEN _authToken Authorization Proxy-Authorization Set-Cookie credentials
    Ocp-Apim-Subscription-Key webhook_secret password_b64 JSESSIONID"""


@pytest.mark.parametrize("name", NAMES.split())
def test_a_secret_name_counts_in_any_style_at_any_depth(name):
    def nest(value):
        return {"a": [{"b": json.dumps({"c": json.dumps([{name: value, "n": 1}])})}]}

    assert json.loads(Secrets().scrub_json(nest('sw0rd"fish\\é'))) == nest(REDACTED)


@pytest.mark.parametrize("value", ["x", 1234, -1.5e30, ["one"], {"a": {"b": ["}", 1]}}, [1, 2]])
def test_any_value_under_a_secret_name_becomes_a_string(value):
    scrubbed = Secrets().scrub_json({"password": value, "next": 1})
    assert json.loads(scrubbed) == {"password": REDACTED, "next": 1}


@pytest.mark.parametrize(
    "password", ["p@ss/w0rd#1", "a&b;c,d(e)f9", "correct horse battery staple", "пароль-пароль"]
)
@pytest.mark.parametrize("form", ["password: §\nuser: ann", "PASSWORD='§'", '{"password": "§"}'])
def test_a_password_is_taken_whole(form, password):
    assert scrub(form.replace("§", password)) == (form.replace("§", REDACTED), [password])


@pytest.mark.parametrize("password", ["p@ssw0rd#1", "ab/cd+ef=gh", "p%40ssw0rd"])
def test_a_url_password_may_hold_punctuation(password):
    assert scrub(f"amqp://app:{password}@mq/vhost")[0] == f"amqp://app:{REDACTED}@mq/vhost"


@pytest.mark.parametrize("label", ["PRIVATE KEY", "OPENSSH PRIVATE KEY", "PGP PRIVATE KEY BLOCK"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", r"\n", " "])
def test_a_private_key_is_hidden_and_each_line_remembered(label, newline):
    secrets = Secrets()
    assert secrets.scrub(f"key:\n{pem(label, newline)}\ndone") == f"key:\n{REDACTED}\ndone"
    assert secrets.redact(f"it has {PEM_LINES[2]}") == f"it has {REDACTED}"


def test_a_password_is_hidden_though_a_sentence_follows():
    assert scrub("Password: swordfish for the admin") == (f"Password: {REDACTED} for the admin", [])


def test_a_private_key_that_was_cut_off_is_hidden():
    assert scrub(pem()[:190])[0] == REDACTED


BASIC = base64.b64encode(f"ann:{PASSWORD}".encode()).decode()


@pytest.mark.parametrize(
    ("text", "part"),
    [
        (f"Authorization: Bearer {TOKEN}", TOKEN),
        (f"sent Basic {BASIC}", BASIC),
        (json.dumps({"Authorization": f"Basic {BASIC}"}), PASSWORD),
        (f"Set-Cookie: sid={TOKEN}; Path=/; Domain=example.com", TOKEN),
        (repr({"SecretString": json.dumps({"user": "ann", "password": PASSWORD})}), PASSWORD),
        (f'token = log_in(password="{PASSWORD}")', PASSWORD),
        ("Set-Cookie: session=plainletters; Domain=example.com", "plainletters"),
        ("sent Bearer very-plain-words", "very-plain-words"),
        ('{"password": "$wordfish"}', "$wordfish"),
        ("postgres://app:p%40ssw0rd@db", "p@ssw0rd"),
        (json.dumps({"credentials": {"user": "ann@example.com", "password": PASSWORD}}), PASSWORD),
        (json.dumps({"recovery_codes": ["1234-5678", "8765-4321"]}), "8765-4321"),
    ],
)
def test_the_part_that_a_model_would_quote_is_remembered(text, part):
    secrets = Secrets()
    assert part not in secrets.scrub(text)
    assert secrets.redact(f"{part} of ann@example.com") == f"{REDACTED} of ann@example.com"


def test_a_secret_is_hidden_wherever_else_it_stands():
    value = {"note": f"try {PASSWORD}", "id": 12345678, "password": PASSWORD, "secret": "12345678"}
    assert json.loads(Secrets().scrub_json(value)) == {
        "note": f"try {REDACTED}",
        **dict.fromkeys(["id", "password", "secret"], REDACTED),
    }


def test_a_key_is_found_across_the_edge_of_a_search_window():
    for padding in range(65_530, 65_538):
        assert scrub(" " * padding + KEYS["github"])[0].lstrip() == REDACTED


def test_escapes_do_not_conceal_a_key():
    escaped = "".join(f"\\u{ord(character):04x}" for character in KEYS["github"])
    assert scrub(f'["\\ud83d\\ude00 {escaped}!"]')[0] == f'["\\ud83d\\ude00 {REDACTED}!"]'


ORDINARY = [
    f"order {UUID} at commit {COMMIT}, image sha256:{chars(64, HEX)}",
    json.dumps({"id": UUID, "sha": COMMIT, "key": COMMIT, "etag": chars(32, HEX)}),
    json.dumps({"max_tokens": 4096, "total_tokens": 12345678, "token_count": 7, "tokens": 9}),
    json.dumps(dict.fromkeys(["next_page_token", "nextPageToken", "NextToken", "cursor"], TOKEN)),
    json.dumps(dict.fromkeys(["idempotency_key", "public_key", "partitionKey", "key_id"], TOKEN)),
    json.dumps({"token_type": "bearer", "secret_name": "db-main", "password_changed_at": "2026"}),
    json.dumps({"has_password": True, "password": None, "secret": "", "api_keys": []}),
    json.dumps({"author": "Ann Example", "passenger": "Bo", "bypass": "none", "monkey": "George"}),
    json.dumps({"key": "PROJ-1234", "Key": "reports/2026/Q1/summary_v2.pdf", "keywords": ["a"]}),
    json.dumps({"required": ["password", "email_address"], "tokens": ["hello", "world"]}),
    json.dumps({"hint": "Enter password: ", "next": "something else", "code": "E_NOT_FOUND"}),
    json.dumps({"image": chars(20_000, BASE64), "eos_token": "<|endoftext|>"}),
    "https://example.com:8080/@ann?page_token=abc12345678&code=US&key=title",
    "git@example.com:team/repo.git and ssh://git@example.com/repo",
    "The password is required. Your token has expired, and the secret is well-known.",
    "Invalid token: expired",
    "Error: password: must be at least 8 characters",
    "password: the one that you chose",
    "Unexpected token: identifier found near line 3",
    "Use Bearer authentication or Basic authentication, as the bearer of good news.",
    "The token endpoint/authorize accepts the password grant_type and secret SHA-256 hashes.",
    "task-management-system-overview uses sk-learn-pipelines-for-beginners in ASIA",
    "API_KEY=${API_KEY}\nPASSWORD=$DB_PASSWORD\nTOKEN=<your token>\nSECRET=********\nPASS=\nA=1",
    "token: ${{ secrets.GITHUB_TOKEN }}\npassword: {{ .Values.password }}",
    "Authorization: Bearer <token>",
    "postgres://app:${PASSWORD}@db and postgres://app:***@db",
    "PWD=/home/ann/project\nOLDPWD=/tmp\nSSH_AUTH_SOCK=/tmp/agent.1",
    "docker run -u 1000:1000 image; tool --password --verbose",
    "def login(user: str, password: str, token: Optional[str] = None):",
    "password = getpass()\ntoken = self.token\napi_key = os.environ['KEY']",
    "connect(api_key=settings.api_key)\ntoken = Keyword.Type\ntoken = parts[2]",
    "if password == other: pass\nif token:\n    continue",
    pem("CERTIFICATE"),
    pem("PUBLIC KEY"),
    "A key file starts with -----BEGIN " + "PRIVATE KEY----- and goes on.",
]


@pytest.mark.parametrize("text", ORDINARY, ids=lambda text: text[:50])
def test_ordinary_data_is_left_alone(text):
    assert scrub(text) == (text, [])


@pytest.mark.parametrize(
    "fields",
    [
        {"password": "required"},
        {"password": "must be at least 8 characters"},
        {"password": ["This field is required."]},
        {"password": {"type": "string", "description": "Chosen at sign-up"}},
        {"POSTGRES_PASSWORD": "postgres"},
        {"api_key": "your-api-key-here"},
        {"api_key": "xxxxxxxxxxxx"},
        {"token": "Ethereum"},
        {"client_secret": "client_secret"},
        {"password": "short12"},
    ],
    ids=str,
)
def test_a_doubtful_value_is_hidden_but_not_remembered(fields):
    scrubbed, learned = scrub(json.dumps(fields))
    assert (json.loads(scrubbed), learned) == (dict.fromkeys(fields, REDACTED), [])


@pytest.mark.parametrize(
    "line", ["connect(password=db_password)", "password = newPassword", "f(token: ApiToken, n)"]
)
def test_a_variable_in_source_code_is_not_remembered(line):
    assert scrub(line)[1] == []


@pytest.mark.parametrize("password", ["mysecretpassword", "blue.horse.river", "Hello(w0rld"])
@pytest.mark.parametrize("form", ["User=sa;Password=§;Port=1", "password: §\n", "PASSWORD=§"])
def test_a_password_that_resembles_code_is_still_a_password(form, password):
    assert scrub(form.replace("§", password)) == (form.replace("§", REDACTED), [password])
