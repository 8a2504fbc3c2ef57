"""Builds XML and HTML as trees, so that users' text cannot become markup."""

from xml.etree.ElementTree import Element, SubElement

from dockerlanes.text import plain


def add(parent: Element, tag: str, text: str = "", /, **attributes: str) -> Element:
    """In attribute names, `class_` stands for `class` and `data_key` for `data-key`."""
    element = SubElement(parent, tag)
    element.text = plain(text)
    for name, value in attributes.items():
        element.set(name.rstrip("_").replace("_", "-"), plain(value))
    return element
