"""Firefox and WebKit over W3C WebDriver, since Playwright drives only its own builds of them.

Firefox needs `firefox-esr` and `geckodriver` on PATH. WebKit needs Debian's webkit2gtk-driver and
xvfb. A test is skipped if a program is missing.
"""

import base64
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import pytest
from workbench.client import TIMEOUT_SECONDS, wait_until

WINDOW_SIZE = {"width": 1280, "height": 1000}

# Without DNS, only an IP address that a test gives can be reached.
_FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,  # no DNS over HTTPS
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "toolkit.telemetry.enabled": False,
    "app.normandy.enabled": False,
    "app.shield.optoutstudies.enabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",  # turns Remote Settings off
}
# The code points that the WebDriver specification assigns to keys.
_WEBDRIVER_KEYS = {
    "Backspace": "\ue003",
    "Tab": "\ue004",
    "Enter": "\ue006",
    "Shift": "\ue008",
    "Control": "\ue009",
    "Escape": "\ue00c",
    "Space": "\ue00d",
    "PageDown": "\ue00f",
    "Home": "\ue011",
    "ArrowRight": "\ue014",
}


class WebDriverPage:
    """A subset of Playwright's `Page`. Selectors are CSS, and scripts are JavaScript functions."""

    def __init__(self, client, capabilities):
        self._client = client
        self._session_path = "/session"
        session = self._send("POST", "", capabilities={"alwaysMatch": capabilities})
        self._session_path += f"/{session['sessionId']}"
        self._send("POST", "/timeouts", implicit=1000 * TIMEOUT_SECONDS)
        self._send("POST", "/window/rect", **WINDOW_SIZE)
        self.keyboard = self  # It has `press` and `type`.

    def goto(self, url):
        self._send("POST", "/url", url=url)

    def reload(self):
        self._send("POST", "/refresh")

    def evaluate(self, script, arg=None):
        return self._send(
            "POST", "/execute/sync", script=f"return ({script})(...arguments)", args=[arg]
        )

    def wait_for_function(self, script, arg=None):
        wait_until(lambda: self.evaluate(script, arg))

    def click(self, selector):
        (element_id,) = self._send(
            "POST", "/element", using="css selector", value=selector
        ).values()
        self._send("POST", f"/element/{element_id}/click")

    def press(self, shortcut):
        keys = [_WEBDRIVER_KEYS.get(key, key) for key in shortcut.split("+")]
        actions = [{"type": "keyDown", "value": key} for key in keys]
        actions += [{"type": "keyUp", "value": key} for key in reversed(keys)]
        self._send("POST", "/actions", actions=[{"type": "key", "id": "keys", "actions": actions}])

    def type(self, text):
        for character in text:
            self.press(character)

    def screenshot(self, path):
        Path(path).write_bytes(base64.b64decode(self._send("GET", "/screenshot")))

    def pdf(self, path):
        """Print the page. WebKit's driver does not implement this."""
        Path(path).write_bytes(base64.b64decode(self._send("POST", "/print", background=True)))

    def close(self):
        self._send("DELETE", "")

    def _send(self, method, path, **body):
        response = self._client.request(
            method, self._session_path + path, json=body if method == "POST" else None
        )
        assert response.is_success, response.text
        return response.json()["value"]


@contextmanager
def open_other_browser(engine):
    """Yield a `WebDriverPage` in "firefox" or "webkit"."""
    with socket.create_server(("127.0.0.1", 0)) as unused_socket:
        port = unused_socket.getsockname()[1]
    with ExitStack() as stack:

        def start_process(name, *arguments, **options):
            process = subprocess.Popen([_find_program(name), *arguments], text=True, **options)
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        if engine == "firefox":
            firefox_options = {
                "binary": _find_program("firefox-esr"),
                "args": ["-headless"],
                "prefs": _FIREFOX_PREFERENCES,
                "env": {"MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"},  # allows services.settings.server
            }
            capabilities = {"moz:firefoxOptions": firefox_options}
            start_process("geckodriver", f"--port={port}")
        else:
            # With -displayfd, Xvfb prints a free display's number once it is ready.
            arguments = ["-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "1400x1200x24"]
            display = start_process("Xvfb", *arguments, stdout=subprocess.PIPE)
            environment = os.environ | {
                "DISPLAY": f":{display.stdout.readline().strip()}",
                "WEBKIT_DISABLE_COMPOSITING_MODE": "1",  # There is no GPU.
            }
            capabilities = {}
            start_process("WebKitWebDriver", f"--port={port}", env=environment)

        client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=None, trust_env=False)
        stack.enter_context(client)

        def is_driver_ready():
            with suppress(httpx.ConnectError):
                return client.get("/status").is_success

        wait_until(is_driver_ready)
        page = WebDriverPage(client, capabilities)
        stack.callback(page.close)
        yield page


def _find_program(name):
    return shutil.which(name) or pytest.skip(f"needs {name} on PATH")
