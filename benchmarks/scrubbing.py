"""The scrubber's CPU time on 1 MB and 10 MB of text that nearly holds credentials.

Run `python -m benchmarks.scrubbing`. Time is linear if the ratio is near 10.
"""

import time

from turnwire.scrubbing import Secrets

# An opening, and what is repeated after it.
NEAR_MATCHES = [
    ("", "token=/home/ann/"),
    ("", "password="),
    ("", "Bearer "),
    ("", ":key>"),
    ("", "_eyJaaaaaaaa"),
    ("", "eyJaaaaaaaa."),
    ("", "sk-a-"),
    ("", "://a:"),
    ("", "?sig=&"),
    ("", 'tokens:["",'),
    ("", "-----BEGIN " + "PRIVATE KEY-----"),
    ("[", '{"api_key":'),
    ('password="', "\\"),
    ("password: a", " "),
]


def seconds(opening: str, repeated: str, size: int) -> float:
    text = opening + repeated * (size // len(repeated))
    secrets = Secrets(remembered=[repeated * 9 + "!" * 8])
    began = time.process_time()
    secrets.scrub(text)
    return time.process_time() - began


if __name__ == "__main__":
    print("| Text | 1 MB, s | 10 MB, s | Ratio |\n|---|---|---|---|")
    for opening, repeated in NEAR_MATCHES:
        small, large = (seconds(opening, repeated, size) for size in (10**6, 10**7))
        print(f"| `{opening}{repeated}…` | {small:.3f} | {large:.2f} | {large / small:.1f} |")
