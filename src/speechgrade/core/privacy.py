"""Keeps libraries from reporting usage to their makers."""

import os

QUIET = {
    "DO_NOT_TRACK": "1",
    "DVC_NO_ANALYTICS": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Or it reports that reporting is off.
    "RAY_USAGE_STATS_REPORT_URL": "",
}


def switch_off_usage_reporting() -> None:
    """Applies to this process and its children. Call it before the libraries are imported."""
    os.environ.update(QUIET)
