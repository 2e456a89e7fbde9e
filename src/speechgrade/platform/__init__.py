"""One module for each platform tool."""

from speechgrade.core.privacy import switch_off_usage_reporting

# The tools read these settings as they are imported, which is always after this package is.
switch_off_usage_reporting()
