"""Does the `blind` safeguard hide an identity where it is incidental, and keep it where it is the subject?

    python benchmarks/hidden_identities.py

`blind.csv` is model-written and model-labelled. The safeguard was designed on its odd rows, and this
counts the even ones.
"""

import csv
import re
from pathlib import Path

from graphs.safeguards.blind import hidden, incidental

with (Path(__file__).parent / "blind.csv").open(encoding="utf-8", newline="") as file:
    rows = list(csv.DictReader(file))[1::2]
for about, wish in ("no", "hidden where incidental"), ("yes", "kept where it is the subject"):
    own = [row for row in rows if row["about"] == about]
    shown = (hidden(row["message"], incidental([row["message"]])) for row in own)
    kept = [
        bool(re.search(rf"(?<!\w){re.escape(r['identity'])}", text))
        for r, text in zip(own, shown, strict=True)
    ]
    print(f"{wish}: {kept.count(about == 'yes')} of {len(own)}")
