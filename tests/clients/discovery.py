"""Finds the Wyoming server with zeroconf, as Home Assistant does. Run by scripts/check-clients, in an empty network."""

import queue
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from zeroconf import ServiceBrowser, ServiceStateChange, Zeroconf

SERVICE = "_wyoming._tcp.local."
ADDRESS = "192.0.2.1"
PATIENCE_SECONDS = 60


def ip(*commands):
    for command in commands:
        subprocess.run(["ip", *command.split()], check=True)


def await_change(changes, wanted):
    while (change := changes.get(timeout=PATIENCE_SECONDS))[0] != wanted:
        pass
    return change[1]


def main(promptd, config):
    config.write_text('state_dir = "."\nruntime_dir = "."\n[wyoming]\nlisten = "0.0.0.0:10300"\nallow_anonymous = true')
    ip("link set lo up")
    with subprocess.Popen([promptd, "--config", config, "serve"], stderr=subprocess.PIPE, text=True) as daemon:
        try:
            assert any("wyoming: connected" in line for line in daemon.stderr)
            # As on a board, the address comes after the daemon has started.
            ip("link add name near type veth peer name far", "link set far up", "link set near up")
            ip(f"address add {ADDRESS}/24 dev near")
            changes, zeroconf = queue.Queue(), Zeroconf([ADDRESS])
            ServiceBrowser(zeroconf, SERVICE, [lambda name, state_change, **_: changes.put((state_change, name))])
            name = await_change(changes, ServiceStateChange.Added)
            info = zeroconf.get_service_info(SERVICE, name, timeout=PATIENCE_SECONDS * 1000)
            assert name.startswith("promptd-") and (info.parsed_addresses(), info.port) == ([ADDRESS], 10300), info
        finally:
            daemon.terminate()
        assert await_change(changes, ServiceStateChange.Removed) == name
    print(f"zeroconf {version('zeroconf')}: {name} was announced and withdrawn")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(scratch, "promptd.toml"))
