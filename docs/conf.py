"""Settings of the documentation site, which `make docs` builds with Sphinx."""

import tfkit

project = html_title = "tfkit"
release = tfkit.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_argparse_cli"]
html_theme = "furo"
html_show_copyright = False
default_role = "literal"
myst_heading_anchors = 3
autodoc_default_options = {"members": True, "inherited-members": "str, Mapping, Sequence"}
napoleon_custom_sections = [("Attributes", "params_style")]
autodoc_member_order = "bysource"
autodoc_typehints = "none"
# Blocks are IPython cells, whose magics a Python lexer can't read.
suppress_warnings = ["misc.highlighting_failure"]
