"""The entry point with which the dashboard starts a job."""

from dashboard.cli import main

main()
