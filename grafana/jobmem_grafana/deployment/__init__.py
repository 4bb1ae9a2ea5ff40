"""The files that a site installs."""
