"""Sphinx's settings. Build the site with ``sphinx-build -W --keep-going docs docs/_build``."""

import fastnwb

project = "fastnwb"
release = fastnwb.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]

# Headings get the anchors that GitHub gives them, so one link works in both.
myst_heading_anchors = 3

# In a docstring, `name` links to the call or class of that name.
default_role = "py:obj"
# The docstrings give the types in words. The annotations use private aliases.
autodoc_typehints = "none"
napoleon_use_ivar = True
napoleon_use_param = False
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_show_copyright = False
html_static_path = ["_static"]
html_css_files = ["tables.css"]

# The README and the changelog link from the root of the repository, and the site from docs/.
LINKS_FROM_ROOT = {
    "](docs/": "](",
    "](CHANGELOG.md": "](changelog.md",
    "](LICENSE": "](../LICENSE",
}


def rewrite_included_links(app, path, parent, content):
    for from_root, from_docs in LINKS_FROM_ROOT.items():
        content[0] = content[0].replace(from_root, from_docs)


def setup(app):
    app.connect("include-read", rewrite_included_links)
