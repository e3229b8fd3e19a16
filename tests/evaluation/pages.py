"""Read what a page holds, without a browser."""

import base64
import json
import re

import numpy as np

AWKWARD = '=1+1 </script><!--<blink>"$\\frac{a}_%&</blink>'


def data_of(path):
    return json.loads(re.search(r'application/json">(.*?)</script>', path.read_text(encoding="utf-8"))[1])


def unpack(data, packed):
    """{source: {quantity: [T]}}."""
    runs = np.frombuffer(base64.b64decode(packed["values"]), "<f4").reshape(len(data["columns"]), -1)
    sources = {}
    for (source, quantity), values in zip(data["columns"], runs):
        sources.setdefault(source, {})[quantity] = values.astype(float) + packed["offsets"].get(quantity, 0)
    return sources


def summary_of(folder):
    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    return json.loads((folder / "metrics.json").read_text(), parse_constant=refuse)
