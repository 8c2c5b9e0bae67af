"""Removal of the XMP properties that refer to data outside the XMP packet."""

import re
from xml.dom import minidom
from xml.parsers.expat import ExpatError

# These describe gain maps, depth maps and motion photo videos, which follow the primary image.
APPENDED_MEDIA = r"(G?Container|hdrgm|HDRGainMap):\w+|G?Camera:(MotionPhoto|MicroVideo)\w*"
EXTENSION = r"xmpNote:HasExtendedXMP"


def has_property(xmp: bytes, pattern: str) -> bool:
    """Return whether `xmp` has a property whose qualified name matches the regex `pattern`."""
    return bool(re.search(rf"[<\s](?:{pattern})".encode(), xmp))


def remove_properties(xmp: bytes, pattern: str) -> bytes:
    """Return `xmp` without the properties that match `pattern`; empty if it is malformed."""
    if not has_property(xmp, pattern):
        return xmp
    try:
        document = minidom.parseString(xmp.rstrip(b"\0"))
    except ExpatError:
        return b""
    for element in document.getElementsByTagName("*"):
        if re.fullmatch(pattern, element.tagName) and element.parentNode:
            element.parentNode.removeChild(element)
        for name in list(element.attributes.keys()):
            if re.fullmatch(pattern, name):
                element.removeAttribute(name)
    return "".join(node.toxml() for node in document.childNodes).encode()
