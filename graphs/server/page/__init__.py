"""The page on which one can hold a conversation. It is sent as one document, which asks for no other."""

import base64
import hashlib
from importlib.resources import files

from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader


def page_response(details: bool) -> HTMLResponse:
    script = (files(__name__) / "page.js").read_text(encoding="utf-8")
    template = Environment(loader=PackageLoader(__name__, "."), autoescape=True).get_template("page.html")
    allowed = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{allowed}'; connect-src 'self'"
    )
    headers = {
        "Content-Security-Policy": f"{policy}; frame-ancestors 'none'",
        "Referrer-Policy": "no-referrer",
    }
    return HTMLResponse(template.render(script=script, details=details), headers=headers)
