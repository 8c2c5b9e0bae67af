"""Selection of a Fast DDS profile for large frames. It imports only the standard library."""

import atexit
import os
import shutil
import socket
import tempfile
import xml.etree.ElementTree as ET
from contextlib import suppress
from pathlib import Path

from uw_enhance.paths import get_bundled_path

# Fast DDS 3 renamed the variable, and Jazzy has version 2.
PROFILE_VARIABLES = ("FASTDDS_DEFAULT_PROFILES_FILE", "FASTRTPS_DEFAULT_PROFILES_FILE")
# The free shared memory that each profile requires, including a segment for the camera driver.
PROFILE_MIN_BYTES = {"config/fastdds.xml": 300 << 20, "config/fastdds_small.xml": 32 << 20}
_SHARED_MEMORY = Path("/dev/shm")
_DISCOVERY_RANGE = "ROS_AUTOMATIC_DISCOVERY_RANGE"
_LOCALHOST_PEER_COUNT = 32  # rmw_fastrtps's number of processes per host in the LOCALHOST range


def _has_package(name: str) -> bool:
    prefixes = os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep)
    return any(Path(prefix, "share", name).is_dir() for prefix in prefixes)


def _is_version_3() -> bool:
    return _has_package("fastdds") and not _has_package("fastrtps")


def get_effective_variables() -> tuple[str, ...]:
    """Return the `PROFILE_VARIABLES` that the sourced ROS reads, the preferred one first."""
    return PROFILE_VARIABLES if _is_version_3() else PROFILE_VARIABLES[1:]


def get_profile_variable() -> str:
    """Return the variable that the sourced Fast DDS reads. Version 3 warns about the old one."""
    return get_effective_variables()[0]


def find_user_configuration() -> str | None:
    """Return the variable or file with which the user configured Fast DDS's transports, if any."""
    for variable in (*get_effective_variables(), "FASTDDS_BUILTIN_TRANSPORTS"):
        if os.environ.get(variable):
            return f"{variable}={os.environ[variable]}"
    default_file = f"DEFAULT_{'FASTDDS' if _is_version_3() else 'FASTRTPS'}_PROFILES.xml"
    return default_file if Path(default_file).exists() else None


def get_free_shared_memory() -> int:
    """Return the free space in `/dev/shm`, in bytes."""
    return shutil.disk_usage(_SHARED_MEMORY).free if _SHARED_MEMORY.is_dir() else 0


def select_profile(free_bytes: int) -> Path | None:
    """Return the largest bundled profile that fits in `free_bytes` of shared memory, if any."""
    names = [name for name, min_bytes in PROFILE_MIN_BYTES.items() if free_bytes >= min_bytes]
    return get_bundled_path(names[0]) if names else None


def find_bundled_profile() -> Path | None:
    """Return the bundled profile that the user has set, or else that the node selects, if any."""
    if not find_user_configuration():
        return select_profile(get_free_shared_memory())
    configured = Path(os.environ.get(get_profile_variable(), "")).resolve()
    profiles = map(get_bundled_path, PROFILE_MIN_BYTES)
    return next((path for path in profiles if path.resolve() == configured), None)


def load_profile(path: Path) -> ET.Element:
    """Return the root of the profile at `path`, to modify for `set_temporary_profile`."""
    ET.register_namespace("", "http://www.eprosima.com")
    return ET.parse(path).getroot()


def set_temporary_profile(root: ET.Element) -> None:
    """Write the profile `root` to a file that is deleted at exit, and set the variable to it."""
    descriptor, path = tempfile.mkstemp(".xml", "uw_enhance-")
    atexit.register(Path(path).unlink, missing_ok=True)
    with open(descriptor, "wb") as file:
        file.write(ET.tostring(root))
    os.environ[get_profile_variable()] = path


def configure_environment() -> None:
    """Select the bundled profile unless the user has set another. Call it before `rclpy.init`.

    The profile's UDP transport is made non-blocking, for `SendQueueGuard`. For the LOCALHOST
    discovery range, rmw_fastrtps would add a second, blocking transport, so that range is replaced
    by profile settings with the same effect.
    """
    if not (profile := find_bundled_profile()):
        return
    os.environ[get_profile_variable()] = str(profile)
    root = load_profile(profile)
    add_udp_setting(root, "<non_blocking_send>true</non_blocking_send>")
    has_known_version = _has_package("fastdds") or _has_package("fastrtps")
    has_other_discovery = any(map(os.environ.get, ("ROS_DISCOVERY_SERVER", "ROS_LOCALHOST_ONLY")))
    is_localhost = os.environ.get(_DISCOVERY_RANGE) == "LOCALHOST"
    replaces_range = is_localhost and has_known_version and not has_other_discovery
    with suppress(OSError):  # no temporary directory, or a peer with no address, which rmw reports
        if replaces_range:
            peers = filter(None, os.environ.get("ROS_STATIC_PEERS", "").split(";"))
            _limit_discovery(root, ["127.0.0.1", *map(socket.gethostbyname, peers)])
        set_temporary_profile(root)
        if replaces_range:
            os.environ[_DISCOVERY_RANGE] = "SYSTEM_DEFAULT"


def add_udp_setting(root: ET.Element, xml: str) -> None:
    """Add the element `xml` to the UDP transport of the profile `root`."""
    for transport in root.iterfind(".//{*}transport_descriptor[{*}type='UDPv4']"):
        transport.append(ET.fromstring(xml))


def _limit_discovery(root: ET.Element, addresses: list[str]) -> None:
    """Replace multicast discovery in the profile `root` by unicast to IPv4 `addresses`."""
    add_udp_setting(root, f"<maxInitialPeersRange>{_LOCALHOST_PEER_COUNT}</maxInitialPeersRange>")
    locator = "<locator><udpv4><address>{}</address></udpv4></locator>"
    builtin = ET.fromstring(
        "<builtin><metatrafficUnicastLocatorList><locator/></metatrafficUnicastLocatorList>"
        f"<initialPeersList>{''.join(map(locator.format, addresses))}</initialPeersList></builtin>"
    )
    for rtps in root.iterfind(".//{*}participant/{*}rtps"):
        rtps.append(builtin)


def describe_transport_fix() -> str:
    """Return the instruction that stops the loss of large best-effort frames."""
    assignment = f"{get_profile_variable()}={get_bundled_path('config/fastdds.xml')}"
    return f"start the camera driver with the DDS profile ({assignment}), or with reliable QoS"
