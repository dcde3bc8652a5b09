"""Build the manual with ``sphinx-build -W docs docs/_build``."""

project = "fl-powerctl"
extensions = ["myst_parser", "sphinx.ext.autodoc"]
exclude_patterns = ["_build"]
html_theme = "furo"
html_show_copyright = False
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
default_role = "code"
autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_typehints = "none"
# PyTorch is gigabytes, and the manual needs only the signatures around it.
autodoc_mock_imports = ["torch"]
