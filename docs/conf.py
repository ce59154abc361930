"""Sphinx settings. `make docs` builds the manual; `make examples` runs the code in it."""

import re

import tdcfm

project = "tdcfm"
author = "The tdcfm authors"
copyright = author
release = tdcfm.__version__

extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.doctest",
    "sphinx.ext.napoleon",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build"]
html_theme = "furo"
html_title = "tdcfm"

myst_enable_extensions = ["colon_fence", "dollarmath"]
myst_heading_anchors = 3

default_role = "literal"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_preserve_defaults = True

# pytest runs the examples in docstrings. Those of the pages run here, in a folder of their own.
doctest_test_doctest_blocks = ""
doctest_global_setup = """
import os as _os, tempfile as _tempfile
_home, _scratch = _os.getcwd(), _tempfile.TemporaryDirectory()
_os.chdir(_scratch.name)
"""
doctest_global_cleanup = "_os.chdir(_home); _scratch.cleanup()"

sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    "ignore_pattern": r"(^|[/\\])(?!plot_)[^/\\]*$",
    "download_all_examples": False,
    "notebook_extensions": set(),
    "write_computation_times": False,
    "abort_on_example_error": True,
    "matplotlib_animations": True,
    "within_subsection_order": "FileNameSortKey",
}


def keep_bars(app, what, name, member, options, lines):
    """Docstrings write |x| for a length, which reStructuredText would take for a substitution."""
    for index, line in enumerate(lines):
        if not line.lstrip().startswith((">>>", "...")):
            lines[index] = re.sub(r"(`[^`]*`)|\|", lambda found: found[1] or r"\|", line)


def setup(app):
    app.connect("autodoc-process-docstring", keep_bars)
